// Package plan answers sizing questions with the simulator: what goodput a fleet has,
// which ratio of workers is best, and how many a rate needs.
package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton-serving/baton/internal/cli/sim"
	"github.com/baton-serving/baton/internal/cli/workload"
	"github.com/baton-serving/baton/internal/observe/stage"
)

// MaxWorkers bounds a simulated fleet.
const MaxWorkers = 4096

// Question is asked once for each policy. At most one of Workers and TargetRate is set;
// with neither, it is about the fleet in Config.
type Question struct {
	Config   sim.Config
	Trace    workload.Trace
	Policies []string
	// Workers asks for every ratio of that many.
	Workers int
	// TargetRate asks for the fewest workers whose goodput reaches it.
	TargetRate float64
	// Rate, if set, asks for one replay at that rate in place of a search for the goodput.
	Rate float64
}

// Fleet is a number of workers of each role. With no prefill workers it is unsplit.
type Fleet struct {
	Prefill int `json:"prefill"`
	Decode  int `json:"decode"`
}

// Result is one policy on one fleet.
type Result struct {
	Policy string `json:"policy"`
	Fleet
	// Goodput is absent when a rate was given.
	Goodput *float64 `json:"goodput_rps,omitempty"`
	// Unbounded says that the limits held at the highest rate tried.
	Unbounded bool `json:"unbounded,omitempty"`
	// Rate and Span are those of the replay that the summary describes.
	Rate float64 `json:"rate_rps"`
	Span float64 `json:"span_seconds"`
	sim.Summary

	// stay is the mean time that a finished request took, in seconds.
	stay float64
}

// Answer runs the simulations, on all cores. The same question always has the same answer.
func (q Question) Answer(ctx context.Context) (Report, error) {
	if q.Trace.Rate() == 0 {
		return Report{}, sim.ErrNoRate
	}
	if err := q.checkSlowdowns(); err != nil {
		return Report{}, err
	}
	var results []Result
	for _, policy := range q.Policies {
		fleets, err := q.fleets(ctx, policy)
		if err != nil {
			return Report{}, err
		}
		for _, fleet := range fleets {
			results = append(results, Result{Policy: policy, Fleet: fleet})
		}
	}
	if err := each(ctx, len(results), func(ctx context.Context, i int) error { return q.measure(ctx, &results[i]) }); err != nil {
		return Report{}, err
	}
	return q.report(results), nil
}

func each(ctx context.Context, n int, do func(context.Context, int) error) error {
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.SetLimit(runtime.GOMAXPROCS(0))
	for i := range n {
		tasks.Go(func() error { return do(ctx, i) })
	}
	return tasks.Wait()
}

func (q Question) checkSlowdowns() error {
	for _, slow := range q.Config.Slow {
		count := q.Config.Decode
		if slow.Role == stage.Prefill {
			count = q.Config.Prefill
		}
		if count = cmp.Or(q.Workers, count); q.TargetRate == 0 && slow.Index >= count {
			return fmt.Errorf("--slow names %s, but there are %d %s workers, counted from 0", sim.WorkerID(slow.Role, slow.Index), count, slow.Role)
		}
	}
	return nil
}

func (q Question) fleets(ctx context.Context, policy string) ([]Fleet, error) {
	switch {
	case q.Workers > 0:
		return ratios(q.Workers, q.Workers), nil
	case q.TargetRate > 0:
		return q.fewest(ctx, policy)
	}
	return []Fleet{{q.Config.Prefill, q.Config.Decode}}, nil
}

// ratios lists up to most evenly spaced ways to divide workers, the unsplit one first.
func ratios(workers, most int) []Fleet {
	fleets := make([]Fleet, min(workers, most))
	for i := range fleets {
		prefill := i * workers / len(fleets)
		fleets[i] = Fleet{prefill, workers - prefill}
	}
	return fleets
}

func (q Question) config(policy string, fleet Fleet) sim.Config {
	cfg := q.Config
	cfg.Placement.Policy, cfg.Prefill, cfg.Decode = policy, fleet.Prefill, fleet.Decode
	return cfg
}

func (q Question) measure(ctx context.Context, r *Result) (err error) {
	cfg := q.config(r.Policy, r.Fleet)
	var replay sim.Result
	if q.Rate > 0 {
		replay, err = sim.Run(ctx, cfg, q.Trace.AtRate(q.Rate))
	} else {
		var found sim.Goodput
		found, err = sim.FindGoodput(ctx, cfg, q.Trace, q.TargetRate)
		replay, r.Goodput, r.Unbounded = found.Result, &found.Rate, found.Unbounded
	}
	if err != nil {
		return err
	}
	r.Summary = sim.Summarize(replay.Outcomes, cfg.SLO)
	r.Span = max(replay.Outcomes[len(replay.Outcomes)-1].Arrival, time.Nanosecond).Seconds()
	r.Rate, r.stay = float64(len(replay.Outcomes))/r.Span, meanStay(replay.Outcomes)
	return nil
}

func meanStay(outcomes []sim.Outcome) float64 {
	var sum, count float64
	for _, o := range outcomes {
		if o.Finished {
			sum, count = sum+o.TTFT.Seconds()+o.TPOT.Seconds()*float64(o.Output-1), count+1
		}
	}
	return sum / max(count, 1)
}

// fewest bisects on the number of workers, and returns the best fleet of the least size that holds.
func (q Question) fewest(ctx context.Context, policy string) ([]Fleet, error) {
	// More workers than requests cannot help.
	limit := min(MaxWorkers, 2*len(q.Trace.Requests))
	var best Fleet
	short, enough := 0, 0
	size := int(min(max(q.TargetRate/sim.Capacity(q.config(policy, Fleet{0, 1}), q.Trace), 1), float64(limit)))
	for enough != short+1 {
		fleet, holds, err := q.bestAtTarget(ctx, policy, size)
		if err != nil {
			return nil, err
		}
		switch {
		case holds:
			best, enough = fleet, size
		case size == limit:
			return nil, fmt.Errorf("%s does not reach %g requests a second even on %d workers", policy, q.TargetRate, size)
		case short == 0 && enough == 0:
			if err := q.checkReachable(ctx, policy); err != nil {
				return nil, err
			}
			fallthrough
		default:
			short = size
		}
		if size = (short + enough) / 2; enough == 0 {
			size = min(2*short, limit)
		}
	}
	return []Fleet{best}, nil
}

// checkReachable fails if the limits are missed with next to no load, where no fleet helps.
func (q Question) checkReachable(ctx context.Context, policy string) error {
	cfg := q.config(policy, Fleet{16, 16})
	_, holds, err := sim.Holds(ctx, cfg, q.Trace, sim.IdleRate(cfg, q.Trace))
	if err == nil && !holds {
		return errors.New("no number of workers is enough: over 10% of the requests miss the limits even on idle ones")
	}
	return err
}

// bestAtTarget returns the ratio with the highest attainment at the target rate.
func (q Question) bestAtTarget(ctx context.Context, policy string, size int) (Fleet, bool, error) {
	const mostRatios = 12
	fleets := ratios(size, mostRatios)
	attained := make([]float64, len(fleets))
	err := each(ctx, len(fleets), func(ctx context.Context, i int) error {
		replay, holds, err := sim.Holds(ctx, q.config(policy, fleets[i]), q.Trace, q.TargetRate)
		if holds {
			attained[i] = sim.Summarize(replay.Outcomes, q.Config.SLO).Attainment
		}
		return err
	})
	best := slices.Max(attained)
	return fleets[slices.Index(attained, best)], best > 0, err
}
