package format

import (
	"iter"
	"maps"
	"slices"
	"sort"
)

// sortedNames are those of a request's tools, or of a tool's parameters. A client chooses how
// many there are, so they are never tried one by one.
type sortedNames []string

func sortedKeys[V any](byName map[string]V) sortedNames { return slices.Sorted(maps.Keys(byName)) }

// namesAhead yields the names that stand so far ahead with no more of a word after them, the shortest first.
func (r *reader) namesAhead(from int, names sortedNames) iter.Seq[string] {
	return func(yield func(string) bool) {
		// All that are left of the names start with the same length bytes.
		for length := 0; len(names) > 0; length++ {
			if length > maxGap && !r.mayFollowLongName(r.pos+from, length) {
				return
			}
			next := r.peek(from + length)
			if len(names[0]) == length {
				if !isWordByte(next) && !yield(names[0]) {
					return
				}
				names = names[1:]
			}
			names = names[sort.Search(len(names), func(i int) bool { return int(names[i][length]) >= next }):]
			names = names[:sort.Search(len(names), func(i int) bool { return int(names[i][length]) > next })]
		}
	}
}

// span is a part of the whole text.
type span struct{ start, end int }

// mayFollowLongName is false for a name that starts inside the last long one. Otherwise a name
// that repeats itself would be followed to its end from every byte.
func (r *reader) mayFollowLongName(start, length int) bool {
	if r.longName.start < start && start < r.longName.end {
		return false
	}
	r.longName = span{start, start + length}
	return true
}
