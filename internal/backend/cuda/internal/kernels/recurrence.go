package kernels

import (
	"fmt"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

// Constants of recurrence.cu that launches depend on.
const (
	RecurWarps   = 4
	RecurThreads = RecurWarps * Warp
	// ConvolvedColumns is how many value columns a thread block of prepare_blocks takes, and ScannedColumns one of a scan.
	ConvolvedColumns = 2 * RecurThreads
	ScannedColumns   = RecurWarps * stateTile
	// CoefficientBytes is the work memory for one value head of one block.
	CoefficientBytes = 2*2*backend.ScanBlock*backend.ScanBlock + 3*4*backend.ScanBlock + 16

	stateTile    = 16
	maxKeyDim    = 256
	maxConvWidth = 4
)

// CheckState reports why the kernels cannot serve a layout.
func CheckState(l backend.StateLayout) error {
	switch {
	case l.KeyDim < 1 || l.ValueDim < 1 || l.KeyDim%stateTile != 0 || l.ValueDim%stateTile != 0 || l.KeyDim > maxKeyDim:
		return fmt.Errorf("the model's recurrent heads have keys of size %d and values of size %d, and the GPU kernels serve multiples of %d, with keys of up to %d",
			l.KeyDim, l.ValueDim, stateTile, maxKeyDim)
	case l.ConvWidth < 1 || l.ConvWidth > maxConvWidth:
		return fmt.Errorf("the model's recurrent layers have a convolution of width %d, and the GPU kernels serve up to %d", l.ConvWidth, maxConvWidth)
	}
	return nil
}

// RecurrenceModules lists the modules of recurrent layers, of which a model needs at most one.
func RecurrenceModules() (all []Module) {
	for keyDim := stateTile; keyDim <= maxKeyDim; keyDim += stateTile {
		all = append(all, Module{Source: Recurrence, KeyDim: keyDim}, Module{Source: Recurrence, KeyDim: keyDim, F16: true})
	}
	return all
}

func keyRowsBytes(keyDim int) int { return 2 * 2 * backend.ScanBlock * (keyDim + Chunk) }

// PrepareSharedMemory is the size of Products.
func PrepareSharedMemory(keyDim int) int {
	return keyRowsBytes(keyDim) + 3*4*backend.ScanBlock*backend.ScanBlock
}

// ScanSharedMemory is the size of a scan's stages.
func ScanSharedMemory(keyDim int) int {
	const stages = 3
	return stages * (keyRowsBytes(keyDim) + 2*backend.ScanBlock*(ScannedColumns+Chunk) + RecurWarps*CoefficientBytes)
}

// Each of these has the layout of the struct of the same name in recurrence.cuh, where its fields are explained.
type (
	Run struct {
		Row, Start, End, Base  int32
		From, Slot, FirstPlace int32
	}
	Place struct {
		Run, Snapshot int32
	}
	RecurArgs struct {
		Runs, Places, Positions, Convolved, Coefficients nvidia.Ptr
		Slots, Dst, Inputs, Rates                        nvidia.Ptr
		Conv, ConvBias, LogDecay, StepBias, Skip, Norm   nvidia.Ptr
		FirstHead, Heads, AllHeads, Group                int32
		ValueDim, ConvWidth, HeadBytes                   int32
		RatesStride, RatesAreFloat, Delta                int32
		MinStep, MaxStep, Epsilon                        float32
	}
)
