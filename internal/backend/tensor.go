package backend

// DType is the element type of a [Tensor].
type DType uint8

// The element types.
const (
	F32 DType = iota + 1
	F16
	BF16
)

// Size is the width of one element in bytes.
func (t DType) Size() int {
	if t == F32 {
		return 4
	}
	return 2
}

// Tensor is a row-major, little-endian matrix in host memory. Data need not be aligned.
type Tensor struct {
	DType      DType
	Rows, Cols int
	Data       []byte
}

// Matrix is a weight on a device, in whatever layout suits it.
type Matrix interface {
	Shape() (out, in int)
}

// ExpertMatrices is one matrix for each expert of a layer.
type ExpertMatrices interface {
	Shape() (experts, out, in int)
}

// Vector is a float32 array on a device.
type Vector interface {
	Len() int
}

// Buffer holds activations on a device.
type Buffer interface {
	Cols() int
}

// BufferKind says which rows of a batch a buffer holds, and how exactly.
type BufferKind uint8

// The buffer kinds. A device may keep all but Residual and Scores at 16 bits.
const (
	Hidden   BufferKind = iota // a row for each token
	Residual                   // a row for each token, float32
	Selected                   // a row for each logit row
	Scores                     // a row for each logit row, float32
)
