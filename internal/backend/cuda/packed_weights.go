package cuda

import (
	"encoding/binary"
	"fmt"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

// packBytes is one goroutine's share of an upload of tiles. It is small, so that one expert keeps several cores busy.
const packBytes = 128 << 10

// packing is how a packed matrix is stored, and the kernels that read it.
type packing struct {
	*kernels.Layout
	programs *packedPrograms
	// quantizes is set if the rows come as floats, under --quantization int8.
	quantizes bool
}

// packedState is what a device's packed matrices share.
type packedState struct {
	// quantize is set under --quantization int8.
	quantize bool
	programs map[kernels.Module]*packedPrograms
	// scratch holds a dense matrix while cuBLASLt multiplies by it.
	scratch      nvidia.Ptr
	scratchBytes int
}

// newPacking returns nil for a matrix that is to have 16 bits.
func (d *Device) newPacking(stored backend.Encoding, cols int, quantize bool) (*packing, error) {
	p := &packing{quantizes: quantize && !stored.Packed()}
	switch {
	case p.quantizes:
		stored = int8Encoding(d.element)
	case !stored.Packed():
		return nil, nil
	case stored.Rounding != d.element:
		return nil, fmt.Errorf("weights of %s cannot be used on a GPU that computes in %s", stored, d.element)
	}
	p.Layout = kernels.NewLayout(stored, cols)
	var err error
	p.programs, err = d.loadPackedKernels(p.Module)
	return p, err
}

// encoding is the zero value for a nil packing.
func (p *packing) encoding() backend.Encoding {
	if p == nil {
		return backend.Encoding{}
	}
	return p.Encoding
}

// takes reports whether rows so stored would get this packing, which may be nil, from a new device.
func (p *packing) takes(stored backend.Encoding) bool {
	if p == nil || p.quantizes {
		return !stored.Packed()
	}
	return stored == p.Encoding
}

func (m *matrix) tile(i int) nvidia.Ptr { return m.ptr.Add(i * m.packing.TileBytes) }

// admit checks the scales of rows that are to be part of m. Their Groups become those of all of m.
func (d *Device) admit(m *matrix, parts ...backend.Tensor) error {
	if m.packing.quantizes {
		return nil
	}
	for _, part := range parts {
		if err := kernels.CheckScales(part); err != nil {
			return err
		}
	}
	if m.packing.Encoding.Reordered {
		return d.uploadGroups(m, parts[0].Scales.Groups)
	}
	return nil
}

// uploadPackedParts fills a new packed matrix.
func (d *Device) uploadPackedParts(m *matrix, parts []backend.Tensor) error {
	if err := d.admit(m, parts...); err != nil {
		return err
	}
	return d.uploadTiles(m, 0, parts...)
}

// uploadPacked queues the writing of rows to m, from row first on.
func (d *Device) uploadPacked(m *matrix, first int, rows backend.Tensor) error {
	if err := d.admit(m, rows); err != nil {
		return err
	}
	for rows.Rows > 0 {
		var err error
		count := rows.Rows / kernels.TileRows * kernels.TileRows
		if within := first % kernels.TileRows; within > 0 || count == 0 {
			count = min(rows.Rows, kernels.TileRows-within)
			err = d.uploadIntoTile(m, first, rows.Slice(0, count))
		} else {
			err = d.uploadTiles(m, first, rows.Slice(0, count))
		}
		if err != nil {
			return err
		}
		first, rows = first+count, rows.Slice(count, rows.Rows-count)
	}
	return nil
}

func (d *Device) uploadGroups(m *matrix, groups []int32) error {
	start := m.packing.TilesBytes(m.out)
	return d.send(m.ptr.Add(start), 1, m.packing.Bytes(m.out)-start, 1, func(dst []byte, _ int) {
		clear(dst)
		for column, group := range groups {
			binary.LittleEndian.PutUint32(dst[4*column:], uint32(group))
		}
	})
}

// uploadTiles writes whole tiles, from row first on. Zeros follow the last part.
func (d *Device) uploadTiles(m *matrix, first int, parts ...backend.Tensor) error {
	p, all := m.packing, newStack(parts)
	rows := all.ends[len(parts)-1]
	tileCount, share := ceilDiv(rows, kernels.TileRows), ceilDiv(packBytes, p.TileBytes)
	return d.send(m.tile(first/kernels.TileRows), tileCount, p.TileBytes, share, func(tiles []byte, tile int) {
		from, count := tile*kernels.TileRows, len(tiles)/p.TileBytes*kernels.TileRows
		if from+count > rows {
			p.Clear(tiles[len(tiles)-p.TileBytes:])
		}
		for at, slice := range all.rows(from, count) {
			p.putRows(tiles, at, slice)
		}
	})
}

// uploadIntoTile is for some of one tile's rows. It reads the others back from the card.
func (d *Device) uploadIntoTile(m *matrix, first int, rows backend.Tensor) error {
	buffer, err := d.nextBuffer(m.packing.TileBytes)
	if err != nil {
		return err
	}
	dst, tile := m.tile(first/kernels.TileRows), buffer.memory[:m.packing.TileBytes]
	if err := d.read(tile, dst); err != nil {
		return err
	}
	m.packing.putRows(tile, first%kernels.TileRows, rows)
	return d.copyBuffer(dst, buffer, len(tile))
}

// putRows writes rows to a run of tiles, from row first on.
func (p *packing) putRows(tiles []byte, first int, rows backend.Tensor) {
	var quantizer *quantizer
	if p.quantizes {
		quantizer = newQuantizer(p.Encoding, rows.Cols)
	}
	for i := range rows.Rows {
		row, at := rows.Slice(i, 1), first+i
		if quantizer != nil {
			row = quantizer.quantize(row)
		}
		p.PutRow(tiles[at/kernels.TileRows*p.TileBytes:], at%kernels.TileRows, row)
	}
}

// growScratch makes room to unpack m. That happens while loading, so that the KV pool is sized around it.
func (d *Device) growScratch(m *matrix) error {
	state, bytes := &d.packed, m.plainBytes()
	if bytes <= state.scratchBytes {
		return nil
	}
	if state.scratch == 0 {
		d.owned.add(d.freeScratch)
	}
	if err := d.freeScratch(); err != nil {
		return err
	}
	a := d.allocator(forWeights)
	a.owner = &resources{} // freeScratch frees it
	if state.scratch = a.memory(bytes); a.err != nil {
		return a.err
	}
	state.scratchBytes = bytes
	d.owned.deviceBytes.Add(int64(bytes))
	return nil
}

func (d *Device) freeScratch() error {
	state := &d.packed
	if state.scratch == 0 {
		return nil
	}
	err := d.context.Free(state.scratch)
	d.owned.deviceBytes.Add(-int64(state.scratchBytes))
	state.scratch, state.scratchBytes = 0, 0
	return err
}
