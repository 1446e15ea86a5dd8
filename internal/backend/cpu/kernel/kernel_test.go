package kernel

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
)

// untouched fills the memory around a result, which no kernel may write.
const untouched = 12345

func newRand() *rand.Rand { return rand.New(rand.NewPCG(1, 2)) }

func normals(r *rand.Rand, n int, spread float64) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(r.NormFloat64() * spread)
	}
	return values
}

func canvas(n int) []float32 { return slices.Repeat([]float32{untouched}, n) }

func requireClose(t *testing.T, what string, got, want []float32, tolerance float64) {
	t.Helper()
	for i := range want {
		if got[i] != want[i] && !(math.Abs(float64(got[i]-want[i])) <= tolerance*(1+math.Abs(float64(want[i])))) {
			t.Fatalf("%s: element %d of %d is %v, want %v", what, i, len(want), got[i], want[i])
		}
	}
}

func encode(values []float32, format Format) (data []byte) {
	for _, v := range values {
		switch format {
		case F16:
			data = binary.LittleEndian.AppendUint16(data, narrow(v))
		case BF16:
			data = binary.LittleEndian.AppendUint16(data, uint16(math.Float32bits(v)>>16))
		default:
			data = binary.LittleEndian.AppendUint32(data, math.Float32bits(v))
		}
	}
	return data
}

// randomPanels returns two panels, and the weights that they hold.
func randomPanels(r *rand.Rand, format Format, depth int) (panels []byte, weights [][]float32) {
	from := format
	if format == Int8 {
		from = F32
	}
	panels = make([]byte, 2*format.PanelBytes(depth))
	for output := range 2 * PanelWidth {
		panel, row := panels[output/PanelWidth*format.PanelBytes(depth):], make([]float32, depth)
		format.Pack(panel, output%PanelWidth, encode(normals(r, depth, 1), from), from)
		format.Unpack(row, panel, output%PanelWidth)
		weights = append(weights, row)
	}
	return panels, weights
}

func dot(a, b []float32) float32 {
	var sum float64
	for i := range a {
		sum += float64(a[i]) * float64(b[i])
	}
	return float32(sum)
}

func eachSet(t *testing.T, test func(*testing.T, *Set)) {
	for _, set := range Available() {
		t.Run(set.Name, func(t *testing.T) { test(t, set) })
	}
}

func TestArmAlwaysHasVectorKernels(t *testing.T) {
	if name := Best().Name; (runtime.GOARCH == "arm64") != (name == "neon") {
		t.Fatalf("%s chose the %s kernels", runtime.GOARCH, name)
	}
}

// eachPair calls test for each vector set and each set after it, with how far their
// results may differ. Sets of one arithmetic may not differ at all.
func eachPair(t *testing.T, tolerance float64, test func(t *testing.T, set, reference *Set, tolerance float64)) {
	sets := Available()
	for i, set := range sets {
		for _, reference := range sets[i+1:] {
			t.Run(set.Name+" beside "+reference.Name, func(t *testing.T) {
				if set.Arithmetic == reference.Arithmetic {
					test(t, set, reference, 0)
				} else {
					test(t, set, reference, tolerance)
				}
			})
		}
	}
}

// product is random operands for the tallest tile of any set, and two panels.
type product struct {
	format        Format
	depth, stride int
	panels        []byte
	weights       [][]float32
	src, scales   []float32
	integers      []int16
}

const productRows, productStride = 12, 2*PanelWidth + 3

func eachProduct(test func(*product)) {
	r := newRand()
	for format := range Int8 + 1 {
		for _, depth := range []int{1, 3, 4, 7, 64, 96, 131} {
			p := &product{format: format, depth: depth, stride: Groups(depth)*GroupDepth + 2}
			p.panels, p.weights = randomPanels(r, format, depth)
			p.src, p.scales = normals(r, productRows*p.stride, 1), normals(r, productRows, 1e-4)
			for i := range p.src {
				if p.integers = append(p.integers, int16(r.Uint32())); format == Int8 {
					p.src[i] = float32(p.integers[i]) * p.scales[i/p.stride]
				}
			}
			test(p)
		}
	}
}

// multiply takes the first rows through both panels, in one row of tiles.
func (p *product) multiply(set *Set, rows int) []float32 {
	got, size := canvas(productRows*productStride), len(p.panels)/2
	for first := 0; first < 2; first += set.Tile.Panels {
		dst, panels := got[first*PanelWidth:], p.panels[first*size:][:set.Tile.Panels*size]
		if p.format == Int8 {
			set.MatMulInt8(dst, productStride, p.integers, p.stride, p.scales, panels, Groups(p.depth), rows, 1<<20, 64)
		} else {
			set.MatMul[p.format](dst, productStride, p.src, p.stride, panels, p.depth, rows, 1<<20, 64)
		}
	}
	return got
}

