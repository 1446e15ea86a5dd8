package cpu

import (
	"fmt"

	"github.com/baton-serving/baton/internal/backend"
)

// grid is rows of float32 activations.
type grid struct {
	data               []float32
	rows, cols, stride int
}

// strideFor pads a row to whole strips, and then by a cache line so that the rows
// of a tile do not compete for one cache set when cols is a power of two.
func strideFor(cols int) int { return roundUp(cols, stripWidth) + cacheLine/4 }

// carve takes a grid from the front of memory.
func carve(memory *[]float32, rows, cols int) grid {
	g := grid{rows: rows, cols: cols, stride: strideFor(cols)}
	g.data, *memory = (*memory)[:rows*g.stride], (*memory)[rows*g.stride:]
	return g
}

func (g *grid) row(i int) []float32 { return g.data[i*g.stride:][:g.cols] }

// slice returns count rows, starting at first.
func (g *grid) slice(first, count int) grid {
	return grid{data: g.data[first*g.stride:][:count*g.stride], rows: count, cols: g.cols, stride: g.stride}
}

// columns returns count columns, starting at first. Its rows can be read, but it cannot be sliced.
func (g *grid) columns(first, count int) grid {
	return grid{data: g.data[min(first, len(g.data)):], rows: g.rows, cols: count, stride: g.stride}
}

type buffer struct {
	grid
	kind backend.BufferKind
}

func (b *buffer) Cols() int { return b.cols }

func (d *device) NewBuffer(kind backend.BufferKind, rows, cols int) (backend.Buffer, error) {
	if rows < 1 || cols < 1 {
		return nil, fmt.Errorf("a buffer cannot be %d×%d", rows, cols)
	}
	memory, err := d.memory.allocate(4 * rows * strideFor(cols))
	if err != nil {
		return nil, err
	}
	d.untouched += int64(len(memory))
	floats := view[float32](memory)
	return &buffer{carve(&floats, rows, cols), kind}, nil
}
