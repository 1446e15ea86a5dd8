package output

import (
	"iter"
	"slices"
	"unsafe"
)

// Backlog keeps the deltas that a client has yet to read, in a few arrays. A token takes
// a fifth or less of what its event will. The zero value is empty.
type Backlog struct {
	parts []part
	// all has the text, tokens and logprobs of the parts, one after another.
	all  Delta
	size int
}

// part says how much of the backlog's arrays is one delta's.
type part struct {
	index, text, reasoning, tokens int32
	source                         *Source
	// rare is nil unless the delta starts or ends a choice, or has a call or a thought.
	rare *Delta
}

// Len counts the deltas.
func (b *Backlog) Len() int { return len(b.parts) }

// Size is in bytes, and leaves out the prompts.
func (b *Backlog) Size() int { return b.size }

// Add appends a copy of a delta.
func (b *Backlog) Add(d *Delta) {
	added := part{index: int32(d.Index), text: int32(len(d.Text)), reasoning: int32(len(d.Reasoning)), tokens: int32(len(d.Tokens)), source: d.Source}
	b.size += int(unsafe.Sizeof(added)) + d.Size()
	if d.Prompt != nil || d.Finish != "" || len(d.Calls)+len(d.Thoughts) > 0 {
		added.rare = &Delta{Prompt: d.Prompt, Finish: d.Finish, StopString: d.StopString, Calls: slices.Clone(d.Calls), Thoughts: slices.Clone(d.Thoughts)}
		for i, call := range d.Calls {
			added.rare.Calls[i].Arguments = slices.Clone(call.Arguments)
		}
		b.size += int(unsafe.Sizeof(*d))
	}
	b.parts = append(b.parts, added)
	b.all.extend(d)
}

// All yields the deltas as they came, and whether each is its choice's latest. A delta is
// valid until the next.
func (b *Backlog) All() iter.Seq2[*Delta, bool] {
	return func(yield func(*Delta, bool) bool) {
		latest := map[int32]int{}
		for i, p := range b.parts {
			latest[p.index] = i
		}
		var d Delta
		rest := b.all
		for i, p := range b.parts {
			if d = (Delta{}); p.rare != nil {
				d = *p.rare
			}
			d.Index, d.Source = int(p.index), p.source
			d.Text, d.Reasoning = cut(&rest.Text, int(p.text)), cut(&rest.Reasoning, int(p.reasoning))
			d.Tokens = cut(&rest.Tokens, int(p.tokens))
			d.Logprobs, d.Offsets = rest.Logprobs.cut(int(p.tokens)), cut(&rest.Offsets, int(p.tokens))
			if !yield(&d, latest[p.index] == i) {
				return
			}
		}
	}
}

// cut removes up to n items from the start of a slice, and returns them.
func cut[T any](from *[]T, n int) []T {
	n = min(n, len(*from))
	first := (*from)[:n:n]
	*from = (*from)[n:]
	return first
}
