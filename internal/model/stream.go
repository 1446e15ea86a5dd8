package model

import (
	"encoding/binary"
	"fmt"
	"runtime/debug"

	"github.com/baton-serving/baton/internal/backend"
)

// pieceBytes bounds the memory that replacing weights takes, unless one row is larger.
const pieceBytes = 8 << 20

// stream hands use the rows of parts in order, a piece at a time, and refuses values that are not
// finite. A trainer may rewrite the files meanwhile. Each piece is therefore a copy: the digest is
// of the very bytes that were used, and only this goroutine can fault on a file that has shrunk.
func (f *files) stream(parts []weight, use func(rows backend.Tensor) error) error {
	for _, w := range parts {
		stored := f.tensors[w.name]
		name := fmt.Sprintf("%s: tensor %q", stored.Path, stored.Name)
		if err := catchFault(name, func() error { return f.streamOne(name, w, use) }); err != nil {
			return err
		}
	}
	return nil
}

func (f *files) streamOne(name string, w weight, use func(rows backend.Tensor) error) error {
	defer f.release()
	t, err := f.begin(w)
	if err != nil {
		return err
	}
	rowBytes := t.Cols * t.DType.Size()
	pieceRows := max(1, pieceBytes/rowBytes)
	for first := 0; first < t.Rows; first += pieceRows {
		rows := min(pieceRows, t.Rows-first)
		f.piece = append(f.piece[:0], t.Data[first*rowBytes:][:rows*rowBytes]...)
		_, _ = f.hash.Write(f.piece)
		if !allFinite(f.piece, t.DType) {
			return fmt.Errorf("%s has a value that is NaN or infinite", name)
		}
		if err := use(backend.Tensor{DType: t.DType, Rows: rows, Cols: t.Cols, Data: f.piece}); err != nil {
			return err
		}
	}
	return nil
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

// allFinite looks at eight bytes at a time. NaN and infinity have an exponent of all ones, the
// only one that carries into the sign bit when 1 is added to it.
func allFinite(data []byte, dtype backend.DType) bool {
	var exponents, signs uint64
	switch dtype {
	case backend.F32:
		exponents, signs = 0x7f800000_7f800000, 0x80000000_80000000
	case backend.F16:
		exponents, signs = 0x7c00_7c00_7c00_7c00, 0x8000_8000_8000_8000
	case backend.BF16:
		exponents, signs = 0x7f80_7f80_7f80_7f80, 0x8000_8000_8000_8000
	}
	ones := exponents &^ (exponents << 1)
	var carries uint64
	for ; len(data) >= 8; data = data[8:] {
		carries |= binary.LittleEndian.Uint64(data)&exponents + ones
	}
	var last [8]byte
	copy(last[:], data)
	carries |= binary.LittleEndian.Uint64(last[:])&exponents + ones
	return carries&signs == 0
}
