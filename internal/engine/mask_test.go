package engine

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// cycleMask allows only the next token of a cycle, and another at every 13th position.
type cycleMask struct {
	cycle  []int32
	at     int
	failAt int

	sets [][]uint32
	err  error
}

var errMask = errors.New("mask failed")

func (m *cycleMask) token(at int) int32 {
	if at%13 == 12 {
		return 1
	}
	return m.cycle[at%len(m.cycle)]
}

func (m *cycleMask) Ask(tokens, guesses []int32, _ chan<- struct{}) {
	for _, token := range tokens {
		if token != m.token(m.at) || m.failAt > 0 && m.at == m.failAt {
			m.err = errMask
		}
		m.at++
	}
	m.sets = [][]uint32{{1 << m.token(m.at)}}
	for i := 0; i < len(guesses) && guesses[i] == m.token(m.at+i); i++ {
		m.sets = append(m.sets, []uint32{1 << m.token(m.at+i+1)})
	}
}

func (m *cycleMask) Answer() ([][]uint32, bool, error) { return m.sets, true, m.err }

// slowMask holds another mask's sets back. For each new token, delay says how many of them
// to show at once; if that is none, they all come when it calls show.
type slowMask struct {
	TokenMask
	delay func(show func()) (shown int)

	mu    sync.Mutex
	shown int
}

func (m *slowMask) Ask(tokens, guesses []int32, ready chan<- struct{}) {
	m.TokenMask.Ask(tokens, guesses, ready)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.shown = 1; len(tokens) > 0 {
		m.shown = m.delay(func() {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.shown = 99
			select {
			case ready <- struct{}{}:
			default:
			}
		})
	}
}

func (m *slowMask) Answer() ([][]uint32, bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	sets, _, err := m.TokenMask.Answer()
	return sets[:min(m.shown, len(sets))], m.shown >= len(sets), err
}

func TestAMaskThatIsNotReadyHoldsUpNeitherTheStepNorASlot(t *testing.T) {
	for _, pipelined := range []bool{false, true} {
		e, shows := setup{running: 1, pipelined: pipelined}.start(t), make(chan func(), 1)
		mask := &slowMask{TokenMask: &cycleMask{cycle: []int32{5, 6}}, delay: func(show func()) int { shows <- show; return 0 }}
		job := must(e.Generate(Request{Attempt: greedy(prompt(1, 5), 2), Mask: mask}))
		show := <-shows
		if got := generate(t, e, greedy(prompt(2, 5), 30)); len(got.GetTokens()) != 30 {
			t.Errorf("a neighbour got %v", got)
		}
		if s := e.Stats(); s.Paused != 1 || s.Running != 0 {
			t.Errorf("the load is %+v", s.Load)
		}
		show()
		if got := must(gather(patient(t), job)); !slices.Equal(got.GetTokens(), []int32{5, 6}) {
			t.Errorf("got %v", got.GetTokens())
		}
	}
}

// evenMask allows the even tokens below 32, so that the model has a choice.
type evenMask struct{ sets [][]uint32 }

func (m *evenMask) Ask(_, guesses []int32, _ chan<- struct{}) {
	m.sets = slices.Repeat([][]uint32{{0x55555555}}, 1+len(guesses))
}

func (m *evenMask) Answer() ([][]uint32, bool, error) { return m.sets, true, nil }

