//go:build peers

package attachbench

import (
	"cmp"
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton-serving/baton/internal/cli/plan"
	"github.com/baton-serving/baton/internal/cli/sim"
	"github.com/baton-serving/baton/internal/cli/workload"
	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/internal/placement"
	"github.com/baton-serving/baton/internal/placement/profile"
)

const (
	workers    = 4
	slowFactor = 3
	tpot       = 40 * time.Millisecond
	// maxQueued is a router's default.
	maxQueued = 1024
)

// load is the start of a trace, and the pace at which it is played.
type load struct {
	name, file string
	requests   int
	ttft       time.Duration
	// slowdown is the factor on the times of devices, arrivals and limits.
	slowdown float64
}

var loads = []*load{
	newLoad(load{name: "mooncake", requests: 500, ttft: 10 * time.Second, slowdown: 1}),
	newLoad(load{name: "azure", requests: 2000, ttft: time.Second, slowdown: 4}),
}

func newLoad(l load) *load {
	flag.StringVar(&l.file, l.name, "", "file of the conversation trace")
	flag.IntVar(&l.requests, l.name+"-requests", l.requests, "requests in a run; few are a burst, which flatters a router that holds")
	flag.Float64Var(&l.slowdown, l.name+"-slowdown", l.slowdown, "factor on the times of devices, arrivals and limits")
	return &l
}

// cell is a row of the result: the workers and the load that both sides get.
type cell struct {
	*load
	trace  workload.Trace
	engine engineKind
	slow   bool
}

func (c *cell) String() string {
	speeds := "equal"
	if c.slow {
		speeds = "slow"
	}
	return c.engine.name + "/" + c.name + "/" + speeds
}

func cells(t *testing.T) (all []*cell) {
	for _, l := range loads {
		if l.file == "" {
			continue
		}
		trace, err := workload.Open(l.file, l.requests)
		must(t, err)
		for _, engine := range engineKinds {
			all = append(all, &cell{l, trace, engine, false}, &cell{l, trace, engine, true})
		}
	}
	return all
}

// ratios returns a router's setup for each, with the simulator's best first.
func (c *cell) ratios(t *testing.T, router string) []setup {
	costs, err := profile.Open(profile.H100Llama8B)
	must(t, err)
	costs.Engine = profile.EngineOfKind(c.engine.name)
	first, like := policy{name: "latency"}, placement.Config{Policy: "latency", MaxQueued: maxQueued}
	if router != baton {
		first, like.Policy, like.AlwaysSplit = c.engine.policies[0], "least-load", true
	}
	setups := make([]setup, workers)
	var simulations errgroup.Group
	for prefill := range workers {
		fleet := plan.Fleet{Prefill: prefill, Decode: workers - prefill}
		config := sim.Config{
			Profile: costs, Prefill: fleet.Prefill, Decode: fleet.Decode,
			Placement: like, SLO: placement.SLO{TTFT: c.ttft, TPOT: tpot}, Seed: seed,
		}
		if c.slow {
			config.Slow = []sim.Slowdown{{Role: stage.Decode, Index: fleet.Decode - 1, Factor: slowFactor}}
		}
		simulations.Go(func() error {
			found, err := sim.FindGoodput(t.Context(), config, c.trace, 0)
			setups[prefill] = setup{cell: c, router: router, policy: first, fleet: fleet, guess: found.Rate}
			return err
		})
	}
	must(t, simulations.Wait())
	line := fmt.Sprintf("%s %s, simulated:", c, router)
	for _, s := range setups {
		line += fmt.Sprintf("  %d+%d %.4g/s", s.fleet.Prefill, s.fleet.Decode, s.guess)
	}
	fmt.Println(line)
	slices.SortStableFunc(setups, func(a, b setup) int { return cmp.Compare(b.guess, a.guess) })
	return setups
}