func TestTilesOfEveryHeightGiveTheSameCorrectBits(t *testing.T) {
	eachSet(t, func(t *testing.T, set *Set) {
		eachProduct(func(p *product) {
			full := p.multiply(set, set.Tile.Rows)
			for rows := 1; rows <= set.Tile.Rows; rows++ {
				got, want := p.multiply(set, rows), canvas(len(full))
				for row := range rows {
					for output, weights := range p.weights {
						want[row*productStride+output] = dot(weights, p.src[row*p.stride:])
					}
				}
				requireClose(t, "tile", got, want, 1e-4)
				requireClose(t, "shorter tile", got, full[:rows*productStride], 0)
			}
			got := canvas(productStride)
			if p.format == Int8 {
				set.MatVecInt8(got, p.integers, p.scales, p.panels, Groups(p.depth))
			} else {
				set.MatVec[p.format](got, p.src, p.panels, p.depth)
			}
			requireClose(t, "MatVec", got, full[:productStride], 0)
		})
	})
}

func TestProductsMatchTheReference(t *testing.T) {
	eachPair(t, 1e-4, func(t *testing.T, set, reference *Set, tolerance float64) {
		eachProduct(func(p *product) {
			requireClose(t, "tile", p.multiply(set, TileRows), p.multiply(reference, TileRows), tolerance)
		})
	})
}

func TestAttentionKernelsMatchTheReference(t *testing.T) { eachPair(t, 1e-4, compareAttention) }

func compareAttention(t *testing.T, best, reference *Set, tolerance float64) {
	const pages = 11 // kernels take spans in fours, twos and ones
	r := newRand()
	for _, headDim := range []int{2, 16, 22, 40, 112, 128} {
		for _, pageSize := range []int{1, 7, 16, 48} {
			pool := make([]uint16, 2*pages*pageSize*headDim+2*PanelWidth)
			narrowAll(pool, normals(r, len(pool), 1))
			codes := make([]byte, len(pool))
			RoundFP8(codes, 1, normals(r, len(pool), 1))
			var spans []Span
			for _, page := range r.Perm(pages) {
				count := 1 + r.IntN(min(pageSize, PanelWidth))
				slot, keys := r.IntN(pageSize-count+1), 2*page*pageSize*headDim
				spans = append(spans, Span{keys + slot, keys + (pageSize+slot)*headDim, count})
			}
			query, weights := normals(r, TileRows*headDim, 1), normals(r, TileRows*ScoreStride, 1)
			for rows := 1; rows <= TileRows; rows++ {
				run := func(set *Set) []float32 {
					width := (headDim + PanelWidth - 1) / PanelWidth * PanelWidth
					scores, blended := canvas(TileRows*ScoreStride), canvas(TileRows*width)
					set.Scores(scores, query, pool, spans, headDim, pageSize, rows)
					set.Blend(blended, width, weights, pool, spans, headDim, rows)
					return append(scores, blended...)
				}
				requireClose(t, "Scores and Blend", run(best), run(reference), tolerance)
				runFP8 := func(set *Set) []float32 {
					width := (headDim + PanelWidth - 1) / PanelWidth * PanelWidth
					scores, blended := canvas(TileRows*ScoreStride), canvas(TileRows*width)
					set.ScoresFP8(scores, lifted(query), codes, spans, headDim, pageSize, rows)
					set.BlendFP8(blended, width, lifted(weights), codes, spans, headDim, rows)
					return append(scores, blended...)
				}
				requireClose(t, "ScoresFP8 and BlendFP8", runFP8(best), runFP8(reference), tolerance)
			}
		}
	}
}

func TestVectorKernelsMatchTheReference(t *testing.T) { eachPair(t, 1e-5, compareVectors) }

