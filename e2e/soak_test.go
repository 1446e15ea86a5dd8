//go:build soak

package e2e

import (
	"flag"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/discovery"
)

var (
	soakTime = flag.Duration("soak.time", 10*time.Minute, "how long to run")
	soakSeed = flag.Uint64("soak.seed", 1, "seed of the faults")
)

// Each half has a cluster of its own, because a proxied worker cannot come back under a new id.
func TestSoak(t *testing.T) {
	t.Run("faults", soakFaults)
	t.Run("changes", soakChanges)
}

// soak strikes a 2+2 cluster at random, one event at a time.
type soak struct {
	*harness.Cluster
	t      *testing.T
	router *harness.Router
	random *rand.Rand
	// workers are prefill, decode, prefill, decode. No event replaces the first two.
	workers []*harness.Worker
	start   func(discovery.Role) *harness.Worker
	// load starts clients that check every answer, and running is what it last returned.
	load    func() *harness.Load
	running *harness.Load
	events  []event
	struck  map[string]int
}

type event struct {
	name   string
	strike func()
}

func newSoak(t *testing.T) *soak {
	c := harness.New(t)
	c.Env = append(c.Env, "BATON_PPROF=true") // to force a garbage collection
	return &soak{Cluster: c, t: t, random: rand.New(rand.NewPCG(*soakSeed, 0)), struck: map[string]int{}}
}

func (s *soak) startWorkers() {
	for _, role := range []discovery.Role{discovery.Prefill, discovery.Decode, discovery.Prefill, discovery.Decode} {
		s.workers = append(s.workers, s.start(role))
	}
}

// measure runs for half of the soak's time, and compares the processes before and after.
func (s *soak) measure() {
	t, length := s.t, *soakTime/2
	s.run(length / 4) // warm-up
	early, transfersBefore := s.footprints(), s.transfers()
	answers, retried := s.run(length * 3 / 4)
	transfers := s.transfers() - transfersBefore

	t.Logf("after the warm-up, %d answers were exact and %d took more than one attempt", answers, retried)
	t.Logf("the lasting decode worker received %d KV transfers; all events: %v", transfers, s.struck)
	if retried == 0 {
		t.Error("no event hit a request")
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

// run keeps the cluster under load and events for at least so long. Events come in shuffled
// rounds of one of each kind, so that a short run misses none.
func (s *soak) run(length time.Duration) (answers, retried int) {
	s.running = s.load()
	for end := time.Now().Add(length); time.Now().Before(end); {
		for _, i := range s.random.Perm(len(s.events)) {
			s.running.AwaitMore(8 + s.random.IntN(24))
			s.t.Log(s.events[i].name)
			s.struck[s.events[i].name]++
			s.events[i].strike()
		}
	}
	return s.running.Stop()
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
	client := func(w *harness.Worker) *harness.Client {
		return harness.NewClient(s.t, strings.TrimSuffix(w.MetricsURL, "/metrics"))
	}
	return map[string]footprint{
		"router":  footprintOf(s.t, s.router.Client),
		"prefill": footprintOf(s.t, client(s.workers[0])),
		"decode":  footprintOf(s.t, client(s.workers[1])),
	}
}
