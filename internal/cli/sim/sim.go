// Package sim replays a trace on a simulated fleet, with a virtual clock.
//
// The scheduler, the prefix cache and the placement policies are the production code. Only
// the device and the network are modelled, and so as not to flatter a policy: step times
// follow a noisy roofline where the policy fits a line, load reports come late, transfers
// share links, and nothing is told a request's output length before it ends.
//
// If the profile names an engine, the workers are attached engines of that kind (attached.go).
package sim

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/attach/ledger"
	"github.com/baton-serving/baton/internal/cli/workload"
	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/internal/placement"
	"github.com/baton-serving/baton/internal/placement/profile"
	"github.com/baton-serving/baton/internal/testkit/clock"
)

// Config describes a fleet and its routers.
type Config struct {
	// Profile's workers are used in turn.
	Profile         profile.Profile
	Prefill, Decode int
	Slow            []Slowdown
	// Routers share the requests in turn; 0 is one.
	Routers   int
	Placement placement.Config
	// SLO is that of the routers and of every request.
	SLO placement.SLO
	// Weights are by tenant, and 1 for any that is left out.
	Weights map[string]float64
	Seed    uint64
}

// Outcome is what became of one request.
type Outcome struct {
	Client        workload.Client
	Input, Output int
	Arrival       time.Duration
	// Finished is false for a request that was refused, or that no worker can hold.
	Finished, TooLong bool
	// Held is the time until the router's decision.
	Held, TTFT, TPOT, PredictedTTFT time.Duration
	Cached                          int
	Route                           placement.Route
	Reason                          placement.Reason
}

// Met reports that the request finished within both limits.
func (o Outcome) Met(slo placement.SLO) bool {
	return o.Finished && (slo.TTFT == 0 || o.TTFT <= slo.TTFT) && (slo.TPOT == 0 || o.TPOT <= slo.TPOT)
}

// Result is one replay.
type Result struct {
	// Outcomes are in the order of the trace.
	Outcomes []Outcome
	// Elapsed is the virtual time at which the last request ended.
	Elapsed time.Duration
	// Profile is what the first router had learnt by then.
	Profile profile.Profile
}

// simulation is the state of one replay.
type simulation struct {
	clock.Virtual
	cfg    Config
	trace  workload.Trace
	random *rand.Rand

	routers []*router
	workers map[string]*worker
	// pageSize is that of all workers, and maxSequence the longest sequence on any.
	pageSize, maxSequence int
	// maxTokens is what every request asks for: its client's longest output.
	maxTokens map[workload.Client]int

	outcomes      []Outcome
	ended, missed int
}

// Run replays a trace at its own rate.
func Run(ctx context.Context, cfg Config, t workload.Trace) (Result, error) {
	result, _, err := run(ctx, cfg, t, len(t.Requests))
	return result, err
}

// run gives up, and reports so, once more than maxMisses requests have missed.
func run(ctx context.Context, cfg Config, t workload.Trace, maxMisses int) (result Result, complete bool, err error) {
	s, err := newSimulation(cfg, t)
	if err != nil {
		return Result{}, false, err
	}
	s.At(0, func() { s.arrive(0) })
	for events := 0; s.ended < len(t.Requests) && s.missed <= maxMisses; events++ {
		if events%4096 == 0 && ctx.Err() != nil {
			return Result{}, false, ctx.Err()
		}
		if !s.Advance() {
			return Result{}, false, fmt.Errorf("the simulation stalled with %d requests left", len(t.Requests)-s.ended)
		}
	}
	return Result{Outcomes: s.outcomes, Elapsed: s.Now(), Profile: s.routers[0].placer.Profile()}, s.missed <= maxMisses, nil
}

func newSimulation(cfg Config, t workload.Trace) (*simulation, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	s := &simulation{
		cfg: cfg, trace: t, random: rand.New(rand.NewPCG(cfg.Seed, 0)), pageSize: pageSize(cfg.Profile),
		workers: map[string]*worker{}, maxTokens: map[workload.Client]int{}, outcomes: make([]Outcome, len(t.Requests)),
	}
	for _, r := range t.Requests {
		s.maxTokens[r.Client] = max(s.maxTokens[r.Client], r.Output)
	}
	for i := range max(cfg.Routers, 1) {
		policy := cfg.Placement
		policy.SLO = cfg.SLO
		policy.Seed = cfg.Seed<<16 + uint64(i)
		placer, err := placement.New(policy)
		if err != nil {
			return nil, err
		}
		s.routers = append(s.routers, &router{sim: s, index: i, placer: placer, held: map[string]*request{}})
	}
	for i := range cfg.Prefill {
		s.addWorker(stage.Prefill, i)
	}
	for i := range cfg.Decode {
		s.addWorker(stage.Decode, i)
	}
	return s, nil
}

func (c Config) check() error {
	if c.Prefill < 0 || c.Decode < 1 {
		return fmt.Errorf("a fleet of %d prefill and %d decode workers cannot serve: it needs a decode worker", c.Prefill, c.Decode)
	}
	if len(c.Profile.Decode) == 0 {
		return errors.New("the profile has no decode worker")
	}
	return nil
}

// pageSize is coarser than the real one where that keeps a pool to a few thousand pages,
// since the time to simulate goes with their number.
func pageSize(p profile.Profile) int {
	size := p.Decode[0].PageSize
	if p.Engine != nil {
		size = int(ledger.Capacity(driver.Info{PageSize: size}).GetPageSize())
	}
	for size*2048 < p.Decode[0].KVTokens {
		size *= 2
	}
	return size
}

func (s *simulation) end(r *request) {
	s.ended++
	if !r.outcome.Met(s.cfg.SLO) {
		s.missed++
	}
}
