//go:build soak

package e2e

import (
	"syscall"
	"testing"
	"time"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/discovery"
)

// soakFaults breaks workers, links and etcd under a cluster whose model stays the same.
func soakFaults(t *testing.T) {
	s := newSoak(t)
	s.router = s.Router(defaultPlacement)
	// Prefill workers are proxied, so that their KV links can be damaged.
	s.start = func(role discovery.Role) *harness.Worker {
		if role == discovery.Prefill {
			return s.Proxied(role)
		}
		return s.Decode()
	}
	s.startWorkers()
	known := cases(t, 96, 300)
	s.load = func() *harness.Load { return s.router.StartLoad(8, known) }
	s.events = []event{
		{"kill", s.kill}, {"drain", s.drain}, {"freeze", s.freeze}, {"cut", s.cut}, {"damage", s.damage},
		{"disconnect", s.disconnect}, {"etcd", s.Etcd.Cut},
	}
	s.measure()
}

func (s *soak) mortal() int { return 2 + s.random.IntN(2) }

func (s *soak) prefill() *harness.Worker { return s.workers[2*s.random.IntN(2)] }

func (s *soak) kill() {
	i := s.mortal()
	s.workers[i].Kill()
	s.workers[i] = s.start(s.workers[i].Role)
}

func (s *soak) drain() { s.replace(s.mortal()) }

func (s *soak) replace(i int) {
	s.workers[i].Stop()
	s.workers[i] = s.start(s.workers[i].Role)
}

func (s *soak) freeze() {
	anyone := s.workers[s.random.IntN(4)]
	anyone.Signal(syscall.SIGSTOP)
	s.sleepUpTo(8 * time.Second)
	anyone.Signal(syscall.SIGCONT)
}

func (s *soak) cut() {
	prefill := s.prefill()
	prefill.Control.Cut()
	prefill.KV.Cut()
}

func (s *soak) damage() { s.prefill().KV.FlipAfter(s.random.IntN(100_000)) }

func (s *soak) disconnect() {
	for range 8 {
		request := harness.Completion(harness.Prompt(s.random.Int(), 1+s.random.IntN(1000)), 1000, streamed())
		pending := s.router.Begin(s.t.Context(), request)
		s.sleepUpTo(50 * time.Millisecond)
		pending.Cancel()
	}
}

func (s *soak) sleepUpTo(most time.Duration) { time.Sleep(time.Duration(s.random.Int64N(int64(most)))) }
