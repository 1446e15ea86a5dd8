package kernels

import (
	"math/bits"
	"slices"

	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

// Constants of attention.cu that launches depend on.
const (
	RopeWarps = 4
	SplitSize = 256 // positions
)

// FP8KVModules lists the modules of attention over an FP8 pool.
func FP8KVModules() (all []Module) {
	for _, m := range All() {
		if m.FP8KV = true; m.Source == Attention {
			all = append(all, m)
		}
	}
	return all
}

// RareModules lists the modules of attention for the head sizes that few models have, over both types of pool.
func RareModules() (all []Module) {
	for _, dim := range HeadDims() {
		for _, m := range []Module{{}, {F16: true}, {FP8KV: true}, {F16: true, FP8KV: true}} {
			if m.Source, m.HeadDim = Attention, dim; !slices.Contains(CommonHeadDims(), dim) {
				all = append(all, m)
			}
		}
	}
	return all
}

// AttentionShape is one of several kernels for the same work, which all give the same bits.
// Its fields are those of Shape in sweep.cuh.
type AttentionShape struct {
	Name string

	headDim                                           int
	rowWarps, fragments, columnWarps, columns, stages int
	totals                                            bool // it merges splits, in shared memory
}

// TileShapes lists the kernels that take TileArgs. The first is the best guess for any card.
func TileShapes(headDim int) []AttentionShape {
	small := AttentionShape{Name: "attend_tiles_small", headDim: headDim, rowWarps: 4, fragments: 1, columnWarps: 1, columns: min(headDim, 128), stages: 1, totals: true}
	large := small
	large.Name, large.columns = "attend_tiles_large", min(headDim, 256)
	if headDim < 256 {
		large.fragments = 2
	}
	return []AttentionShape{small, large}
}

// SplitShapes lists the kernels that take SplitArgs. The first is the best guess for any card.
func SplitShapes(headDim int) []AttentionShape {
	four := AttentionShape{Name: "attend_splits_4", headDim: headDim, rowWarps: 1, fragments: 1, columnWarps: 4, columns: headDim / 4, stages: 2}
	two := four
	two.Name, two.columnWarps, two.columns = "attend_splits_2", 2, headDim/2
	switch {
	case headDim%64 != 0:
		return []AttentionShape{two}
	case headDim > 256:
		four.stages = 1
		return []AttentionShape{four}
	}
	return []AttentionShape{four, two}
}

// MergeThreads is the size of a block of the kernels that merge splits.
func MergeThreads(headDim int) int { return ceilDiv(headDim/2, Warp) * Warp }

// Threads is the size of a block.
func (s AttentionShape) Threads() int { return s.rowWarps * s.columnWarps * Warp }

// Rows is how many queries a block takes. A query is one head of one token.
func (s AttentionShape) Rows() int { return s.rowWarps * s.fragments * 16 }

// Parts is how many blocks share out a head's output columns.
func (s AttentionShape) Parts() int { return s.headDim / (s.columnWarps * s.columns) }

// SharedMemory is in bytes.
func (s AttentionShape) SharedMemory() int {
	const block = Warp // positions
	bytes := s.stages * block * 2 * (s.headDim + Chunk + s.columnWarps*s.columns + Chunk)
	room := 24 // for the queries' operands, in registers
	if s.fragments*s.columns > 128 {
		room = 16/s.fragments - 1
	}
	bytes += max(0, s.fragments*s.headDim/16-room) * 16 * s.Threads()
	if s.totals {
		bytes += s.Rows() * s.columns * 4
	}
	return bytes
}

// NewDivisor rounds the reciprocal of value up, to 32 bits. The error is too small to change the
// quotient of any number below 2^31.
func NewDivisor(value int) Divisor {
	shift := 31 + bits.Len(uint(value-1))
	return Divisor{int32(value), uint32((1<<shift + value - 1) / value), uint32(shift)}
}

// Each of these has the layout of the struct of the same name in the sources, where its fields are explained.
type (
	Divisor struct {
		Value             int32
		Multiplier, Shift uint32
	}
	Cache struct {
		Layer, Positions, Tables, Pages nvidia.Ptr
		Heads, Window                   int32
		KVHeads, PageSize, Group        Divisor
		QKVHeads                        int32
	}
	Squares struct {
		Sums                    nvidia.Ptr
		Stride, RankStride      int32
		Heads, KVHeads, Holders int32
	}
	Norm struct {
		Weight  nvidia.Ptr
		Epsilon float32
	}
	RopeArgs struct {
		Cache               Cache
		QKV, Rope, RopeRows nvidia.Ptr
		QNorm, KNorm, VNorm Norm
		Squares             Squares
		RopeDim             int32
	}
	AttendArgs struct {
		Cache                                      Cache
		Dst, QKV, PartialSums, PartialStats, Sinks nvidia.Ptr
		Scale                                      float32
	}
	Round struct {
		FirstSplit, Splits, Tokens int32
	}
	TileArgs struct {
		Attend     AttendArgs
		Tiles      nvidia.Ptr
		HeadBlocks Divisor
		Round      Round
	}
	SplitArgs struct {
		Attend                          AttendArgs
		Splits, SplitCount, FirstSplits nvidia.Ptr
	}
)
