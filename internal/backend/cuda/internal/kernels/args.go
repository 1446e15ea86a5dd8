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

	SampleThreads = 1024

	// ReduceSharedMemory is enough for reduce_block in a block of any size.
	ReduceSharedMemory = 32 * 8
)

// ElementOp is what map_elements makes of its operands.
type ElementOp int32

// The operations. ModulateRow has one gate for a whole row.
const (
	Copy ElementOp = iota
	Sum
	Scale
	Activate
	Modulate
	ModulateRow
	Cap
)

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
		Dst, GateUp      nvidia.Ptr
		Cols, Activation int32
	}
	Operand struct {
		Rows            nvidia.Ptr
		Stride, IsFloat int32
	}
	ElementArgs struct {
		Dst, A, B  Operand
		Factor     nvidia.Ptr
		Op         ElementOp
		Activation int32
		Limit      float32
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
)
