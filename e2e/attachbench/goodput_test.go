//go:build peers

package attachbench

import (
	"cmp"
	"flag"
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/cli/sim"
	"github.com/baton-serving/baton/internal/placement/profile"
)

var (
	only        = flag.String("only", "", "regular expression for the sides to run, such as vllm/azure/slow/baton")
	resultsPath = flag.String("results", "attachbench.jsonl", "file of runs, which are not made again")
	hostShare   = flag.Float64("host-share", 0.45, "share of the host's processors that the runs may expect to use")
	screenOnly  = flag.Bool("screen-only", false, "only choose the peers' ratios and policies")
	timeLimit   = flag.Duration("time-limit", 3*time.Hour, "time after which no run starts")
)

const (
	// A challenger must pass at this multiple of the best goodput so far.
	margin = 1.02
	// A ratio challenges only if the simulator gives it this share of that goodput.
	plausible = 0.85
	// A first run is at this share of the guess, so that the second is likely to close the bracket.
	firstShare = 0.96
	// A search whose runs last longer than longRun starts with two at once.
	longRun = 4 * time.Minute
)

// matrix runs many searches side by side.
type matrix struct {
	t       *testing.T
	began   time.Time
	journal *journal
	budget  *budget
}

// side is one router in one cell.
type side struct {
	ratios []setup
	best   setup
	// settled says that no run which might change the best is missing.
	settled bool
}

// TestGoodput is a measurement, and fails only if a run cannot be made.
func TestGoodput(t *testing.T) {
	all := cells(t)
	if len(all) == 0 {
		t.Skip("make bench-attach gives the traces")
	}
	wanted, err := regexp.Compile(*only)
	must(t, err)
	// Each process has little to do, and more threads would only spin.
	t.Setenv("GOMAXPROCS", "1")
	fmt.Printf("Paced stand-ins, not real engines: %d workers with the profile %s.\n", workers, profile.H100Llama8B)

	// The simulations come first, since they would make the host busy.
	var sides []*side
	for _, c := range all {
		for _, router := range []string{baton, string(c.engine.peer)} {
			if wanted.MatchString(c.String()+"/"+router) && (router != baton || !*screenOnly) {
				sides = append(sides, &side{ratios: c.ratios(t, router)})
			}
		}
	}
	m := &matrix{t, time.Now(), openJournal(t, *resultsPath), newBudget(*hostShare * float64(runtime.NumCPU()))}
	before := readTicks(t)
	var searches sync.WaitGroup
	for _, s := range sides {
		searches.Go(func() { s.settled = m.measure(s) })
	}
	searches.Wait()
	m.report(sides, readTicks(t).busySince(before))
}

// measure reports whether all the runs could be made. A peer has many setups, so it is screened first.
func (m *matrix) measure(s *side) bool {
	s.best = s.ratios[0]
	if s.best.router == baton {
		return m.findBest(s)
	}
	s.best.screening = true
	m.pickPolicy(s)
	screened := m.findBest(s)
	s.best.guess = cmp.Or(m.goodput(s.best), s.best.guess)
	s.best.screening = false
	return !*screenOnly && m.search(s.best, firstSearch) && screened
}

// pickPolicy runs each policy once at the same rate, and starts from the one that did best.
func (m *matrix) pickPolicy(s *side) {
	var setups []setup
	var runs sync.WaitGroup
	for _, p := range s.best.engine.policies {
		other := s.best
		other.policy = p
		setups = append(setups, other)
		if len(m.trials(other)) == 0 {
			runs.Go(func() { m.try(other, firstShare*other.guess, hopeless, screening) })
		}
	}
	runs.Wait()
	setups = slices.DeleteFunc(setups, func(other setup) bool { return len(m.trials(other)) == 0 })
	if len(setups) > 0 {
		s.best = slices.MaxFunc(setups, func(a, b setup) int { return cmp.Compare(m.trials(a)[0].Met, m.trials(b)[0].Met) })
	}
}

