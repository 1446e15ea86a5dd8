package model

import (
	"fmt"
	"runtime/debug"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/model/quant"
)

// pieceBytes bounds the memory that streaming takes, unless one row or a quantized tensor is larger.
const pieceBytes = 8 << 20

// pieceRows is the number of rows in a piece, whatever their type.
func pieceRows(cols int) int { return max(1, pieceBytes/backend.F32.Bytes(cols)) }

// inPieces hands use t's rows in order, a piece at a time.
func inPieces(t backend.Tensor, use func(rows backend.Tensor) error) error {
	for first, count := 0, pieceRows(t.Cols); first < t.Rows; first += count {
		if err := use(t.Slice(first, min(count, t.Rows-first))); err != nil {
			return err
		}
	}
	return nil
}

// stream refuses values that are not finite. A trainer may rewrite the files meanwhile. Each piece is
// therefore a copy: the digest is of the very bytes that were used, and only this goroutine can fault
// on a file that has shrunk.
func (f *files) stream(w weight, use func(rows backend.Tensor) error) error {
	return catchFault(f.describe(w), func() error { return f.streamOne(w, use) })
}

// describe names the file and the tensor of a weight that has been found.
func (f *files) describe(w weight) string {
	t, quantized := f.tensors.Quantized(w.layer())
	if !quantized {
		t = f.tensors[w.name]
	}
	return fmt.Sprintf("%s: tensor %q", t.Path, t.Name)
}

func (f *files) streamOne(w weight, use func(rows backend.Tensor) error) error {
	defer f.release()
	if m := f.packed[w.name]; m != nil {
		t, err := f.readPacked(w, m, true)
		if err != nil {
			return err
		}
		return inPieces(t, use)
	}
	t, err := f.begin(w)
	if err != nil {
		return err
	}
	return inPieces(t, func(rows backend.Tensor) error {
		f.piece = append(f.piece[:0], rows.Data...)
		f.tensors[w.name].Release()
		rows.Data = f.piece
		_, _ = f.hash.Write(rows.Data)
		if !quant.AllFinite(rows.Data, rows.DType) {
			return fmt.Errorf("%s has a value that is NaN or infinite", f.describe(w))
		}
		return use(rows)
	})
}

// catchFault runs read, and returns an error if it touches a mapped page whose file no longer has it.
func catchFault(name string, read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = fmt.Errorf("%s could not be read: its file was cut short or its disk failed", name)
		default:
			panic(cause)
		}
	}()
	return read()
}