func compareVectors(t *testing.T, best, reference *Set, tolerance float64) {
	// Each case overwrites x, or returns what it computed.
	cases := map[string]func(v *Set, x, y, z []float32) []float32{
		"Combine":    func(v *Set, x, y, _ []float32) []float32 { v.Combine(x, y, 0.5, -2); return nil },
		"Scale":      func(v *Set, x, y, _ []float32) []float32 { v.Scale(x, y, 3); return nil },
		"Weigh":      func(v *Set, x, y, z []float32) []float32 { v.Weigh(x, y, z, 3); return nil },
		"SumSquares": func(v *Set, x, _, _ []float32) []float32 { return []float32{v.SumSquares(x)} },
		"Max":        func(v *Set, x, _, _ []float32) []float32 { return []float32{v.Max(x), v.MaxAbs(x)} },
		"Rotate":     func(v *Set, x, y, z []float32) []float32 { v.Rotate(x, y, z, z[1:]); return y },
		"SiLU":       func(v *Set, x, y, z []float32) []float32 { v.Gate(x, y, z, 1, 0); return nil },
		"GELU":       func(v *Set, x, y, z []float32) []float32 { v.Gate(x, y, z, 1.6, 0.07); return nil },
		"Sigmoid":    func(v *Set, x, y, z []float32) []float32 { v.Sigmoid(x, y, z, 1.5); return nil },
		"Clamp":      func(v *Set, x, y, _ []float32) []float32 { v.Clamp(x, y, -0.5, 7); return nil },
		"Exp": func(v *Set, x, y, _ []float32) []float32 {
			y[len(x)/2] = float32(math.Inf(-1))
			return []float32{v.Exp(x, y, largest(y), 0.7)}
		},
		"Convolve": func(v *Set, x, y, z []float32) []float32 {
			const taps = 3
			v.Convolve(x, y, z, 2, normals(newRand(), taps*len(x), 1), taps)
			return nil
		},
		"Above": func(v *Set, x, y, _ []float32) []float32 {
			sum, count := v.Above(x, append(slices.Clone(x), y[0])[0])
			return []float32{sum, count}
		},
		"Narrow": func(v *Set, x, y, _ []float32) []float32 {
			halves := make([]uint16, len(x))
			scale(y, y, 3000) // some overflow
			v.Narrow(halves, y)
			return numbers(halves)
		},
		"Quantize": func(v *Set, x, y, _ []float32) []float32 {
			integers := make([]int16, len(x))
			v.Quantize(integers, y, math.MaxInt16/largestAbs(y))
			return numbers(integers)
		},
	}
	for name, run := range cases {
		for _, n := range []int{0, 1, 7, 8, 9, 31, 32, 45, 200, 208} {
			for _, spread := range []float64{1e-9, 1, 30} {
				result := func(set *Set) []float32 {
					r := newRand()
					x := normals(r, n+8, spread)
					return append(run(set, x[:n], normals(r, n+8, spread), normals(r, n+8, 1)), x...)
				}
				requireClose(t, name, result(best), result(reference), tolerance)
			}
		}
	}
}

func numbers[T int16 | uint16](integers []T) (values []float32) {
	for _, n := range integers {
		values = append(values, float32(n))
	}
	return values
}

func TestExpIsAccurateToAFewUnits(t *testing.T) {
	x, got := make([]float32, 4096), make([]float32, 4096)
	for i := range x {
		x[i] = ExpFloor * float32(i) / float32(len(x))
	}
	Best().Exp(got, x, 0, 1)
	for i := range x {
		if want := math.Exp(float64(x[i])); math.Abs(float64(got[i])/want-1) > 4e-7 || got[0] != 1 {
			t.Fatalf("exp(%v) = %v, want %v", x[i], got[i], want)
		}
	}
}

func TestEveryFiniteHalfSurvivesARoundTrip(t *testing.T) {
	eachSet(t, func(t *testing.T, set *Set) {
		for half := range uint16(0x7bff) {
			value, next, even := widen(half), widen(half+1), half+half&1
			got := make([]uint16, 8)
			set.Narrow(got, []float32{value, -value, (value + next) / 2, next, 1, 65519, 1e9, float32(math.Inf(-1))})
			if want := []uint16{half, half | 0x8000, even, half + 1, 0x3c00, 0x7bff, 0x7bff, 0xfbff}; !slices.Equal(got, want) {
				t.Fatalf("around %v: got %x, want %x", value, got, want)
			}
		}
	})
}

func TestPackingKeepsWeightsToWithinHalfAStep(t *testing.T) {
	const depth = GroupDepth + 9
	r := newRand()
	for from := range floatFormats {
		for _, format := range []Format{from, F32, Int8} {
			for _, spread := range []float64{0, 1e-38, 1e-3, 100} {
				data, got := encode(normals(r, depth, spread), from), make([]float32, depth)
				panel := make([]byte, format.PanelBytes(depth))
				format.Pack(panel, 11, data, from)
				format.Unpack(got, panel, 11)
				slack := 0.0
				if format == Int8 {
					slack = 0.51*float64(largestAbs(got))/126 + 1e-40
				}
				for k := range got {
					if want := from.decode(data[k*from.size():]); !(math.Abs(float64(got[k]-want)) <= slack) {
						t.Fatalf("format %d from %d: weight %d is %v, want %v", format, from, k, got[k], want)
					}
				}
			}
		}
	}
}
