package worker

import (
	"cmp"
	"fmt"
	"math"
	"sort"

	"github.com/baton-serving/baton/internal/backend/host"
)

const (
	// A CPU worker shares the host's memory, so its pool is a few contexts, not all that fits.
	cpuPoolContexts = 4
	cpuMemoryMargin = 0.8

	// A window layer's pool is a fraction of the full one's, but holds a few whole windows.
	windowPoolDivisor = 4
	windowPoolWindows = 4

	// Recurrent state gets this many bytes for each byte of KV. Where slots are small, that would
	// be more than is of use: it stops at one for each running request and so many snapshots.
	defaultStateRatio          = 0.9
	cpuSnapshots, gpuSnapshots = 64, 1024
	maxStateSlots              = 1 << 16
)

// PoolSizes is the pages of each layer group, and the slots of recurrent state.
type PoolSizes struct {
	Pages []int
	Slots int
}

// PoolSizes divides a device that had memory bytes for everyone, and has free left now that the model takes loaded.
func (p Plan) PoolSizes(memory, loaded, free int64) (PoolSizes, error) {
	// A GPU counts as free only what is within --mem-fraction-static.
	allowed := memory
	if !p.gpu {
		allowed = int64(p.cfg.MemoryShare * cpuMemoryMargin * float64(memory))
	}
	budget := min(allowed-loaded, free)
	if p.cfg.MaxTotalTokens > 0 {
		pages, err := p.askedPages(loaded, free)
		if err != nil {
			return PoolSizes{}, err
		}
		return p.withSlots(pages, budget), nil
	}

	first := p.mostPages(budget - p.stateShare(budget))
	if !p.gpu {
		first = min(first, cpuPoolContexts*((p.Limits.Context+p.cfg.PageSize-1)/p.cfg.PageSize))
	}
	if first == 0 {
		return PoolSizes{}, p.tooLittle(allowed, "no memory is left for the KV pool: the model takes %s of the %s that this worker may use%s",
			host.Size(loaded/p.shares), p.size(allowed), p.stateNeeds())
	}
	return p.withSlots(p.split(first), budget), nil
}

// askedPages is the pools of --max-total-tokens, which may take all that is free.
func (p Plan) askedPages(loaded, free int64) ([]int, error) {
	asked, pageSize := p.cfg.MaxTotalTokens, p.cfg.PageSize
	if asked < pageSize {
		return nil, fmt.Errorf("--max-total-tokens %d is less than one page of %d tokens", asked, pageSize)
	}
	pages, room := p.split(asked/pageSize), free-p.StateBytes(p.fewestSlots())
	if need := p.Bytes(pages); need > room {
		return nil, p.tooLittle(loaded+free, "--max-total-tokens %d needs %s, but only %s is free after the weights%s: %d tokens fit",
			asked, p.size(need), host.Size(free/p.shares), p.stateNeeds(), p.mostPages(room)*pageSize)
	}
	return pages, nil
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

// StateBytes is the memory that slots of recurrent state take. Unlike KV heads, none of it is on two ranks.
func (p Plan) StateBytes(slots int) int64 {
	if p.State.Layers == 0 {
		return 0
	}
	return int64(slots) * int64(p.State.Layers) * int64(p.State.SlotBytes())
}

// fewestSlots is how many the worker needs to start.
func (p Plan) fewestSlots() int { return max(1, p.cfg.MaxMambaCacheSize) }

// mostSlots is how many it takes if memory is ample.
func (p Plan) mostSlots() int {
	switch {
	case p.cfg.MaxMambaCacheSize > 0:
		return p.cfg.MaxMambaCacheSize
	case p.cfg.MambaFullMemoryRatio > 0:
		return maxStateSlots
	case p.gpu:
		return p.Limits.Sequences + gpuSnapshots
	}
	return p.Limits.Sequences + cpuSnapshots
}

// slotsIn is the size of a state pool that is offered so many bytes.
func (p Plan) slotsIn(bytes int64) int {
	if p.State.Layers == 0 {
		return 0
	}
	return max(p.fewestSlots(), int(min(int64(p.mostSlots()), bytes/p.StateBytes(1))))
}

// stateShare is the part of a budget that the KV pools leave for recurrent state.
func (p Plan) stateShare(budget int64) int64 {
	ratio := cmp.Or(p.cfg.MambaFullMemoryRatio, defaultStateRatio)
	return p.StateBytes(p.slotsIn(int64(float64(budget) * ratio / (1 + ratio))))
}

// withSlots gives recurrent state what the KV pools have left of a budget.
func (p Plan) withSlots(pages []int, budget int64) PoolSizes {
	bytes := budget - p.Bytes(pages)
	if ratio := p.cfg.MambaFullMemoryRatio; ratio > 0 {
		bytes = min(bytes, int64(ratio*float64(p.Bytes(pages))))
	}
	return PoolSizes{Pages: pages, Slots: p.slotsIn(bytes)}
}

// stateNeeds adds recurrent state to a message about too little memory.
func (p Plan) stateNeeds() string {
	switch size := p.size(p.StateBytes(p.fewestSlots())); {
	case p.State.Layers == 0:
		return ""
	case p.cfg.MaxMambaCacheSize > 0:
		return fmt.Sprintf(", and --max-mamba-cache-size %d needs %s", p.cfg.MaxMambaCacheSize, size)
	default:
		return ", and one request's recurrent state needs " + size
	}
}
