package engine

import (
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
	// Limits.Tokens is the chunked prefill size and Limits.Sequences the most running
	// requests. LogitRows beyond Sequences serve speculation and prompt logprobs.
	Limits backend.Limits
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