func TestLateMasksAndOfflineNeighboursChangeNoToken(t *testing.T) {
	var total Stats
	for seed := range uint64(9) {
		random := rand.New(rand.NewPCG(seed, 3))
		model := []string{"llama", "gemma3", "qwen3.5"}[seed%3]
		attempts, reference, e := mixedAttempts(random), setup{model: model}.start(t), randomSetup(random, model, 4).build(t)
		var jobs []*Job
		for _, attempt := range attempts {
			attempt.Offline = random.IntN(2) == 0
			dice := rand.New(rand.NewPCG(random.Uint64(), 4))
			mask := &slowMask{TokenMask: &evenMask{}, delay: func(show func()) int {
				shown := dice.IntN(6)
				if shown == 0 {
					time.AfterFunc(3*minMaskWait, show)
				}
				return shown
			}}
			jobs = append(jobs, must(e.Generate(Request{Attempt: attempt, Mask: mask})))
		}
		run(t, e)
		var got []*batonv1.AttemptEvent
		for _, job := range jobs {
			got = append(got, answer(must(gather(patient(t), job))))
		}
		for i, attempt := range attempts {
			want := answer(must(gather(patient(t), must(reference.Generate(Request{Attempt: attempt, Mask: &evenMask{}})))))
			if !proto.Equal(got[i], want) {
				t.Errorf("seed %d, attempt %d:\n got %v\nwant %v", seed, i, got[i].GetTokens(), want.GetTokens())
			}
		}
		total.RetractedRequests += e.Stats().RetractedRequests
		total.AcceptedTokens += e.Stats().AcceptedTokens
	}
	t.Logf("%d retractions, %d accepted guesses", total.RetractedRequests, total.AcceptedTokens)
}

func TestAMaskHoldsThroughSpeculationPipeliningAndResumption(t *testing.T) {
	cycle := []int32{5, 6, 7}
	var want []int32
	for at := range 60 {
		want = append(want, (&cycleMask{cycle: cycle}).token(at))
	}
	for _, s := range []setup{{}, {pipelined: true}, {speculate: 4}, {speculate: 4, pipelined: true}} {
		e := s.start(t)
		for _, kept := range []int{0, 10} {
			attempt := greedy(prompt(1, 5), len(want))
			attempt.Tokens, attempt.Sampling.Temperature = append(attempt.Tokens, want[:kept]...), 1
			got := must(gather(patient(t), must(e.Generate(Request{Attempt: attempt, Mask: &cycleMask{cycle: cycle, at: kept}}))))
			if !slices.Equal(got.GetTokens(), want[kept:]) {
				t.Errorf("%+v: got %v, want %v", s, got.GetTokens(), want[kept:])
			}
		}
		if stats := e.Stats(); s.speculate > 0 && min(stats.AcceptedTokens, stats.RejectedTokens) == 0 {
			t.Errorf("%+v: %d guesses were accepted and %d rejected", s, stats.AcceptedTokens, stats.RejectedTokens)
		}
	}
}

func TestMinTokensYieldsToAMaskThatAllowsOnlyAStop(t *testing.T) {
	attempt := greedy(prompt(1, 5), 20)
	attempt.StopTokens, attempt.MinTokens = []int32{7}, 10
	job := must(setup{}.start(t).Generate(Request{Attempt: attempt, Mask: &cycleMask{cycle: []int32{5, 6, 7}}}))
	if got := must(gather(patient(t), job)); !slices.Equal(got.GetTokens(), []int32{5, 6, 7}) {
		t.Errorf("got %v", got.GetTokens())
	}
}

func TestAFailingMaskEndsOnlyItsOwnJob(t *testing.T) {
	e, attempt := setup{pipelined: true}.start(t), greedy(prompt(1, 5), 20)
	want := generate(t, e, attempt)
	failing := must(e.Generate(Request{Attempt: attempt, Mask: &cycleMask{cycle: []int32{5}, failAt: 3}}))
	empty := must(e.Prefill(Request{Attempt: attempt, Mask: &cycleMask{cycle: []int32{32}}}))
	if got := generate(t, e, attempt); !proto.Equal(answer(got), answer(want)) {
		t.Errorf("a neighbour got %v, want %v", got.GetTokens(), want.GetTokens())
	}
	if got, err := gather(patient(t), failing); !errors.Is(err, errMask) || len(got.GetTokens()) != 4 {
		t.Errorf("got %v and %v", got.GetTokens(), err)
	}
	if got, err := gather(patient(t), empty); !errors.Is(err, errNothingAllowed) || len(got.GetTokens()) != 0 {
		t.Errorf("an empty mask gave %v and %v", got.GetTokens(), err)
	}
}
