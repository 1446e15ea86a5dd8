package placement

import (
	"sort"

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

// cachedTokens is how much of r's prompt a prefill here would skip. The last token is always computed.
func (w *worker) cachedTokens(r *request) int {
	pageSize := max(1, int(w.Capacity.GetPageSize()))
	skippablePages := max(r.Tokens-1, 0) / pageSize
	return min(w.prefixes.match(r.PageHashes), skippablePages) * pageSize
}
