//go:build soak

package e2e

import (
	"flag"
	"math/rand/v2"
	"slices"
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

// soak strikes a 2+2 cluster at random, one worker at a time.
type soak struct {
	*harness.Cluster
	t       *testing.T
	router  *harness.Router
	random  *rand.Rand
	workers []*harness.Worker
	struck  map[string]int
}

func TestSoak(t *testing.T) {
	c := harness.New(t)
	s := &soak{Cluster: c, t: t, router: c.Router(), random: rand.New(rand.NewPCG(*soakSeed, 0)), struck: map[string]int{}}
	for _, role := range []discovery.Role{discovery.Prefill, discovery.Decode, discovery.Prefill, discovery.Decode} {
		s.workers = append(s.workers, s.start(role))
	}
	load := s.router.StartLoad(8, cases(t, 96, 300))

	// The first two workers are never replaced, so their memory tells of the whole run.
	scrapes := map[string]func() harness.Metrics{"router": s.router.Metrics, "prefill": s.workers[0].Metrics, "decode": s.workers[1].Metrics}
	resident := map[string][]float64{}
	for end := time.Now().Add(*soakTime); time.Now().Before(end); {
		s.strike()
		load.AwaitMore(8 + s.random.IntN(24))
		for name, scrape := range scrapes {
			resident[name] = append(resident[name], scrape().Sum("process_resident_memory_bytes")/1e6)
		}
	}
	completed, retried := load.Stop()
	c.AwaitClean()

	t.Logf("%d answers were exact; %d took more than one attempt; faults: %v", completed, retried, s.struck)
	if retried == 0 {
		t.Error("no fault hit a request")
	}
	for name, samples := range resident {
		quarter := len(samples) / 4 // the first is warm-up
		early, late := median(samples[quarter:2*quarter]), median(samples[3*quarter:])
		t.Logf("%s: %.0f MB in the second quarter, %.0f MB in the last", name, early, late)
		if late > 1.1*early+5 {
			t.Errorf("the memory of %s grows", name)
		}
	}
}

func median(samples []float64) float64 { return slices.Sorted(slices.Values(samples))[len(samples)/2] }

// start proxies prefill workers, whose KV links can then be damaged.
func (s *soak) start(role discovery.Role) *harness.Worker {
	if role == discovery.Prefill {
		return s.Proxied(role)
	}
	return s.Decode()
}

func (s *soak) strike() {
	mortal, anyone, prefill := 2+s.random.IntN(2), s.workers[s.random.IntN(4)], s.workers[2*s.random.IntN(2)]
	faults := []string{"kill", "drain", "freeze", "cut", "damage", "disconnect", "etcd"}
	fault := faults[s.random.IntN(len(faults))]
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
