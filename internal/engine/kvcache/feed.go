package kvcache

import (
	"cmp"
	"slices"

	"github.com/baton-serving/baton/internal/cluster/pagehash"
)

// Update changes a reader's copy of the set of cached page hashes. The set also has
// [pagehash.Snapshot] of each page at whose end the recurrent state is cached.
type Update struct {
	// Snapshot says to empty the set first.
	Snapshot bool
	// No hash is in both.
	Stored, Removed []uint64
}

// Feed collects the changes to the set of cached page hashes for one reader, in bounded memory.
type Feed struct {
	cache   *Cache
	changes []change
	// stale means that the reader needs a snapshot, so nothing is collected.
	stale bool
}

type change struct {
	hash   uint64
	stored bool
}

// Subscribe starts a feed, whose first update is a snapshot.
func (c *Cache) Subscribe() *Feed {
	feed := &Feed{cache: c, stale: true}
	c.feeds = append(c.feeds, feed)
	return feed
}

// Close ends the feed.
func (f *Feed) Close() {
	f.cache.feeds = slices.DeleteFunc(f.cache.feeds, func(other *Feed) bool { return other == f })
}

// Drain returns what has changed since the last call; ok is false if nothing has.
func (f *Feed) Drain() (update Update, ok bool) {
	if f.stale {
		f.stale = false
		return Update{Snapshot: true, Stored: f.cache.hashes()}, true
	}
	// A hash's changes alternate, so they cancel unless one kind is in the majority.
	slices.SortFunc(f.changes, func(a, b change) int { return cmp.Compare(a.hash, b.hash) })
	balance := 0
	for i, change := range f.changes {
		if change.stored {
			balance++
		} else {
			balance--
		}
		if i+1 < len(f.changes) && f.changes[i+1].hash == change.hash {
			continue
		}
		if balance > 0 {
			update.Stored = append(update.Stored, change.hash)
		} else if balance < 0 {
			update.Removed = append(update.Removed, change.hash)
		}
		balance = 0
	}
	f.changes = f.changes[:0]
	return update, len(update.Stored)+len(update.Removed) > 0
}

func (c *Cache) publish(hash uint64, stored bool) {
	for _, feed := range c.feeds {
		switch {
		case feed.stale:
		case len(feed.changes) >= 2*(c.pools[0].Pages+len(c.slots.slots)): // a snapshot is shorter by now
			feed.stale, feed.changes = true, feed.changes[:0]
		default:
			feed.changes = append(feed.changes, change{hash, stored})
		}
	}
}

func (c *Cache) hashes() []uint64 {
	hashes := make([]uint64, 0, len(c.tree.byHash))
	for hash, id := range c.tree.byHash {
		if c.listed < 0 || *c.tree.page(id, c.listed) != noPage {
			hashes = append(hashes, hash)
		}
		if c.tree.nodes[id].snapshot != noSlot {
			hashes = append(hashes, pagehash.Snapshot(hash))
		}
	}
	slices.Sort(hashes)
	return hashes
}
