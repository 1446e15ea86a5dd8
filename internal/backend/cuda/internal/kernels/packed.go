package kernels

import (
	"fmt"
	"strings"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

// Packing is all of an encoding that the kernels of packed.cu are compiled for.
type Packing struct {
	Stored, Scale    backend.DType
	Zeros, Reordered bool
	// Span is a number of columns within which the group never changes.
	Span int
}

// PackedModule returns the module for a packed encoding.
func PackedModule(e backend.Encoding) Module {
	p := Packing{Stored: e.DType, Scale: e.ScaleType, Zeros: e.Zeros, Reordered: e.Reordered, Span: stepCols}
	switch {
	case e.Reordered:
	case e.GroupCols%128 == 0:
		p.Span = 128
	case e.GroupCols%32 == 0:
		p.Span = 32
	}
	return Module{Source: Packed, F16: e.Rounding == backend.F16, Packing: p}
}

func (p Packing) variant() string {
	name := strings.ToLower(fmt.Sprintf("%s_%s_%d", p.Stored, p.Scale, p.Span))
	if p.Zeros {
		name += "_zeros"
	}
	if p.Reordered {
		name += "_reordered"
	}
	return name
}

func (p Packing) defines() []string {
	return []string{
		fmt.Sprintf("-DSTORED_TYPE=%d", p.Stored), fmt.Sprintf("-DSCALE_TYPE=%d", p.Scale), fmt.Sprint("-DSPAN=", p.Span),
		fmt.Sprint("-DZEROS=", p.Zeros), fmt.Sprint("-DREORDERED=", p.Reordered),
	}
}

func (p Packing) unitCols() int { return 8 * unitBytes / TileRows / p.Stored.Bits() }

func (p Packing) recordBytes() int {
	if p.Zeros {
		return TileRows * (p.Scale.Size() + 1)
	}
	return TileRows * p.Scale.Size()
}

// UnpackThreads is the size of a block of unpack.
const UnpackThreads = 8 * Warp

// UnpackCols is how many columns of a tile a block of unpack takes.
func (p Packing) UnpackCols() int { return UnpackThreads / Warp * p.unitCols() }

// UnpackSharedMemory holds a block's weights.
func (p Packing) UnpackSharedMemory() int { return 2 * TileRows * (p.UnpackCols() + Chunk) }

// PackedTiling is the twin of a Tiling in packed.cu. All of them give the same bits.
type PackedTiling struct {
	Rows, Cols        int
	depth, mostStages int
	warps             int
}

// Tilings lists every tiling, by its rows.
func (p Packing) Tilings() []PackedTiling {
	largeWarps := 4
	if p.Span == stepCols {
		largeWarps = 8
	}
	return []PackedTiling{
		{Rows: 8, Cols: 64, depth: deepestStage, mostStages: 4, warps: 4},
		{Rows: 16, Cols: 32, depth: deepestStage, mostStages: 4, warps: 2},
		{Rows: 32, Cols: 64, depth: 128, mostStages: 4, warps: 4},
		{Rows: 64, Cols: 64, depth: 128, mostStages: 4, warps: 4},
		{Rows: 128, Cols: 128, depth: 64, mostStages: 3, warps: largeWarps},
	}
}

func (t PackedTiling) String() string { return fmt.Sprintf("%dx%d", t.Rows, t.Cols) }

// Kernel is the name of the tiling's kernel.
func (t PackedTiling) Kernel() string { return "packed_product_" + t.String() }

// Threads is the size of a block.
func (t PackedTiling) Threads() int { return t.warps * Warp }

// SharedMemory holds a block's stages, and later its sums.
func (t PackedTiling) SharedMemory(p Packing) int {
	const most = 99 * 1024
	tile := t.depth / p.unitCols() * unitBytes
	if !p.Reordered {
		tile += t.depth / min(p.Span, t.depth) * p.recordBytes()
	}
	stage, stages := 2*t.Rows*(t.depth+Chunk)+t.Cols/TileRows*tile, t.mostStages
	if stages*stage > most {
		stages--
	}
	return max(stages*stage, 4*t.Rows*(t.Cols+4))
}

// Each of these has the layout of the struct of the same name in packing.cuh or packed.cu, where its fields are explained.
type (
	PackedMatrix struct {
		Tiles, ColumnGroups nvidia.Ptr
		TileBytes           int64
		Cols, Units, Groups int32
		GroupsPerStep       uint32
	}
	UnpackArgs struct {
		Matrix PackedMatrix
		Dst    nvidia.Ptr
		Rows   int32
	}
	PackedProductArgs struct {
		Routing           Routing
		Matrix            PackedMatrix
		ExpertBytes       int64
		Dst, Src, SrcRows nvidia.Ptr
		Rows, Out         int32
		IsFloat           int32
		Epilogue          Epilogue
	}
)
