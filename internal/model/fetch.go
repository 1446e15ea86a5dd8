package model

import (
	"fmt"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/model/quant"
)

// source is where weights are read from.
type source interface {
	// quantization is nil for weights that are not quantized.
	quantization() *quant.Config
	// find checks that a weight is there, in its shape, without reading its values.
	find(w weight) (stored, error)
	// leftover fails if the source holds a tensor that find was not asked for.
	leftover() error
	// read returns a weight, as one row if it is a vector.
	read(w weight) (backend.Tensor, error)
	// stream reads a weight that has been found, and hands use its rows in order, a piece at a time.
	stream(w weight, use func(rows backend.Tensor) error) error
	// release gives back the memory of what has been read so far.
	release()
	// digest identifies everything that has been read.
	digest() string
	close() error
}

// loader is the fetcher that copies to a device.
type loader struct {
	source source
	device backend.Device
	limits backend.Limits
	// spare is about how much memory to use beside the device's. It is 0 for no limit.
	spare int64
	// converted is how many bytes of packed tensors have been read since the last collection.
	converted int64
	slots     []slot
	err       error
}

// slot is a matrix or a vector on a device, and the weights that it was made from.
type slot struct {
	parts  stack
	form   form
	matrix backend.Matrix // or nil
	vector backend.Vector
	derive derivation
}

// streamMatrix hands use the rows of a matrix, each piece with the row at which it goes.
func streamMatrix(src source, parts stack, use func(at int, rows backend.Tensor) error) error {
	for _, w := range parts.weights() {
		next := 0
		err := src.stream(w, func(piece backend.Tensor) error {
			for at, rows := range parts.place(w, piece, next) {
				if err := use(at, rows); err != nil {
					return err
				}
			}
			next += piece.Rows
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) read(f form, parts stack) ([]backend.Tensor, error) {
	whole := map[string]backend.Tensor{}
	for _, w := range parts.weights() {
		t, err := l.source.read(w)
		if err != nil {
			return nil, err
		}
		whole[w.name] = l.give(f, t)
	}
	tensors := make([]backend.Tensor, len(parts))
	for i, slice := range parts {
		_, tensors[i] = slice.within(whole[slice.name], 0)
	}
	return tensors, nil
}

func (l *loader) give(f form, t backend.Tensor) backend.Tensor {
	given := f.give(t)
	if t.Scales != nil {
		l.converted += int64(given.Rows * given.Encoding().RowBytes(given.Cols))
	}
	return given
}

// release gives back the memory of what has been read.
func (l *loader) release() {
	l.source.release()
	l.collect()
}

// collect frees the copies that conversions leave, which the collector would let grow as large as its heap.
func (l *loader) collect() {
	if l.converted > l.spare {
		debug.FreeOSMemory()
		l.converted = 0
	}
}

// load finds parts for put, unless something has failed, and then releases them.
func (l *loader) load(parts stack, put func(*slot) error) (s slot) {
	if l.err != nil {
		return s
	}
	defer l.release()
	var err error
	s.parts = parts
	if s.form, err = findMatrix(l.source, parts); err == nil {
		err = put(&s)
	}
	if err != nil {
		l.err = fmt.Errorf("load %s: %w", parts[0].name, err)
	}
	l.slots = append(l.slots, s)
	return s
}

func (l *loader) table(w weight) backend.Matrix {
	return l.loadMatrix(stackOf(w), func(t ...backend.Tensor) (backend.Matrix, error) { return l.device.LoadTable(t[0]) })
}

func (l *loader) matrix(split backend.Split, parts stack) backend.Matrix {
	return l.loadMatrix(parts, func(t ...backend.Tensor) (backend.Matrix, error) { return l.device.LoadMatrix(split, t...) })
}

func (l *loader) loadMatrix(parts stack, put func(...backend.Tensor) (backend.Matrix, error)) backend.Matrix {
	return l.load(parts, func(s *slot) error {
		if l.spare > 0 && s.form.bytes > 2*l.spare && len(parts) == 1 && !s.form.packed.Packed() {
			return l.loadInPieces(s, put)
		}
		tensors, err := l.read(s.form, parts)
		if err == nil {
			s.matrix, err = put(tensors...)
		}
		return err
	}).matrix
}

// loadInPieces never has a matrix in memory twice: a 16-bit embedding can be most of a quantized model.
// It loads zeros from pages that take no memory, and then overwrites them.
func (l *loader) loadInPieces(s *slot, put func(...backend.Tensor) (backend.Matrix, error)) error {
	stored, err := l.source.find(s.parts[0].weight)
	if err != nil {
		return err
	}
	zeros := backend.Tensor{DType: stored.plain().DType}
	zeros.Rows, zeros.Cols = s.parts.size()
	if zeros.Data, err = unix.Mmap(-1, 0, int(s.form.bytes), unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANON); err != nil {
		return err
	}
	defer func() { _ = unix.Munmap(zeros.Data) }() // only address space is at stake
	if s.matrix, err = put(zeros); err != nil {
		return err
	}
	return streamMatrix(l.source, s.parts, func(at int, rows backend.Tensor) error {
		defer l.collect()
		return l.device.OverwriteRows(s.matrix, at, l.give(s.form, rows))
	})
}

func (l *loader) experts(count int, parts func(int) stack) backend.ExpertMatrices {
	if l.err != nil {
		return nil
	}
	defer l.release()
	var matrices backend.ExpertMatrices
	f, err := findForm(l.source, count, parts)
	if err == nil {
		matrices, err = l.device.LoadExperts(count, func(e int) ([]backend.Tensor, error) {
			l.release()
			return l.read(f, parts(e))
		})
	}
	if err != nil {
		l.err = fmt.Errorf("load %s and the other experts: %w", parts(0)[0].name, err)
		return nil
	}
	for e := range count {
		l.slots = append(l.slots, slot{parts: parts(e), form: f, matrix: matrices.Expert(e)})
	}
	return matrices
}

func (l *loader) vector(derive derivation, parts ...weight) backend.Vector {
	return l.load(stackOf(parts...), func(s *slot) error {
		tensors, err := l.read(s.form, s.parts)
		if err != nil {
			return err
		}
		var values []float32
		for _, t := range tensors {
			values = appendValues(values, t)
		}
		s.derive = derive
		s.vector, err = l.device.LoadVector(derive.apply(values))
		return err
	}).vector
}

func (l *loader) constant(values []float32) (v backend.Vector) {
	if l.err == nil {
		v, l.err = l.device.LoadVector(values)
	}
	return v
}

func (l *loader) buffer(kind backend.BufferKind, cols int) backend.Buffer {
	if l.err != nil {
		return nil
	}
	rows := bufferRows(kind, l.limits)
	buffer, err := l.device.NewBuffer(kind, rows, cols)
	if err != nil {
		l.err = fmt.Errorf("allocate activations for %d rows: %w", rows, err)
	}
	return buffer
}

func appendValues(values []float32, t backend.Tensor) []float32 {
	for i := range t.Rows * t.Cols {
		values = append(values, t.DType.Value(t.Data, i))
	}
	return values
}
