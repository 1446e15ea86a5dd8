package cuda

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

// matrix is [out, in] row-major, with rows of zeros up to a whole number of chunks so that the
// rows of a product are aligned whatever the vocabulary. A packed one is in tiles instead.
type matrix struct {
	ptr     nvidia.Ptr
	out, in int
	// tableType is how the embedding was stored, and 0 for any other matrix.
	tableType backend.DType
	// packing is nil for a matrix of 16-bit elements.
	packing *packing
	// share is set by a group's Prepare, if this is a rank's part of a larger matrix.
	share share
	// isRouter is set by Prepare.
	isRouter bool
}

func (m *matrix) paddedRows() int { return roundUp(m.out, kernels.Chunk) }

// plainBytes is the size of m at 16 bits, with its padding.
func (m *matrix) plainBytes() int { return 2 * m.paddedRows() * m.in }

// bytes is the distance from one expert to the next.
func (m *matrix) bytes() int {
	if m.packing != nil {
		return m.packing.Bytes(m.out)
	}
	return 2 * m.out * m.in
}

// runBytes is the memory of count matrices like m, end to end.
func (m *matrix) runBytes(count int) int {
	if m.packing != nil {
		return count*m.bytes() + kernels.PackedSlack
	}
	return count * m.bytes()
}

func (m *matrix) Shape() (out, in int) { return m.out, m.in }

// Takes refuses another packing, and an embedding for which a new device would compute in another type. See [Options].
func (m *matrix) Takes(stored backend.Encoding) bool {
	return m.packing.takes(stored) && (m.tableType == 0 || (stored.DType == backend.F16) == (m.tableType == backend.F16))
}

// experts is count matrices, end to end. A rank's are those from first on.
type experts struct {
	matrix
	first, count int
}

func (e *experts) span() backend.Span { return backend.Span{First: e.first, Count: e.count} }

func (e *experts) Shape() (count, out, in int) { return e.count, e.out, e.in }

func (e *experts) Expert(i int) backend.Matrix {
	return e.expert(i)
}

func (e *experts) expert(i int) *matrix {
	m := e.matrix
	m.ptr = e.ptr.Add(i * e.bytes())
	return &m
}

// vector is float32, padded with zeros to a whole number of chunks.
type vector struct {
	ptr nvidia.Ptr
	len int
}

func (v *vector) Len() int { return v.len }

// buffer has rows of stride elements.
type buffer struct {
	ptr        nvidia.Ptr
	kind       backend.BufferKind
	rows, cols int
}

func (b *buffer) Cols() int     { return b.cols }
func (b *buffer) stride() int   { return roundUp(b.cols, kernels.Chunk) }
func (b *buffer) isFloat() bool { return b.kind == backend.Residual || b.kind == backend.Scores }
func (b *buffer) perToken() bool {
	return b.kind == backend.Hidden || b.kind == backend.Residual
}

func (b *buffer) rowBytes() int {
	if b.isFloat() {
		return 4 * b.stride()
	}
	return 2 * b.stride()
}

// bytes leaves room for the largest bucket, and for the rows of probe.go.
func (b *buffer) bytes() int { return bucket(max(b.rows, probeRows)) * b.rowBytes() }

// rowChunks is the length of a row in 16-byte accesses.
func (b *buffer) rowChunks() int32 { return int32(b.rowBytes() / 16) }

// NewBuffer implements [backend.Device].
func (d *Device) NewBuffer(kind backend.BufferKind, rows, cols int) (backend.Buffer, error) {
	b := &buffer{kind: kind, rows: rows, cols: cols}
	return b, d.call(func() error {
		a := d.allocator("activations (lower --chunked-prefill-size)")
		b.ptr = a.zeros(b.bytes())
		return a.err
	})
}

const forWeights = "the model's weights"

// quantizable reports whether --quantization int8 applies to a matrix of floats. Tables and routers keep 16 bits.
func quantizable(m backend.MatrixShape) bool {
	if m.Experts > 0 { // if these are gates and ups, the kernels need the ups to start a tile
		return m.Out%(2*kernels.TileRows) == 0
	}
	return !m.IsTable && m.Split != backend.Whole
}

// LoadVector implements [backend.Device].
func (d *Device) LoadVector(values []float32) (backend.Vector, error) {
	v := &vector{len: len(values)}
	return v, d.call(func() error {
		a := d.allocator(forWeights)
		if v.ptr = a.zeros(4 * roundUp(len(values), kernels.Chunk)); a.err != nil {
			return a.err
		}
		return d.uploadFloats(v.ptr, values)
	})
}

// LoadTable implements [backend.Device]. A table keeps 16 bits under --quantization int8.
func (d *Device) LoadTable(table backend.Tensor) (backend.Matrix, error) {
	if table.Scales != nil {
		return nil, fmt.Errorf("an embedding table cannot be %s", table.Encoding())
	}
	m, err := d.loadMatrix([]backend.Tensor{table}, false)
	if err != nil {
		return nil, err
	}
	m.tableType = table.DType
	return m, nil
}

// LoadMatrix implements [backend.Device].
func (d *Device) LoadMatrix(split backend.Split, parts ...backend.Tensor) (backend.Matrix, error) {
	m, err := d.loadMatrix(parts, d.packed.quantize && quantizable(backend.MatrixShape{Split: split}))
	if err != nil {
		return nil, err
	}
	return m, nil
}