// findBest changes the ratio or the policy, one at a time, for as long as that raises the goodput.
// It reports whether all the runs could be made.
func (m *matrix) findBest(s *side) bool {
	if !m.search(s.best, firstSearch) {
		return false
	}
	if m.goodput(s.best) == 0 {
		// No rate passed, so there is none to challenge at.
		other := s.ratios[1]
		other.screening = s.best.screening
		s.best = other
		if other.guess == 0 || !m.search(other, firstSearch) || m.goodput(other) == 0 {
			return false
		}
	}
	for {
		passed, made := m.challenge(s.neighbours(m.goodput(s.best)), margin*m.goodput(s.best))
		if len(passed) > 0 {
			s.best = slices.MaxFunc(passed, func(a, b setup) int { return cmp.Compare(m.promise(a), m.promise(b)) })
		}
		if !made || len(passed) == 0 {
			return made
		}
		if !m.search(s.best, laterSearch) {
			return false
		}
	}
}

// neighbours differ from the best in the ratio or in the policy.
func (s *side) neighbours(goodput float64) (others []setup) {
	for _, other := range s.ratios {
		if other.fleet != s.best.fleet && other.guess >= plausible*goodput {
			other.policy, other.screening = s.best.policy, s.best.screening
			others = append(others, other)
		}
	}
	for _, p := range s.best.engine.policies {
		if other := s.best; other.router != baton && p.name != other.policy.name {
			other.policy = p
			others = append(others, other)
		}
	}
	return others
}

// challenge returns the setups that pass at a rate. Each gets one run, unless its earlier ones tell.
func (m *matrix) challenge(setups []setup, rate float64) (passed []setup, made bool) {
	var runs sync.WaitGroup
	for _, s := range setups {
		if _, known := m.trials(s).reaches(rate); !known {
			runs.Go(func() { m.try(s, rate, sim.Attainment, challenger) })
		}
	}
	runs.Wait()
	made = true
	for _, s := range setups {
		does, known := m.trials(s).reaches(rate)
		if does {
			passed = append(passed, s)
		}
		made = made && known
	}
	return passed, made
}

// search reports whether all its runs could be made.
func (m *matrix) search(s setup, turn turn) bool {
	first := firstShare * s.guess
	if len(m.trials(s)) == 0 && s.slowed(s.trace.AtRate(first).Span()) > longRun {
		var runs sync.WaitGroup
		runs.Go(func() { m.try(s, first, hopeless, turn) })
		runs.Go(func() { m.try(s, first*resolution, hopeless, turn) })
		runs.Wait()
	}
	for {
		rate := m.trials(s).next(first)
		if rate == 0 {
			return true
		}
		if !m.try(s, rate, hopeless, turn) {
			return false
		}
	}
}

func (m *matrix) trials(s setup) trials { return m.journal.trials(s.key()) }

func (m *matrix) goodput(s setup) float64 { return m.trials(s).goodput() }

// promise ranks setups by their fastest pass, and then by how easily they passed.
func (m *matrix) promise(s setup) float64 {
	pass, _ := m.trials(s).bracket()
	return pass.Rate * pass.Met
}

// try reports whether the run could be made.
func (m *matrix) try(s setup, rate, floor float64, turn turn) (made bool) {
	if s.screening {
		turn = screening
	}
	giveBack := m.budget.take(s.cores(rate), turn)
	defer giveBack()
	if time.Since(m.began) > *timeLimit {
		return false
	}
	// Another run's connection may take a peer's port before the peer has bound it.
	for range 2 {
		m.t.Run(fmt.Sprintf("%s at %.4g", s, rate), func(t *testing.T) {
			r := s.run(t, rate, floor, giveBack)
			must(t, m.journal.add(r))
			m.print("%s at %s", s, r.outcome())
			made = true
		})
		if made {
			return true
		}
		m.print("%s at %.4g/s: the run could not be made, and its log is at the end", s, rate)
	}
	return false
}

func (m *matrix) print(format string, args ...any) {
	fmt.Printf("[%4.1f min] %s\n", time.Since(m.began).Minutes(), fmt.Sprintf(format, args...))
}
