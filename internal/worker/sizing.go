package worker

import (
	"cmp"
	"fmt"
	"math"
	"sort"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda"
	"github.com/baton-serving/baton/internal/backend/host"
	"github.com/baton-serving/baton/internal/model"
)

const (
	// A CPU worker shares the host's memory, so its pool is a few contexts, not all that fits.
	cpuPoolContexts = 4
	cpuMemoryMargin = 0.8

	// A window layer's pool is a fraction of the full one's, but holds a few whole windows.
	windowPoolDivisor = 4
	windowPoolWindows = 4

	// Rows beyond one for each sequence serve prompt logprobs and speculation. Each is as
	// wide as the vocabulary, which bounds how many are worth their memory.
	minLogitRows, maxSpareLogitRows = 64, 256

	maxStateSlots = 1 << 16
)

// Plan is how a worker will use its device. Like the device's free memory, its bytes are those of all ranks together.
type Plan struct {
	Limits backend.Limits
	// Chunk is the most prompt tokens in a step.
	Chunk   int
	Layouts []backend.KVLayout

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

// PoolPages returns the size of each layer group's pool. The device had memory bytes for
// everyone, and has free left now that the model takes loaded.
func (p Plan) PoolPages(memory, loaded, free int64) ([]int, error) {
	pageSize := p.cfg.PageSize
	if asked := p.cfg.MaxTotalTokens; asked > 0 {
		if asked < pageSize {
			return nil, fmt.Errorf("--max-total-tokens %d is less than one page of %d tokens", asked, pageSize)
		}
		pages := p.split(asked / pageSize)
		if need := p.Bytes(pages); need > free {
			return nil, p.tooLittle(loaded+free, "--max-total-tokens %d needs %s, but only %s is free after the weights: %d tokens fit",
				asked, p.size(need), host.Size(free/p.shares), p.mostPages(free)*pageSize)
		}
		return pages, nil
	}

	// A GPU counts as free only what is within --mem-fraction-static.
	share, most := 1.0, math.MaxInt32/pageSize
	if !p.gpu {
		share, most = p.cfg.MemoryShare*cpuMemoryMargin, cpuPoolContexts*((p.Limits.Context+pageSize-1)/pageSize)
	}
	allowed := int64(share * float64(memory))
	first := min(most, p.mostPages(min(allowed-loaded, free)))
	if first == 0 {
		return nil, p.tooLittle(allowed, "no memory is left for the KV pool: the model takes %s of the %s that this worker may use",
			host.Size(loaded/p.shares), p.size(allowed))
	}
	return p.split(first), nil
}

// Bytes is the memory that pools of the given sizes take. With more GPUs than KV heads, each has a copy of one.
func (p Plan) Bytes(pages []int) (total int64) {
	for g, layout := range p.Layouts {
		copies := max(1, p.shares/int64(layout.KVHeads))
		total += copies * int64(pages[g]) * int64(layout.Layers) * int64(layout.PageBytes())
	}
	return total
}

// split sizes every pool from the first.
func (p Plan) split(first int) []int {
	pages := []int{first}
	for _, layout := range p.Layouts[1:] {
		working := windowPoolWindows*(layout.Window/layout.PageSize+2) + p.Limits.Tokens/layout.PageSize + 1
		pages = append(pages, min(first, max(first/windowPoolDivisor, working)))
	}
	return pages
}

// mostPages is the largest first pool that, with the others, fits the budget.
func (p Plan) mostPages(budget int64) int {
	return sort.Search(math.MaxInt32/p.cfg.PageSize, func(n int) bool { return p.Bytes(p.split(n+1)) > budget })
}
