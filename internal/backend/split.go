package backend

import (
	"fmt"
	"iter"
)

// A device may be several ranks. Each holds some outputs of every linear layer and the results are
// gathered, so no sum crosses ranks and the bits are those of one rank. This file says who holds what.

// Rank is one of the Count ranks of a device.
type Rank struct{ Index, Count int }

// Span is Count rows, heads or experts from First on. It may be empty.
type Span struct{ First, Count int }

// End is the first index after s.
func (s Span) End() int { return s.First + s.Count }

// Holds reports whether i is in s.
func (s Span) Holds(i int) bool { return s.First <= i && i < s.End() }

// Share is the rank's run of count things, which are dealt out grain at a time. No rank gets more
// than the first, and the last ones may get none.
func (r Rank) Share(count, grain int) Span {
	grains := (count + grain - 1) / grain
	start := func(index int) int {
		return min(count, grain*(index*(grains/r.Count)+min(index, grains%r.Count)))
	}
	return Span{First: start(r.Index), Count: start(r.Index+1) - start(r.Index)}
}

// Experts are those that the rank holds, whole.
func (r Rank) Experts(count int) Span { return r.Share(count, 1) }

// Heads are the query heads that the rank computes.
func (r Rank) Heads(heads int) Span { return r.Share(heads, 1) }

// KVHeads are those that the rank's query heads read. With more ranks than KV heads, neighbours hold the same one.
func (r Rank) KVHeads(kvHeads int) Span {
	return Span{First: r.Index * kvHeads / r.Count, Count: max(1, kvHeads/r.Count)}
}

// CheckRanks reports why attention with these heads cannot be divided among ranks.
func CheckRanks(ranks, heads, kvHeads int) error {
	if heads%ranks != 0 {
		return fmt.Errorf("%d attention heads cannot be divided among %d ranks", heads, ranks)
	}
	if kvHeads%ranks != 0 && ranks%kvHeads != 0 {
		return fmt.Errorf("%d KV heads cannot be divided among %d ranks", kvHeads, ranks)
	}
	return nil
}

// Split says how ranks divide the outputs of a linear layer. Splits can be compared.
type Split struct {
	// runs is the number of stacked matrices of which each rank has the same rows.
	runs           int
	heads, kvHeads int
	groups         int
}

// The splits that do not depend on a model's shape.
var (
	// Whole gives every rank all of the matrix. It is for [Mixture.Router].
	Whole = Split{}
	// ByRows gives each rank a run of the outputs, which are then gathered.
	ByRows = Split{runs: 1}
	// ByHalves gives each rank the same run of the gate and of the up projection, for [Ops.Gate].
	ByHalves = Split{runs: 2}
)

// ByHeads gives each rank its heads of Q, K and V, for [Ops.RopeStore] and [Ops.Attend].
func ByHeads(heads, kvHeads int) Split { return Split{heads: heads, kvHeads: kvHeads} }

// ByGroups gives each rank an equal share of groups equal runs of rows: its key heads, for [Ops.Recur].
func ByGroups(groups int) Split { return Split{groups: groups} }

// Check reports why a matrix with out rows cannot be split so among ranks.
func (s Split) Check(out, ranks int) error {
	if pieces := max(1, s.runs, s.groups, s.heads+2*s.kvHeads); out%pieces != 0 {
		return fmt.Errorf("a matrix of %d rows is not %d equal parts", out, pieces)
	}
	if s.groups%ranks != 0 {
		return fmt.Errorf("%d key heads of the recurrent layers cannot be divided among %d ranks", s.groups, ranks)
	}
	if s.heads > 0 {
		return CheckRanks(ranks, s.heads, s.kvHeads)
	}
	return nil
}

// Rows lists, in order, the rows that r holds of a matrix with out rows. Apart from heads and groups, they are
// dealt out grain at a time.
func (s Split) Rows(r Rank, out, grain int) []Span {
	switch {
	case s == Whole:
		return []Span{{Count: out}}
	case s.groups > 0:
		return []Span{r.Share(out, out/s.groups)}
	case s.heads > 0 && s.kvHeads == 0:
		return []Span{r.Share(out, out/s.heads)}
	case s.heads > 0:
		headDim := out / (s.heads + 2*s.kvHeads)
		rows := func(before int, heads Span) Span {
			return Span{First: (before + heads.First) * headDim, Count: heads.Count * headDim}
		}
		kv := r.KVHeads(s.kvHeads)
		return []Span{rows(0, r.Heads(s.heads)), rows(s.heads, kv), rows(s.heads+s.kvHeads, kv)}
	}
	spans := make([]Span, s.runs)
	for i := range spans {
		spans[i] = r.Share(out/s.runs, grain)
		spans[i].First += i * out / s.runs
	}
	return spans
}

// Total is the length of spans laid end to end.
func Total(spans []Span) (count int) {
	for _, s := range spans {
		count += s.Count
	}
	return count
}

// Within yields the slices of t that lie in spans, if t is the rows of a matrix from first on.
// With each comes the row at which it starts in the spans laid end to end.
func (t Tensor) Within(spans []Span, first int) iter.Seq2[int, Tensor] {
	return func(yield func(int, Tensor) bool) {
		before := 0
		for _, s := range spans {
			from, to := max(s.First, first), min(s.End(), first+t.Rows)
			if from < to && !yield(before+from-s.First, t.Slice(from-first, to-from)) {
				return
			}
			before += s.Count
		}
	}
}

// Cut returns the rows in spans of the stacked parts, in the same memory. It is empty if the spans are.
func Cut(parts []Tensor, spans []Span) (held []Tensor) {
	first := 0
	for _, part := range parts {
		for _, slice := range part.Within(spans, first) {
			held = append(held, slice)
		}
		first += part.Rows
	}
	return held
}
