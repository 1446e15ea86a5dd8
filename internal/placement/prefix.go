package placement

import (
	"sort"

	"github.com/baton-serving/baton/internal/cluster/pagehash"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// prefixIndex mirrors the page hashes in one worker's prefix cache.
type prefixIndex map[uint64]struct{}

func (index prefixIndex) apply(update *batonv1.CacheUpdate) {
	if update.GetSnapshot() {
		clear(index)
	}
	for _, hash := range update.GetRemoved() {
		delete(index, hash)
	}
	for _, hash := range update.GetStored() {
		index[hash] = struct{}{}
	}
}

// match counts the leading pages that the worker holds. A hash covers everything before
// its page and caches evict from the end, so it can be searched for. Most matches are
// short, so the search starts at the front and doubles its stride.
func (index prefixIndex) match(hashes []uint64) int {
	lacks := func(page int) bool {
		_, ok := index[hashes[page]]
		return !ok
	}
	// The pages before low are held, and the one at high is the next to try.
	low, high := 0, 0
	for high < len(hashes) && !lacks(high) {
		low = high + 1
		high = 2 * low
	}
	high = min(high, len(hashes))
	return low + sort.Search(high-low, func(i int) bool { return lacks(low + i) })
}

// heldTokens is how much of r's prompt has pages here, which a transfer leaves out. The last
// token is always computed.
func (w *worker) heldTokens(r *request) int {
	skippablePages := max(r.Tokens-1, 0) / w.pageSize()
	return min(w.prefixes.match(w.hashesOf(r)), skippablePages) * w.pageSize()
}

// cachedTokens is how much of r's prompt a prefill here would skip. With recurrent layers, that
// ends at the last snapshot among the pages.
func (w *worker) cachedTokens(r *request) int {
	held := w.heldTokens(r)
	if w.stateSlots() == 0 {
		return held
	}
	hashes := w.hashesOf(r)
	for pages := held / w.pageSize(); pages > 0; pages-- {
		if _, ok := w.prefixes[pagehash.Snapshot(hashes[pages-1])]; ok {
			return pages * w.pageSize()
		}
	}
	return 0
}

func (w *worker) pageSize() int { return max(1, int(w.Capacity.GetPageSize())) }

// hashesOf names r's pages as the worker does. Under LongRoPE, long prompts have pages of their own.
func (w *worker) hashesOf(r *request) []uint64 {
	if after := int(w.Capacity.GetLongRopeAfter()); after == 0 || r.Tokens <= after {
		return r.PageHashes
	}
	if r.longHashes == nil {
		r.longHashes = make([]uint64, len(r.PageHashes))
		for i, hash := range r.PageHashes {
			r.longHashes[i] = pagehash.Long(hash)
		}
	}
	return r.longHashes
}
