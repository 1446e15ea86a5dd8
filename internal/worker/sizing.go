package worker

import (
	"cmp"
	"fmt"
	"math"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda"
	"github.com/baton-serving/baton/internal/backend/host"
	"github.com/baton-serving/baton/internal/model"
)

// Rows beyond one for each sequence serve prompt logprobs and speculation. Each is as
// wide as the vocabulary, which bounds how many are worth their memory.
const minLogitRows, maxSpareLogitRows = 64, 256

// Plan is how a worker will use its device. Like the device's free memory, its bytes are those of all ranks together.
type Plan struct {
	Limits backend.Limits
	// Chunk is the most prompt tokens in a step.
	Chunk   int
	Layouts []backend.KVLayout
	State   backend.StateLayout

	cfg        Config
	checkpoint *model.Checkpoint
	gpu        bool
	// shares counts the ranks that have memory of their own. A CPU's have one between them.
	shares int64
}

// NewPlan fills in the sizes that cfg leaves to the model and the device.
func NewPlan(cfg Config, checkpoint *model.Checkpoint, gpu bool) Plan {
	cfg = cfg.withDefaults()
	chunk, running, shares := 512, 64, 1
	if gpu {
		chunk, running, shares = 8192, 256, cfg.Ranks()
	}
	running = cmp.Or(cfg.MaxRunningRequests, running)
	// A chunk may span several prompts, but more than the longest gains nothing.
	chunk = min(cmp.Or(cfg.ChunkedPrefillSize, chunk), max(chunk, checkpoint.ContextLength))
	// No sequence outgrows its pool, and the RoPE tables take memory for every position.
	context := min(checkpoint.ContextLength, cmp.Or(cfg.MaxTotalTokens, math.MaxInt))
	if checkpoint.KVLayouts(cfg.PageSize)[0].Window > 0 {
		context = checkpoint.ContextLength
	}
	rows := running + min(running*cfg.SpeculativeNgram, maxSpareLogitRows)
	return Plan{
		Limits: backend.Limits{
			Tokens:    chunk + rows,
			Sequences: running,
			LogitRows: min(max(rows, minLogitRows), chunk+rows),
			Context:   context,
			Vocab:     checkpoint.Vocab,
		},
		Chunk:      chunk,
		Layouts:    checkpoint.KVLayouts(cfg.PageSize),
		State:      checkpoint.StateLayout(),
		cfg:        cfg,
		checkpoint: checkpoint,
		gpu:        gpu,
		shares:     int64(shares),
	}
}

// ModelBytes is what the model takes before any KV. It is an error if that exceeds the named device's memory.
func (p Plan) ModelBytes(device string, memory int64) (int64, error) {
	need := p.modelBytes()
	if need <= memory {
		return need, nil
	}
	within := ""
	if p.gpu {
		within = fmt.Sprintf(" within --mem-fraction-static %.3g", p.cfg.MemFractionStatic)
		if p.cfg.MemFractionStatic <= 0.5 {
			within += ": workers that share a card each hold the weights, and baton up --prefill 0 starts only one"
		}
	}
	return 0, p.tooLittle(memory, "%s needs %s before any KV, but %s has only %s free%s",
		p.cfg.Model, p.size(need), device, host.Size(memory/p.shares), within)
}

func (p Plan) modelBytes() int64 {
	if p.gpu {
		return p.shares * cuda.RankBytes(p.checkpoint.Inventory(p.Limits), p.cfg.deviceQuantization(), int(p.shares))
	}
	return p.checkpoint.DeviceBytes(p.cfg.deviceQuantization(), p.Limits)
}

// size words the bytes of all ranks as those of one, which can be compared with a card's.
func (p Plan) size(bytes int64) string {
	if p.shares == 1 {
		return host.Size(bytes)
	}
	return fmt.Sprintf("%s on each of %d ranks", host.Size(bytes/p.shares), p.shares)
}
