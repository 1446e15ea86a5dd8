package attach

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton-serving/baton/internal/attach/driver"
)

const (
	// pollInterval is long because vLLM writes its page on the loop that also sends its tokens.
	pollInterval = 500 * time.Millisecond
	// minPollTimeout is the least that a poll is given, and a probe too.
	minPollTimeout = 3 * time.Second
	// deathCheckTime is short because a dead engine fails a probe at once.
	deathCheckTime = 500 * time.Millisecond
)

var (
	errRestarted = errors.New("the engine has restarted, or serves something else")
	errMute      = errors.New("the engine does not give its gauges")
)

// watch reads the engine's gauges, and takes the worker out of service while the engine is frozen.
// It returns why the session is over.
func (s *sidecar) watch(ctx context.Context, session *session) error {
	ctx, cancel := context.WithCancel(ctx)
	probe := prober{engine: session.engine, timeout: s.cfg.StallTimeout}
	defer probe.running.Wait()
	defer cancel()

	interval := min(pollInterval, max(s.cfg.StallTimeout/10, time.Millisecond))
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	health := health{timeout: s.cfg.StallTimeout}
	var signs signs
	for last := time.Now(); ; {
		select {
		case <-ticker.C:
		case <-session.doubt:
		case cause := <-session.death:
			return fmt.Errorf("the engine has died: %w", cause)
		case <-ctx.Done():
			return ctx.Err()
		}
		// Time in which the sidecar did not look is not held against the engine.
		elapsed := min(time.Since(last), 2*interval)
		last = time.Now()
		load, err := session.poll(ctx, pollTimeout(s.cfg.StallTimeout))
		if err != nil && !errors.Is(err, errMute) {
			return err
		}
		before := signs
		if err == nil {
			signs.progress, signs.usedTokens = load.Progress, load.UsedTokens
		}
		signs.outputs, signs.probes = session.countOutputs(), probe.passed.Load()

		wasFrozen := health.frozen
		health.take(pulse{elapsed: elapsed, answered: err == nil, worked: signs != before, promptSteps: session.promptSteps()})
		if health.frozen != wasFrozen {
			s.setFrozen(health.frozen)
		}
		if health.wantsProbe() && err == nil {
			probe.begin(ctx)
		}
		s.peers.keep(func(id string) bool { _, listed := s.View.Lookup(id); return listed })
	}
}

// signs change only when the engine's scheduler has run.
type signs struct {
	progress        float64
	usedTokens      int
	outputs, probes uint64
}

func (s *sidecar) setFrozen(frozen bool) {
	if ended := s.SetStalled(frozen); frozen {
		s.Log.Error("the engine makes no progress", "url", s.client.URL(), "attempts", ended)
	} else {
		s.Log.Info("the engine has recovered")
	}
}

// pollTimeout makes a port that is silent too count as frozen after a third of the stall timeout.
func pollTimeout(stall time.Duration) time.Duration { return max(minPollTimeout, stall/3/mutePolls) }

// poll gives the ledger the engine's gauges. Any error but errMute ends the session.
func (s *session) poll(ctx context.Context, timeout time.Duration) (driver.Load, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	load, err := s.engine.Load(ctx)
	if err != nil {
		load, err = s.engine.Load(ctx) // one broken connection is no death
	}
	switch {
	case err != nil && ctx.Err() == nil && showsAbsence(err):
		return load, fmt.Errorf("the engine is gone: %w", err)
	case err != nil:
		return load, errMute
	case load.Run != s.run:
		return load, errRestarted
	}
	s.record(func(now time.Duration) {
		s.ledger.Poll(now, load)
		s.adapters = load.Adapters
	})
	return load, nil
}

// showsAbsence reports that nothing is at the engine's port, or something else. An engine that only
// fails to give its gauges may still be serving.
func showsAbsence(err error) bool {
	return errors.Is(err, driver.ErrUnreachable) || errors.Is(err, driver.ErrMalformed) || driver.StatusOf(err)/100 == 4
}

// endIfDead ends the session if an attempt's failure was the engine's death, and reports that. The
// gauges cannot tell, since vLLM still serves them for a while after its scheduler has crashed.
func (s *session) endIfDead(ctx context.Context, failure error) bool {
	if !mayBeDeath(failure) {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, deathCheckTime)
	defer cancel()
	if err := s.engine.Probe(ctx); !mayBeDeath(err) || ctx.Err() != nil {
		return false
	}
	select {
	case s.death <- failure:
	default:
	}
	return true
}

func mayBeDeath(err error) bool {
	return errors.Is(err, driver.ErrUnreachable) || driver.StatusOf(err) >= http.StatusInternalServerError && !errors.Is(err, driver.ErrBusy)
}

func (s *session) countOutputs() (count uint64) {
	s.read(func(time.Duration) { count = s.outputs })
	return count
}

// promptSteps is the most steps that a prompt in the engine may take.
func (s *session) promptSteps() int {
	var longest int
	s.read(func(time.Duration) {
		for a := range s.attempts {
			longest = max(longest, a.computing)
		}
	})
	step := int(s.description.GetCapacity().GetMaxStepTokens())
	return (longest + step - 1) / step
}

// prober has at most one probe under way.
type prober struct {
	engine  driver.Driver
	timeout time.Duration
	running sync.WaitGroup
	busy    atomic.Bool
	passed  atomic.Uint64
}

func (p *prober) begin(ctx context.Context) {
	if p.busy.Swap(true) {
		return
	}
	p.running.Go(func() {
		defer p.busy.Store(false)
		ctx, cancel := context.WithTimeout(ctx, max(p.timeout, minPollTimeout))
		defer cancel()
		if p.engine.Probe(ctx) == nil {
			p.passed.Add(1)
		}
	})
}
