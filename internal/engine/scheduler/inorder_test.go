package scheduler

import (
	"testing"

	"github.com/baton-serving/baton/internal/engine/kvcache"
)

func TestOtherEnginesOrders(t *testing.T) {
	for name, c := range map[string]struct {
		unmixed bool
		// want has the prompt tokens and the decoding sequences of each step.
		want [][2]int
	}{
		"mixed":   {false, [][2]int{{8, 0}, {8, 1}, {8, 1}, {4, 1}, {0, 3}}},
		"unmixed": {true, [][2]int{{8, 0}, {8, 0}, {8, 0}, {4, 0}, {0, 3}}},
	} {
		s := New(Config{PageSize: 4, Groups: []kvcache.Group{{Pages: 100}}, StepTokens: 16, PrefillTokens: 8, MaxRunning: 4, MaxQueued: 4, InOrder: true, Unmixed: c.unmixed})
		long, short := &Sequence{Length: 22, MaxLength: 40, Offline: true}, &Sequence{Length: 2, MaxLength: 40}
		for _, q := range []*Sequence{{Length: 4, MaxLength: 40}, long, short} {
			if err := s.Add(q); err != nil {
				t.Fatal(err)
			}
		}
		for i, want := range c.want {
			b := s.Schedule()
			got := [2]int{b.PrefillTokens, b.DecodeSequences}
			if s.Finish(b); got != want || short.Length > 2 && long.Length == 22 {
				t.Errorf("%s, step %d: %v, want %v; the lengths are %d and %d", name, i, got, want, long.Length, short.Length)
			}
		}
	}
}
