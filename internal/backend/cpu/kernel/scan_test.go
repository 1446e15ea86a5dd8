package kernel

import (
	"math"
	"slices"
	"testing"
)

// accumulation is random operands for Accumulate, with rows of dst to spare.
type accumulation struct {
	dst, weights Matrix
	src          []float32
	depth, cols  int
	keep         float32
}

const accumulationRows = 2*TileRows + 2

func (m Matrix) at(row, col int) *float32 {
	return &m.Data[row*m.Stride+col/PanelWidth*m.Panel+col%PanelWidth]
}

func eachAccumulation(test func(*accumulation)) {
	r := newRand()
	for _, cols := range []int{3, 16, 32, 48, 70, 80} {
		for _, depth := range []int{0, 1, 4, 7, 16} {
			for _, keep := range []float32{0, 0.5} {
				dst, weights := normals(r, (accumulationRows+1)*(cols+1), 1), normals(r, (depth+1)*(cols+1), 1)
				a := accumulation{src: normals(r, accumulationRows*(depth+1), 1), depth: depth, cols: cols, keep: keep}
				a.dst, a.weights = RowMajor(dst, cols+1), Panelled(weights, depth, cols)
				test(&a)
				a.dst, a.weights = Panelled(dst, accumulationRows, cols), RowMajor(weights, cols+1)
				test(&a)
			}
		}
	}
}

// run takes the rows from first on through a copy of dst, where they are NaN if they should not be read.
func (a *accumulation) run(set *Set, first, rows int) Matrix {
	dst := a.dst
	dst.Data = slices.Clone(dst.Data)
	for i := 0; i < rows*a.cols && a.keep == 0; i++ {
		*dst.at(first+i/a.cols, i%a.cols) = float32(math.NaN())
	}
	part := Matrix{dst.Data[first*dst.Stride:], dst.Stride, dst.Panel}
	set.Accumulate(part, a.keep, a.src[first*(a.depth+1):], a.depth+1, a.weights, rows, a.depth, a.cols)
	return dst
}

func TestAccumulateGivesARowTheSameCorrectBitsInAnyTile(t *testing.T) {
	eachSet(t, func(t *testing.T, set *Set) {
		eachAccumulation(func(a *accumulation) {
			full := a.run(set, 0, accumulationRows)
			for row := range accumulationRows {
				for col := range a.cols {
					want := float64(a.keep * *a.dst.at(row, col))
					for k := range a.depth {
						want += float64(a.src[row*(a.depth+1)+k]) * float64(*a.weights.at(k, col))
					}
					if got := *full.at(row, col); !(math.Abs(float64(got)-want) < 1e-4) {
						t.Fatalf("depth %d: row %d, column %d of %d is %v, want %v", a.depth, row, col, a.cols, got, want)
					}
				}
			}
			for rows := 1; rows <= TileRows+2; rows++ {
				want := a.run(set, 0, 0)
				for i := range rows * a.cols {
					*want.at(1+i/a.cols, i%a.cols) = *full.at(1+i/a.cols, i%a.cols)
				}
				requireClose(t, "fewer rows", a.run(set, 1, rows).Data, want.Data, 0)
			}
		})
	})
}

func TestAccumulateMatchesTheReference(t *testing.T) {
	eachPair(t, 1e-4, func(t *testing.T, set, reference *Set, tolerance float64) {
		eachAccumulation(func(a *accumulation) {
			requireClose(t, "Accumulate", a.run(set, 0, accumulationRows).Data, a.run(reference, 0, accumulationRows).Data, tolerance)
		})
	})
}
