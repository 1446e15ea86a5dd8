package engine

import (
	"errors"
	"fmt"
	"time"

	"github.com/baton-serving/baton/internal/backend"
)

// Config is what an engine runs.
type Config struct {
	// Device has the model loaded. The engine prepares it; its owner closes it after Run.
	Device  backend.Device
	Forward func(backend.Ops)
	// Pools has one entry for each layer group.
	Pools []Pool
	// State is the zero value for a model without recurrent layers.
	State State
	// LongRope is the zero value for a model without LongRoPE.
	LongRope LongRope
	// Limits bound a step, and so the number of running requests. LogitRows beyond
	// Sequences serve speculation and prompt logprobs.
	Limits backend.Limits
	// ChunkedPrefill, unless 0, bounds the prompt tokens of a step more tightly than Limits.
	ChunkedPrefill int
	// MaxQueued bounds the waiting and prealloc queues together.
	MaxQueued int
	// SpeculativeNgram is the most tokens to guess for a sequence in one step.
	SpeculativeNgram int
	// OnStep, unless nil, is called by the step loop after each step and must not block.
	OnStep func(Step)
	// Now is the clock; nil means time.Now.
	Now func() time.Time
}

// Pool is the KV memory of one layer group.
type Pool struct {
	KV    backend.KVPool
	Pages int
}

// State is the memory of the recurrent layers.
type State struct {
	Pool  backend.StatePool
	Slots int
	// SnapshotInterval, unless 0, replaces the scheduler's default.
	SnapshotInterval int
}

// LongRope says that a sequence with more than After tokens has the RopeOffset Offset.
type LongRope struct{ After, Offset int }

func (c *Config) validate() error {
	limits := c.Limits
	if min(limits.Tokens, limits.Sequences, limits.LogitRows, limits.Context, limits.Vocab, c.MaxQueued) < 1 {
		return fmt.Errorf("the engine's limits must be positive: %+v, %d queued requests", limits, c.MaxQueued)
	}
	if min(c.ChunkedPrefill, c.SpeculativeNgram) < 0 {
		return errors.New("the chunked prefill size and the number of speculative tokens cannot be negative")
	}
	if state := c.State; (state.Pool != nil) != (state.Slots > 0) || min(state.Slots, state.SnapshotInterval) < 0 {
		return fmt.Errorf("the state pool cannot have %d slots and a snapshot interval of %d", state.Slots, state.SnapshotInterval)
	}
	if len(c.Pools) == 0 {
		return errors.New("the engine has no KV pool")
	}
	for g, pool := range c.Pools {
		if pool.Pages < 1 {
			return fmt.Errorf("KV pool %d has no pages", g)
		}
		if pool.KV.Layout().PageSize != c.Pools[0].KV.Layout().PageSize {
			return errors.New("the KV pools differ in page size")
		}
	}
	return nil
}
