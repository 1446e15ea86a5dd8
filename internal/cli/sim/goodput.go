package sim

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/baton-serving/baton/internal/cli/workload"
	"github.com/baton-serving/baton/internal/devicemodel"
	"github.com/baton-serving/baton/internal/engine/scheduler"
	"github.com/baton-serving/baton/internal/placement"
)

const (
	// Attainment is the share of all requests sent that must meet both limits.
	Attainment = 0.9
	// precision is the ratio between the rates that end the search.
	precision = 1.015
	// The search stays within this factor of the fleet's raw capacity.
	searchRange = 256
)

// ErrNoRate is for a trace whose times cannot be scaled.
var ErrNoRate = errors.New("the trace has no arrival rate to scale: all its requests come at the same time")

// Goodput is the highest rate at which a trace meets its limits.
type Goodput struct {
	// Rate is in requests a second. It is 0 if too many miss even on an idle fleet.
	Rate float64
	// Unbounded says that the limits hold at every rate, as they do for a short trace.
	Unbounded bool
	// Result is the replay at Rate, or at the lowest rate tried.
	Result Result
}

// Holds reports whether enough of a trace meets the limits at a rate, and if so, how.
func Holds(ctx context.Context, cfg Config, t workload.Trace, rate float64) (Result, bool, error) {
	switch {
	case cfg.SLO == placement.SLO{}:
		return Result{}, false, errors.New("goodput needs a TTFT limit, a TPOT limit or both")
	case t.Rate() == 0:
		return Result{}, false, ErrNoRate
	}
	return run(ctx, cfg, t.AtRate(rate), len(t.Requests)-int(math.Ceil(Attainment*float64(len(t.Requests))-1e-9)))
}

// FindGoodput scales a trace's arrival times and bisects, starting from guess unless that is 0.
func FindGoodput(ctx context.Context, cfg Config, t workload.Trace, guess float64) (Goodput, error) {
	if err := cfg.check(); err != nil {
		return Goodput{}, err
	}
	var best Goodput
	capacity, idle := Capacity(cfg, t), IdleRate(cfg, t)
	failing, stride := math.Inf(1), 1.26
	for rate := cmp.Or(guess, 0.7*capacity); failing > best.Rate*precision; {
		result, holds, err := Holds(ctx, cfg, t, rate)
		if err != nil {
			return Goodput{}, err
		}
		if holds {
			best = Goodput{Rate: rate, Result: result}
		} else {
			failing = rate
		}
		switch {
		case best.Rate > capacity*searchRange:
			best.Unbounded = true
			return best, nil
		case best.Rate == 0 && failing < idle:
			best.Result, err = Run(ctx, cfg, t.AtRate(rate))
			return best, err
		case best.Rate == 0:
			rate /= stride
		case math.IsInf(failing, 1):
			rate *= stride
		default:
			rate = math.Sqrt(best.Rate * failing)
		}
		stride *= 1.26
	}
	return best, nil
}

// IdleRate is a mean rate that leaves the fleet nearly idle even between a trace's pauses.
func IdleRate(cfg Config, t workload.Trace) float64 {
	median, _ := t.Gaps()
	return Capacity(cfg, t) / searchRange * min(1, t.Rate()*median.Seconds())
}

// Capacity is the rate that would keep all workers busy, with full batches and no cache.
func Capacity(cfg Config, t workload.Trace) float64 {
	w := cfg.Profile.Decode[0]
	var work float64
	for _, r := range t.Requests {
		context := r.Input + r.Output/2
		batch := max(1, min(w.MaxRunningRequests, w.KVTokens/context, cmp.Or(w.StateSlots, math.MaxInt)))
		work += devicemodel.Roofline(&w.Seconds, scheduler.Size{PrefillTokens: r.Input, PrefillPairs: r.Input * r.Input / 2})
		work += devicemodel.Roofline(&w.Seconds, scheduler.Size{DecodeSequences: batch, DecodeContextTokens: batch * context}) * float64(r.Output) / float64(batch)
	}
	return float64(cfg.Prefill+cfg.Decode) * float64(len(t.Requests)) / max(work, 1e-6)
}
