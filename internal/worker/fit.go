package worker

import (
	"fmt"
	"slices"
	"strings"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda"
	"github.com/baton-serving/baton/internal/backend/open"
	"github.com/baton-serving/baton/internal/model"
)

// Fit is how a model would lie in a worker's memory.
type Fit struct {
	Ranks int
	// ModelBytes and KVBytes are those of each rank on GPUs, and of all together on a CPU.
	ModelBytes, KVBytes int64
	// Tokens is the size of the KV pool, and Longest that of the longest sequence.
	Tokens, Longest int
	// StateSlots is the size of the pool of recurrent state, and StateBytes is counted as KVBytes is.
	StateSlots int
	StateBytes int64
}

// Estimate sizes a worker without a device or any weights, or returns the error with which it would
// refuse to start. memory is the size of one card, or else what the host has available.
func Estimate(cfg Config, checkpoint *model.Checkpoint, gpu bool, memory int64) (Fit, error) {
	choice, err := open.Parse(cfg.Device)
	if err != nil {
		return Fit{}, err
	}
	cards, err := choice.Cards(cfg.TensorParallelSize)
	if err != nil {
		return Fit{}, err
	}
	if err := checkpoint.CheckTensorParallelSize(len(cards)); err != nil {
		return Fit{}, err
	}
	p, device := NewPlan(cfg, checkpoint, gpu), "the host"
	p = p.with(int(p.shares), cfg.kvType()) // whichever type the checkpoint was opened with
	if gpu {
		if err := cuda.CheckSize(len(cards)); err != nil {
			return Fit{}, err
		}
		memory, device = p.shares*cuda.UsableBytes(checkpoint.Inventory(p.Limits), memory, p.cfg.MemFractionStatic, cards), "the card"
	}
	return p.Fit(device, memory)
}

// Fit sizes a worker on the named device, which has memory bytes free before the model is loaded.
func (p Plan) Fit(device string, memory int64) (Fit, error) {
	need, err := p.ModelBytes(device, memory)
	if err != nil {
		return Fit{}, err
	}
	sizes, err := p.PoolSizes(memory, need, memory-need)
	if err != nil {
		return Fit{}, err
	}
	fit := Fit{
		Ranks: p.cfg.Ranks(), ModelBytes: need / p.shares,
		Tokens: sizes.Pages[0] * p.cfg.PageSize, KVBytes: p.Bytes(sizes.Pages) / p.shares,
		StateSlots: sizes.Slots, StateBytes: p.StateBytes(sizes.Slots) / p.shares,
	}
	if fit.Longest = p.Limits.Context; p.Layouts[0].Window == 0 {
		fit.Longest = min(fit.Longest, fit.Tokens)
	}
	return fit, nil
}

// MemoryError says that a model or its pool does not fit.
type MemoryError struct {
	Cause error
	// remedy has the flags with which it would, if there are any.
	remedy string
}

func (e MemoryError) Error() string {
	if e.remedy == "" {
		return e.Cause.Error()
	}
	return e.Cause.Error() + "; it would fit with " + e.remedy
}

func (p Plan) tooLittle(memory int64, format string, args ...any) error {
	return MemoryError{fmt.Errorf(format, args...), p.remedy(memory)}
}

// KVTypes are the types to advise for a model: the given one, and then FP8 unless that may harm it.
func KVTypes(checkpoint *model.Checkpoint, given backend.KVType) []backend.KVType {
	if given == backend.KVFP8 || KVWarning(checkpoint, backend.KVFP8) != "" {
		return []backend.KVType{given}
	}
	return []backend.KVType{given, backend.KVFP8}
}

// KVWarning says why a type of KV may harm a model, and is otherwise empty.
func KVWarning(checkpoint *model.Checkpoint, kv backend.KVType) string {
	if kv != backend.KVFP8 || !checkpoint.BiasedKeys() {
		return ""
	}
	return "this model adds a bias to its keys, which can be too large for FP8 KV: compare its answers with those of --kv-cache-dtype auto"
}

// remedy names another size or KV type that would hold the tokens that were asked for, or else one whole context.
func (p Plan) remedy(memory int64) string {
	sizes := []int{int(p.shares)}
	if p.gpu {
		sizes = slices.DeleteFunc(p.checkpoint.TensorParallelSizes(), func(size int) bool { return size < sizes[0] || cuda.CheckSize(size) != nil })
	}
	pages := (max(p.cfg.MaxTotalTokens, p.Limits.Context) + p.cfg.PageSize - 1) / p.cfg.PageSize
	for _, size := range sizes {
		for _, kv := range KVTypes(p.checkpoint, p.Layouts[0].Type) {
			other := p.with(size, kv)
			if other.modelBytes()+other.Bytes(other.split(pages))+other.StateBytes(p.fewestSlots()) > memory/p.shares*other.shares {
				continue
			}
			var flags []string
			if other.shares != p.shares {
				flags = append(flags, fmt.Sprint("--tensor-parallel-size ", size))
			}
			if kv != p.Layouts[0].Type {
				flags = append(flags, "--kv-cache-dtype fp8")
			}
			return strings.Join(flags, " and ") // none, if the estimate is too kind to trust
		}
	}
	return ""
}

// with is the plan for another number of shares and type of KV.
func (p Plan) with(shares int, kv backend.KVType) Plan {
	p.shares, p.Layouts = int64(shares), slices.Clone(p.Layouts)
	for g := range p.Layouts {
		p.Layouts[g].Type = kv
	}
	return p
}
