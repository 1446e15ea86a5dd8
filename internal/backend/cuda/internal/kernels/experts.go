package kernels

import (
	"fmt"

	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

// Constants of routing.cu that launches depend on.
const (
	GroupThreads   = 1024
	CombineThreads = 256
)

// ExpertTiling is the twin of a Tiling in experts.cu. All of them give the same bits.
type ExpertTiling struct {
	Rows, Cols    int
	depth, stages int
	warps         int
}

// The tilings of an expert product.
var (
	SmallTiles  = ExpertTiling{Rows: 16, Cols: 32, depth: 128, stages: 4, warps: 2}
	MediumTiles = ExpertTiling{Rows: 32, Cols: 64, depth: 128, stages: 4, warps: 4}
	LargeTiles  = ExpertTiling{Rows: 128, Cols: 128, depth: 64, stages: 3, warps: 4}
	WideTiles   = ExpertTiling{Rows: 128, Cols: 256, depth: 32, stages: 4, warps: 8}
)

// ExpertTilings lists every tiling. The first needs the least of a card.
func ExpertTilings() []ExpertTiling {
	return []ExpertTiling{SmallTiles, MediumTiles, LargeTiles, WideTiles}
}

func (t ExpertTiling) String() string { return fmt.Sprintf("%dx%d", t.Rows, t.Cols) }

// Kernel is the name of the tiling's kernel.
func (t ExpertTiling) Kernel() string { return "expert_product_" + t.String() }

// Threads is the size of a block.
func (t ExpertTiling) Threads() int { return t.warps * Warp }

// SharedMemory is the size of a block's stages.
func (t ExpertTiling) SharedMemory() int { return 2 * t.stages * (t.Rows + t.Cols) * t.depth }

// Each of these has the layout of the struct of the same name in routing.cuh, routing.cu, gate.cuh or
// experts.cu, where its fields are explained.
type (
	ExpertTile struct {
		Expert, First, Rows int32
	}
	Routing struct {
		Experts, Weights, Order, Tokens, Tiles nvidia.Ptr
		ExpertCount, TopK                      int32
		TileCount, TileRows                    int32
	}
	RouteArgs struct {
		Routing                              Routing
		Scores, Positions                    nvidia.Ptr
		Bias, ChoiceBias, Scales, Keys       nvidia.Ptr
		Tokens, Stride, Renormalize, Sigmoid int32
		FirstHeld, Held                      int32
	}
	Epilogue struct {
		Bias                         nvidia.Ptr
		Gated, Activated, Activation int32
		Limit, Alpha                 float32
	}
	ProductArgs struct {
		Routing                    Routing
		Dst, Src, SrcRows, Weights nvidia.Ptr
		Out, Chunks                int32
		Epilogue                   Epilogue
	}
	CombineArgs struct {
		Routing      Routing
		Dst, Outputs nvidia.Ptr
		Cols         int32
	}
)
