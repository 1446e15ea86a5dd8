package kernels

import (
	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

// Constants of the sources that launches depend on.
const (
	Warp  = 32
	Chunk = 8 // elements in a 16-byte access

	RowThreads    = 256
	MaxMovedPages = 256

	RopeWarps  = 4
	TileWarps  = 4
	TileTokens = 16 * TileWarps
	SplitSize  = 256 // positions

	SampleThreads = 1024

	ExpertTileSize      = 64
	GroupThreads        = 512
	ProductThreads      = 128
	ProductSharedMemory = 3 * 2 * ExpertTileSize * (ExpertTileSize + Chunk) * 2
	CombineThreads      = 256

	// ReduceSharedMemory is enough for reduce_block in a block of any size.
	ReduceSharedMemory = 32 * 8
)

// OutDim is how many of a head's output columns one attention block computes.
func OutDim(headDim int) int { return min(headDim, 128) }

// AttentionSharedMemory is the size of Staged<warps>.
func AttentionSharedMemory(headDim, warps int) int {
	return 2 * ((16*warps+2*Warp)*(headDim+Chunk) + 2*Warp*(OutDim(headDim)+Chunk))
}

// Each of these has the layout of the struct of the same name in the sources, where its fields are explained.
type (
	EmbedArgs struct {
		Residual, Table, Tokens, Previous nvidia.Ptr
		Cols                              int32
		Scale                             float32
	}
	NormArgs struct {
		Dst, Residual, Delta, Weight nvidia.Ptr
		Cols                         int32
		Epsilon                      float32
	}
	BiasArgs struct {
		Rows, Bias      nvidia.Ptr
		Stride, IsFloat int32
	}
	GateArgs struct {
		Dst, GateUp nvidia.Ptr
		Cols, GELU  int32
	}
	SelectArgs struct {
		Dst, Src, Rows nvidia.Ptr
		Chunks         int32
	}
	MoveArgs struct {
		Layer, Staging nvidia.Ptr
		Chunks         int32
		Pages          [MaxMovedPages]int32
	}
	ProbeArgs struct {
		Rows, Reference, Differs nvidia.Ptr
		Chunks, Period, Phase    int32
		Mirror                   float32
	}

	Cache struct {
		Layer, Positions, Tables, Pages  nvidia.Ptr
		Heads, KVHeads, PageSize, Window int32
	}
	RopeArgs struct {
		Cache                   Cache
		QKV, Rope, QNorm, KNorm nvidia.Ptr
		QEpsilon, KEpsilon      float32
	}
	AttendArgs struct {
		Cache                                  Cache
		Dst, QKV                               nvidia.Ptr
		Tiles, Splits, SplitCount, FirstSplits nvidia.Ptr
		PartialSums, PartialStats              nvidia.Ptr
		Scale                                  float32
	}

	Adjustment struct {
		Token                     int32
		Repetition, Add, Original float32
	}
	SampleRow struct {
		Draw                               float64
		FirstAdjustment, Adjustments, Mask int32
		Temperature                        float32
		TopK                               int32
		TopP, MinP                         float32
		Forced, TopLogprobs, _             int32
	}
	Sampled struct {
		Chosen backend.TokenLogprob
		Top    [backend.MaxTopLogprobs]backend.TokenLogprob
	}
	SampleArgs struct {
		Results, Logits, Rows, Adjustments, Masks nvidia.Ptr
		Vocab, Stride                             int32
	}

	Routing struct {
		Experts, Weights, Order, Tiles, TileCount nvidia.Ptr
		ExpertCount, TopK                         int32
	}
	RouteArgs struct {
		Routing             Routing
		Scores, Positions   nvidia.Ptr
		Stride, Renormalize int32
	}
	GroupArgs struct {
		Routing     Routing
		Assignments int32
	}
	ProductArgs struct {
		Routing           Routing
		Dst, Src, Weights nvidia.Ptr
		Out, In, Share    int32
	}
	CombineArgs struct {
		Routing      Routing
		Dst, Outputs nvidia.Ptr
		Cols         int32
	}
)
