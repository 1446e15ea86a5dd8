package engine

import (
	"context"
	"errors"
	"testing"
)

func TestExclusiveWaitsForJobsAndStepsAndLeavesNoCache(t *testing.T) {
	g := newGate()
	e := setup{model: "gemma3", onLayer: g.hold}.start(t)
	request := Request{Attempt: greedy(prompt(1, 64), 4)}
	job := must(e.Generate(request))
	<-g.reached

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	tooEarly := func() error { return errors.New("the device was lent") }
	if err := e.Exclusive(ended, tooEarly); !errors.Is(err, context.Canceled) {
		t.Errorf("with a job left: %v", err)
	}
	job.Release()
	if err := e.Exclusive(ended, tooEarly); !errors.Is(err, context.Canceled) {
		t.Errorf("with a step launched: %v", err)
	}
	close(g.open)
	generate(t, e, request.Attempt)

	failure := errors.New("from the callback")
	err := e.Exclusive(patient(t), func() error {
		stats := e.Stats()
		for _, pool := range stats.Pools {
			if pool.Used+pool.Evictable > 0 || stats.Stepping || stats.Running > 0 {
				t.Errorf("the device was lent at %+v", stats)
			}
		}
		if _, err := e.Reserve(request); !errors.Is(err, ErrStopped) {
			t.Errorf("a new job got %v", err)
		}
		return failure
	})
	if !errors.Is(err, failure) {
		t.Errorf("Exclusive returned %v", err)
	}
	if cached := generate(t, e, request.Attempt).GetCachedTokens(); cached != 0 {
		t.Errorf("%d tokens came from before", cached)
	}
}
