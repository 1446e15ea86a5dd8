//go:build soak

package e2e

import (
	"flag"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/discovery"
)

var (
	soakTime = flag.Duration("soak.time", 10*time.Minute, "how long to run")
	soakSeed = flag.Uint64("soak.seed", 1, "seed of the faults")
)

var soakFaults = []string{"kill", "drain", "freeze", "cut", "damage", "disconnect", "etcd"}

// soak strikes a 2+2 cluster at random, one worker at a time.
type soak struct {
	*harness.Cluster
	t      *testing.T
	router *harness.Router
	random *rand.Rand
	// workers are prefill, decode, prefill, decode. The first two are never replaced.
	workers []*harness.Worker
	struck  map[string]int
}

func TestSoak(t *testing.T) {
	c := harness.New(t)
	c.Env = append(c.Env, "BATON_PPROF=true") // to force a garbage collection
	s := &soak{Cluster: c, t: t, router: c.Router(defaultPlacement), random: rand.New(rand.NewPCG(*soakSeed, 0)), struck: map[string]int{}}
	for _, role := range []discovery.Role{discovery.Prefill, discovery.Decode, discovery.Prefill, discovery.Decode} {
		s.workers = append(s.workers, s.start(role))
	}
	known := cases(t, 96, 300)

	s.run(known, *soakTime/4) // warm-up
	early, transfersBefore := s.footprints(), s.transfers()
	answers, retried := s.run(known, *soakTime*3/4)
	transfers := s.transfers() - transfersBefore

	t.Logf("after the warm-up, %d answers were exact and %d took more than one attempt", answers, retried)
	t.Logf("the lasting decode worker received %d KV transfers; all faults: %v", transfers, s.struck)
	if retried == 0 {
		t.Error("no fault hit a request")
	}
	if transfers == 0 {
		t.Error("no KV was transferred")
	}
	for name, late := range s.footprints() {
		t.Logf("%s: from %v to %v", name, early[name], late)
		if err := late.grownFrom(early[name], answers); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// run keeps the cluster under load and faults for at least so long. Faults come in shuffled
// rounds of one of each kind, so that a short run misses none.
func (s *soak) run(known []harness.Case, length time.Duration) (answers, retried int) {
	load := s.router.StartLoad(8, known)
	for end := time.Now().Add(length); time.Now().Before(end); {
		for _, i := range s.random.Perm(len(soakFaults)) {
			load.AwaitMore(8 + s.random.IntN(24))
			s.strike(soakFaults[i])
		}
	}
	return load.Stop()
}

func (s *soak) transfers() int { return int(s.workers[1].Metrics().Sum("baton_kv_transfer_seconds")) }

// footprints measures the processes that are never replaced, at rest.
func (s *soak) footprints() map[string]footprint {
	// The router keeps its last 1,000 requests, which must not look like a leak. These fill
	// that list, and put enough requests between two measurements on however slow a machine.
	brief := harness.Completion(harness.Prompt(0, 20), 2)
	load := s.router.StartLoad(8, []harness.Case{{Request: brief, Want: s.router.Complete(brief)}})
	for range 10 {
		load.AwaitMore(100)
	}
	load.Stop()
	s.AwaitClean()
	return map[string]footprint{
		"router":  footprintOf(s.t, s.router.URL),
		"prefill": footprintOf(s.t, strings.TrimSuffix(s.workers[0].MetricsURL, "/metrics")),
		"decode":  footprintOf(s.t, strings.TrimSuffix(s.workers[1].MetricsURL, "/metrics")),
	}
}

// start proxies prefill workers, whose KV links can then be damaged.
func (s *soak) start(role discovery.Role) *harness.Worker {
	if role == discovery.Prefill {
		return s.Proxied(role)
	}
	return s.Decode()
}

func (s *soak) strike(fault string) {
	mortal, anyone, prefill := 2+s.random.IntN(2), s.workers[s.random.IntN(4)], s.workers[2*s.random.IntN(2)]
	s.struck[fault]++
	switch fault {
	case "kill":
		s.workers[mortal].Kill()
		s.workers[mortal] = s.start(s.workers[mortal].Role)
	case "drain":
		s.workers[mortal].Stop()
		s.workers[mortal] = s.start(s.workers[mortal].Role)
	case "freeze":
		anyone.Signal(syscall.SIGSTOP)
		time.Sleep(time.Duration(s.random.Int64N(int64(8 * time.Second))))
		anyone.Signal(syscall.SIGCONT)
	case "cut":
		prefill.Control.Cut()
		prefill.KV.Cut()
	case "damage":
		prefill.KV.FlipAfter(s.random.IntN(100_000))
	case "disconnect":
		for range 8 {
			request := harness.Completion(harness.Prompt(s.random.Int(), 1+s.random.IntN(1000)), 1000, streamed())
			pending := s.router.Begin(s.t.Context(), request)
			time.Sleep(time.Duration(s.random.Int64N(int64(50 * time.Millisecond))))
			pending.Cancel()
		}
	case "etcd":
		s.Etcd.Cut()
	}
}
