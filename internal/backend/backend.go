// Package backend is the contract between models and the devices that run them.
//
// A model loads its weights through a [Device] and describes a forward pass as
// calls on [Ops]. The packages cpu and cuda implement both.
//
// Every implementation is batch invariant: the bits of an output row depend on
// that row's inputs alone, never on the other rows, on how a prompt was
// chunked, or on the number of threads.
package backend

import "errors"

// ErrAbandoned is what [Step.Wait] returns when the batch's [Observer] gave the step up.
var ErrAbandoned = errors.New("step abandoned")

// Device is one CPU thread pool or one GPU, or several as ranks (see [Split]). One goroutine
// drives it; only the transfer methods of its pools may be called from others.
type Device interface {
	Info() Info

	// LoadMatrix stacks [out, in] tensors along out, so that one MatMul serves
	// Q, K and V, or gate and up. The tensors are not used after it returns. If one is
	// packed, all have one [Encoding] and equal [Scales.Groups], and the matrix stays packed.
	LoadMatrix(split Split, parts ...Tensor) (Matrix, error)
	// LoadTable loads a [vocabulary, hidden] matrix that Embed can read as well as MatMul. It is never packed.
	LoadTable(table Tensor) (Matrix, error)
	// LoadExperts loads count matrices of one shape, asking for the parts of each in turn.
	// If one is packed, all have one [Encoding].
	LoadExperts(count int, parts func(expert int) ([]Tensor, error)) (ExpertMatrices, error)
	// LoadVector loads norm weights, a bias or a RoPE table, which stay float32.
	LoadVector(values []float32) (Vector, error)

	// OverwriteRows replaces the rows of m from first on, in the memory that they have, so that
	// recorded passes stay valid. No step may be in flight.
	OverwriteRows(m Matrix, first int, rows Tensor) error
	// OverwriteVector does the same for the whole of v.
	OverwriteVector(v Vector, values []float32) error

	// NewBuffer allocates activations for up to rows rows.
	NewBuffer(kind BufferKind, rows, cols int) (Buffer, error)
	// NewKVPool allocates the pages of one layer group.
	NewKVPool(layout KVLayout, pages int) (KVPool, error)
	// NewStatePool allocates the slots of the recurrent layers.
	NewStatePool(layout StateLayout, slots int) (StatePool, error)
	// FreeMemory is how many more bytes the device can hold.
	FreeMemory() (int64, error)

	// Prepare is called once, after everything is allocated and before the first
	// Launch. forward must make the same calls for every batch, so that a device
	// can record them.
	Prepare(limits Limits, forward func(Ops)) error
	// Launch queues a forward pass and returns at once. It may be called when the
	// step before has had its Sample call and the one before that has been waited
	// for. The batch belongs to the device until Wait returns.
	Launch(batch *Batch) Step

	Close() error
}

// Step is a launched forward pass.
type Step interface {
	// Sample queues the sampling of each of the batch's LogitRows. It is called
	// exactly once, and apart from Launch so that masks and penalties can depend on
	// the step before. The rows belong to the device until Wait returns.
	Sample(rows []SampleRow)
	// Wait blocks until the step is over. The result has one entry for each logit
	// row and is valid until the next Launch. Any error but ErrAbandoned is fatal
	// to the device.
	Wait() ([]Sampled, error)
}

// Info describes a device.
type Info struct {
	// Name is for people: "cpu (avx2, 8 threads)", "cuda:0 (NVIDIA H100)".
	Name string
	// GPU is the UUID of the first rank's card, and empty on a CPU.
	GPU string
	// Arithmetic is equal on two devices exactly when they give the same bits. Like
	// Warning, it is final after Prepare.
	Arithmetic string
	// KVFormat names the element type and order within a page. Only equal formats exchange pages.
	KVFormat string
	// Warning is set when the device serves with a weaker promise than usual.
	Warning string
	// Pipelined reports that launching a step before the last one ends is a gain.
	Pipelined bool
}

// Varying is the Info of a device that turned out not to be batch invariant, for the given reason.
// The nonce, which no other device has, makes its arithmetic unlike any other's.
func (i Info) Varying(reason, nonce string) Info {
	i.Arithmetic += "/varying-" + nonce
	i.Warning = "not batch invariant, so a reply may depend on other requests: " + reason
	return i
}

// GraphStats counts how a device that records its passes has run its steps.
type GraphStats struct {
	Replayed, Eager uint64
	// Active reports that the latest step was replayed.
	Active bool
	// Bytes is the device memory that the recordings take.
	Bytes int64
}

// Recorder is a [Device] that records its passes. Any goroutine may ask it.
type Recorder interface {
	GraphStats() GraphStats
}

// Limits bound every batch that a device will be given.
type Limits struct {
	Tokens    int // rows in a batch
	Sequences int
	LogitRows int
	Context   int // positions in a sequence
	Vocab     int
}

// Quantization is how a device stores matrices.
type Quantization string

// The quantizations.
const (
	QuantizeNone Quantization = "none"
	QuantizeInt8 Quantization = "int8"
)
