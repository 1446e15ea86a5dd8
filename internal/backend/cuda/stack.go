package cuda

import (
	"iter"
	"slices"

	"github.com/baton-serving/baton/internal/backend"
)

// stack is the rows of some tensors, one below another.
type stack struct {
	parts []backend.Tensor
	ends  []int // of each part
}

func newStack(parts []backend.Tensor) stack {
	s, end := stack{parts: parts}, 0
	for _, part := range parts {
		end += part.Rows
		s.ends = append(s.ends, end)
	}
	return s
}

// rows yields the slices that make up count rows from first on, each with its place among them.
func (s stack) rows(first, count int) iter.Seq2[int, backend.Tensor] {
	return func(yield func(int, backend.Tensor) bool) {
		i, _ := slices.BinarySearch(s.ends, first+1)
		for done := 0; done < count && i < len(s.parts); i++ {
			left := s.ends[i] - first - done
			slice := s.parts[i].Slice(s.parts[i].Rows-left, min(left, count-done))
			if !yield(done, slice) {
				return
			}
			done += slice.Rows
		}
	}
}
