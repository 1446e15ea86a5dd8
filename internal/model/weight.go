package model

import (
	"iter"
	"slices"
	"strings"

	"github.com/baton-serving/baton/internal/backend"
)

const (
	embeddingName = "embed_tokens.weight"
	headName      = "lm_head.weight"
)

// weight is a tensor that the configuration calls for. Its name lacks the "model."
// or other prefix that it has in a file.
type weight struct {
	name  string
	shape []int
	// columns, unless empty, are the only ones that are read. Such a weight cannot be quantized.
	columns backend.Span
	// plain weights reach a device unpacked, however they are stored.
	plain bool
	// ones makes a dummy weight 1 in place of noise.
	ones bool
}

// tensor names a weight.
func tensor(name string, shape ...int) weight { return weight{name: name, shape: shape} }

// gains names a vector that multiplies activations.
func gains(name string, size int) weight { return weight{name: name, shape: []int{size}, ones: true} }

// size takes all dimensions but the last as rows.
func (w weight) size() (rows, cols int) {
	last := len(w.shape) - 1
	rows, cols = elements(w.shape[:last]), w.shape[last]
	if w.columns.Count > 0 {
		cols = w.columns.Count
	}
	return rows, cols
}

func elements(shape []int) int {
	n := 1
	for _, size := range shape {
		n *= size
	}
	return n
}

// layer is the name of the module that has the weight.
func (w weight) layer() string { return strings.TrimSuffix(w.name, ".weight") }

// rowSlice is count rows of a weight: first, first + step, and so on.
type rowSlice struct {
	weight
	first, count, step int
}

func (w weight) whole() rowSlice {
	rows, _ := w.size()
	return rowSlice{w, 0, rows, 1}
}

// within returns the slice's rows among those of t, which are the weight's from first on.
// They start at the returned row of the slice. There may be none.
func (s rowSlice) within(t backend.Tensor, first int) (at int, rows backend.Tensor) {
	before := func(row int) int { return min(s.count, max(0, (row-s.first+s.step-1)/s.step)) }
	at, end := before(first), before(first+t.Rows)
	if at == end {
		return at, backend.Tensor{}
	}
	start := s.first + at*s.step - first
	if s.step == 1 {
		return at, t.Slice(start, end-at)
	}
	return at, gatherRows(t, start, end-at, s.step)
}

// gatherRows copies every step-th row of t.
func gatherRows(t backend.Tensor, first, count, step int) backend.Tensor {
	gather := func(data []byte) []byte {
		if data == nil {
			return nil
		}
		size := len(data) / t.Rows
		rows := make([]byte, 0, count*size)
		for i := range count {
			rows = append(rows, data[(first+i*step)*size:][:size]...)
		}
		return rows
	}
	gathered := backend.Tensor{DType: t.DType, Rows: count, Cols: t.Cols, Data: gather(t.Data)}
	if t.Scales != nil {
		gathered.Scales = new(*t.Scales)
		gathered.Scales.Data, gathered.Scales.Zeros = gather(t.Scales.Data), gather(t.Scales.Zeros)
	}
	return gathered
}

// stack is the rows of a matrix, in order.
type stack []rowSlice

func stackOf(weights ...weight) stack {
	var s stack
	for _, w := range weights {
		s = append(s, w.whole())
	}
	return s
}

func (s stack) size() (rows, cols int) {
	for _, slice := range s {
		rows += slice.count
	}
	_, cols = s[0].size()
	return rows, cols
}

// weights lists each weight once. They are read, and hashed, in this order.
func (s stack) weights() []weight {
	var weights []weight
	for _, slice := range s {
		if !slices.ContainsFunc(weights, func(w weight) bool { return w.name == slice.name }) {
			weights = append(weights, slice.weight)
		}
	}
	return weights
}

// place yields what the matrix takes from t, which is the rows of w from first on, and the row at which it goes.
func (s stack) place(w weight, t backend.Tensor, first int) iter.Seq2[int, backend.Tensor] {
	return func(yield func(int, backend.Tensor) bool) {
		before := 0
		for _, slice := range s {
			if slice.name == w.name {
				if at, rows := slice.within(t, first); rows.Rows > 0 && !yield(before+at, rows) {
					return
				}
			}
			before += slice.count
		}
	}
}

// unpacked returns s with weights that are plain.
func (s stack) unpacked() stack {
	s = slices.Clone(s)
	for i := range s {
		s[i].plain = true
	}
	return s
}

// A derivation computes a vector from the values of its weights, laid end to end. It may change them. Nil keeps them.
type derivation func(values []float32) []float32

func (d derivation) apply(values []float32) []float32 {
	if d == nil {
		return values
	}
	return d(values)
}

// eachValue is the derivation that applies f to every value.
func eachValue(f func(float32) float32) derivation {
	return func(values []float32) []float32 {
		for i, value := range values {
			values[i] = f(value)
		}
		return values
	}
}

// pick is the derivation that takes one value for each row of s, from vectors in the order of [stack.weights].
// So it finds the bias of a matrix.
func (s stack) pick(values []float32) []float32 {
	starts, next := map[string]int{}, 0
	for _, w := range s.weights() {
		rows, _ := w.size()
		starts[w.name] = next
		next += rows
	}
	var picked []float32
	for _, slice := range s {
		for i := range slice.count {
			picked = append(picked, values[starts[slice.name]+slice.first+i*slice.step])
		}
	}
	return picked
}
