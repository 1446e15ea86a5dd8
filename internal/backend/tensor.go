package backend

import "fmt"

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

// CheckRows reports why t cannot be written over the rows of m from first on.
func (t Tensor) CheckRows(m Matrix, first int) error {
	out, in := m.Shape()
	switch {
	case t.Cols != in || first < 0 || t.Rows < 1 || first+t.Rows > out || len(t.Data) != t.Rows*t.Cols*t.DType.Size():
		return fmt.Errorf("a %d×%d tensor of %d bytes does not fit at row %d of a %d×%d matrix", t.Rows, t.Cols, len(t.Data), first, out, in)
	case !m.Takes(t.DType):
		return fmt.Errorf("the matrix cannot take rows of element type %d", t.DType)
	}
	return nil
}

// Matrix is a weight on a device, in whatever layout suits it.
type Matrix interface {
	Shape() (out, in int)
	// Takes reports whether [Device.OverwriteRows] with rows of this type gives the results that
	// loading them on a new device would. Any goroutine may ask, at any time.
	Takes(stored DType) bool
}

// ExpertMatrices is one matrix for each expert of a layer.
type ExpertMatrices interface {
	Shape() (experts, out, in int)
	// Expert is one of the matrices, to overwrite.
	Expert(i int) Matrix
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
