package tokenizer

import "slices"

// shortRun is the length up to which scanning for the best pair beats a heap.
const shortRun = 48

// merger applies the merge rules to words, reusing its scratch space.
type merger struct {
	*bpe
	most       limits
	spelling   []byte
	symbols    []int32
	prev, next []int32
	queue      pairQueue
}

// encode appends the tokens of a word. A long one is taken in sections, so that it needs
// scratch space only for its longest run.
func (m *merger) encode(dst []int32, word string) []int32 {
	if id, ok := m.whole(word); ok {
		dst = append(dst, id)
		m.most.checkTokens(dst)
		return dst
	}
	m.symbols = m.symbols[:0]
	for afterUnknown := false; word != ""; {
		var section string
		section, word = cutSection(word)
		joined := len(m.symbols)
		m.symbols, afterUnknown = m.appendSymbols(m.symbols, section, afterUnknown)
		dst = m.mergeRuns(dst, joined, word == "")
		m.most.checkTokens(dst)
	}
	return dst
}

// whole finds a word that is in the vocabulary, if such words are not to be merged.
func (m *merger) whole(word string) (id int32, ok bool) {
	if !m.ignoreMerges || len(word) > m.longestSpelling {
		return 0, false
	}
	if m.byteLevel {
		m.spelling = appendSpelling(m.spelling[:0], word)
	} else {
		m.spelling = append(m.spelling[:0], word...)
	}
	id, ok = m.vocab[string(m.spelling)]
	return id, ok
}

// mergeRuns appends the tokens of the symbols, of which the first joined are known to be in
// one run. Unless the word has ended, it leaves the last run for the next section to add to.
func (m *merger) mergeRuns(dst []int32, joined int, ended bool) []int32 {
	for rest := m.symbols; len(rest) > 0; joined = 0 {
		n := max(1, joined)
		for n < len(rest) && m.mayJoin(rest[n-1], rest[n]) {
			n++
		}
		m.most.checkRun(n)
		switch {
		case n == len(rest) && !ended:
			m.symbols = append(m.symbols[:0], rest...)
			return dst
		case n == 1:
			dst = append(dst, rest[0])
		case n <= shortRun:
			dst = append(dst, m.mergeShort(rest[:n])...)
		default:
			dst = append(dst, m.mergeLong(rest[:n])...)
		}
		rest = rest[n:]
	}
	return dst
}

// mergeShort merges in place, always the pair of lowest rank and then the leftmost.
func (m *merger) mergeShort(ids []int32) []int32 {
	var buffer [shortRun]merge
	pairs := buffer[:len(ids)-1] // pairs[i] joins ids[i] and ids[i+1]
	for i := range pairs {
		pairs[i] = m.merges.get(ids[i], ids[i+1])
	}
	for {
		best, rank := 0, int32(noRank)
		for i, pair := range pairs {
			if pair.rank < rank {
				best, rank = i, pair.rank
			}
		}
		if rank == noRank {
			return ids
		}
		ids[best] = pairs[best].id
		ids = append(ids[:best+1], ids[best+2:]...)
		pairs = append(pairs[:best], pairs[best+1:]...)
		if best > 0 {
			pairs[best-1] = m.merges.get(ids[best-1], ids[best])
		}
		if best < len(pairs) {
			pairs[best] = m.merges.get(ids[best], ids[best+1])
		}
	}
}

// mergeLong gives the result of mergeShort in O(n log n), with a linked list and a heap.
func (m *merger) mergeLong(ids []int32) []int32 {
	n := int32(len(ids))
	m.prev, m.next = m.prev[:0], m.next[:0]
	for i := range n {
		m.prev, m.next = append(m.prev, i-1), append(m.next, i+1)
	}
	pairAt := func(i int32) merge {
		if i < 0 || ids[i] == noToken || m.next[i] == n {
			return merge{rank: noRank}
		}
		return m.merges.get(ids[i], ids[m.next[i]])
	}
	offer := func(i int32) {
		if pair := pairAt(i); pair.rank != noRank {
			m.queue.push(uint64(pair.rank)<<32 | uint64(i))
		}
	}
	for i := range n {
		offer(i)
	}
	for len(m.queue) > 0 {
		entry := m.queue.pop()
		i := int32(entry)
		pair := pairAt(i)
		if pair.rank != int32(entry>>32) {
			continue // One of the two has been merged since.
		}
		right := m.next[i]
		ids[i], ids[right] = pair.id, noToken
		if m.next[i] = m.next[right]; m.next[i] < n {
			m.prev[m.next[i]] = i
		}
		offer(m.prev[i])
		offer(i)
	}
	return slices.DeleteFunc(ids, func(id int32) bool { return id == noToken })
}

// pairQueue is a min-heap of rank<<32 | position. container/heap would box each entry.
type pairQueue []uint64

func (q *pairQueue) push(entry uint64) {
	*q = append(*q, entry)
	for h, i := *q, len(*q)-1; i > 0 && h[(i-1)/2] > h[i]; i = (i - 1) / 2 {
		h[i], h[(i-1)/2] = h[(i-1)/2], h[i]
	}
}

func (q *pairQueue) pop() uint64 {
	h := *q
	top := h[0]
	h[0] = h[len(h)-1]
	h = h[:len(h)-1]
	for i, child := 0, 1; child < len(h); i, child = child, 2*child+1 {
		if child+1 < len(h) && h[child+1] < h[child] {
			child++
		}
		if h[i] <= h[child] {
			break
		}
		h[i], h[child] = h[child], h[i]
	}
	*q = h
	return top
}