func (d *Device) loadMatrix(parts []backend.Tensor, quantize bool) (*matrix, error) {
	m, err := stacked(parts)
	if err != nil {
		return nil, err
	}
	return &m, d.call(func() (err error) {
		if m.packing, err = d.newPacking(parts[0].Encoding(), m.in, quantize); err != nil {
			return err
		}
		if err := d.allocDense(&m); err != nil {
			return err
		}
		return d.uploadParts(&m, parts)
	})
}

func (d *Device) allocDense(m *matrix) (err error) {
	if m.packing != nil {
		if err := d.growScratch(m); err != nil {
			return err
		}
		return d.allocRun(m, 1)
	}
	if m.ptr, err = d.alloc(m.plainBytes(), forWeights); err != nil || m.plainBytes() == m.bytes() {
		return err
	}
	return d.stream.Zero(m.ptr.Add(m.bytes()), m.plainBytes()-m.bytes())
}

// allocRun allocates count matrices like m, end to end.
func (d *Device) allocRun(m *matrix, count int) (err error) {
	m.ptr, err = d.alloc(m.runBytes(count), forWeights)
	return err
}

// LoadExperts implements [backend.Device].
func (d *Device) LoadExperts(count int, parts func(expert int) ([]backend.Tensor, error)) (backend.ExpertMatrices, error) {
	e := &experts{count: count}
	for expert := range count {
		tensors, err := parts(expert)
		if err != nil {
			return nil, err
		}
		m, err := stacked(tensors)
		if err != nil {
			return nil, err
		}
		stored := tensors[0].Encoding()
		switch {
		case expert == 0:
			e.matrix = m
			err = d.call(func() error { return d.allocExperts(e, stored) })
		case m.out != e.out || m.in != e.in:
			err = fmt.Errorf("expert %d is %d×%d, unlike the first, which is %d×%d", expert, m.out, m.in, e.out, e.in)
		case !e.Takes(stored):
			err = fmt.Errorf("expert %d is %s, unlike the first", expert, stored)
		}
		if err != nil {
			return nil, err
		}
		if err := d.call(func() error { return d.uploadParts(e.expert(expert), tensors) }); err != nil {
			return nil, err
		}
	}
	return e, nil
}

func (d *Device) allocExperts(e *experts, stored backend.Encoding) (err error) {
	quantize := d.packed.quantize && quantizable(backend.MatrixShape{Experts: e.count, Out: e.out})
	if e.packing, err = d.newPacking(stored, e.in, quantize); err != nil {
		return err
	}
	return d.allocRun(&e.matrix, e.count)
}

// OverwriteRows implements [backend.Device].
func (d *Device) OverwriteRows(dst backend.Matrix, first int, rows backend.Tensor) error {
	if err := rows.CheckRows(dst, first); err != nil {
		return err
	}
	m := dst.(*matrix)
	return d.call(func() error {
		if err := d.uploadRows(m, first, rows); err != nil {
			return err
		}
		return d.stream.Wait()
	})
}

// OverwriteVector implements [backend.Device].
func (d *Device) OverwriteVector(dst backend.Vector, values []float32) error {
	if len(values) != dst.Len() {
		return fmt.Errorf("%d values do not fit a vector of %d", len(values), dst.Len())
	}
	return d.call(func() error {
		if err := d.uploadFloats(dst.(*vector).ptr, values); err != nil {
			return err
		}
		return d.stream.Wait()
	})
}

// stacked is the shape of parts, one below another.
func stacked(parts []backend.Tensor) (m matrix, err error) {
	for _, part := range parts {
		if err := part.Check(); err != nil {
			return m, err
		}
		if err := checkStackable(parts[0], part); err != nil {
			return m, err
		}
		m.out, m.in = m.out+part.Rows, part.Cols
	}
	if m.out*m.in == 0 {
		return m, errors.New("a matrix is empty")
	}
	if m.in%kernels.Chunk != 0 {
		return m, fmt.Errorf("the model has a layer of width %d, and a GPU needs multiples of %d: use --device cpu", m.in, kernels.Chunk)
	}
	return m, nil
}

func checkStackable(first, part backend.Tensor) error {
	switch {
	case part.Cols != first.Cols:
		return fmt.Errorf("a %d×%d tensor cannot be part of a matrix with %d columns", part.Rows, part.Cols, first.Cols)
	case first.Scales == nil && part.Scales == nil:
		return nil
	case part.Encoding() != first.Encoding():
		return fmt.Errorf("cannot stack tensors of %s and of %s", first.Encoding(), part.Encoding())
	case !slices.Equal(part.Scales.Groups, first.Scales.Groups):
		return errors.New("cannot stack tensors whose columns are in different groups")
	}
	return nil
}

func (d *Device) uploadFloats(dst nvidia.Ptr, values []float32) error {
	data := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), 4*len(values))
	return d.upload(dst, backend.F32, data, backend.F32)
}

// uploadParts fills a new matrix. Parts may be single rows, so a copy to the card spans many.
func (d *Device) uploadParts(m *matrix, parts []backend.Tensor) error {
	if m.packing != nil {
		return d.uploadPackedParts(m, parts)
	}
	all, rowBytes := newStack(parts), 2*m.in
	return d.send(m.ptr, m.out, rowBytes, ceilDiv(fillBytes, rowBytes), func(rows []byte, first int) {
		for at, slice := range all.rows(first, len(rows)/rowBytes) {
			convert(rows[at*rowBytes:][:slice.Rows*rowBytes], d.element, slice.Data, slice.DType)
		}
	})
}

func (d *Device) uploadRows(m *matrix, first int, rows backend.Tensor) error {
	if m.packing != nil {
		return d.uploadPacked(m, first, rows)
	}
	return d.upload(m.ptr.Add(2*first*m.in), d.element, rows.Data, rows.DType)
}
