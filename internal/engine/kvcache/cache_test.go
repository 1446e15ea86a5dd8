package kvcache

import (
	"slices"
	"testing"
)

// store computes a key's tokens page by page and leaves them in the cache.
func store(t *testing.T, c *Cache, key Key, others ...*Lease) {
	t.Helper()
	match := c.Lookup(&key, len(key.Tokens))
	lease := c.Acquire(match, 0)
	for end := match.Position + c.pageSize; end <= len(key.Tokens); end += c.pageSize {
		for g := range c.pools {
			c.Grow(lease, g, end)
		}
		c.Offer(lease, &key, end)
		c.Slide(lease, end)
	}
	c.Release(lease)
	if err := c.Verify(others); err != nil {
		t.Fatal(err)
	}
}

func text(letters string) Key { return Key{Tokens: []int32(letters)} }

func expect(t *testing.T, c *Cache, key Key, want int) {
	t.Helper()
	if got := c.Lookup(&key, len(key.Tokens)).Position; got != want {
		t.Errorf("%q with salt %q matches %d tokens, want %d", string(key.Tokens), key.Salt, got, want)
	}
}

func TestEvictionTakesTheEndOfTheLeastRecentlyUsedPrefix(t *testing.T) {
	c := New(2, []Group{{Pages: 5}}, 0)
	store(t, c, text("aabbcc"))
	store(t, c, text("xxyy"))
	store(t, c, text("aa"))
	store(t, c, text("ppqqrr"))
	expect(t, c, text("aabbcc"), 2)
	expect(t, c, text("xxyy"), 2)
	expect(t, c, text("ppqqrs"), 4)
	if got := c.Usage(0); got != (Usage{Evictable: 5, Evicted: 3}) {
		t.Errorf("usage is %+v", got)
	}
}

func TestEqualHashesAreNotEnoughForAHit(t *testing.T) {
	c := New(2, []Group{{Pages: 8}}, 0)
	forged := func(salt, letters string) Key {
		return Key{Salt: salt, Tokens: []int32(letters), Hashes: []uint64{1, 2}}
	}
	store(t, c, forged("tenant", "aabb"))
	for _, other := range []Key{forged("tenant", "axbb"), forged("other", "aabb"), forged("", "aabb")} {
		store(t, c, other)
		expect(t, c, other, 0)
	}
	expect(t, c, forged("tenant", "aabx"), 2)
	expect(t, c, Key{Tokens: []int32("bb"), Hashes: []uint64{2}}, 0)
	expect(t, c, forged("tenant", "aabb"), 4)
}

func TestAMatchNeedsAWholeWindowAfterTheLastTombstone(t *testing.T) {
	c := New(1, []Group{{Pages: 20}, {Pages: 4, Window: 3}}, 0)
	store(t, c, text("abcdefgh")) // the window pool ends up with e, f, g and h
	expect(t, c, text("abcdefgh"), 8)
	expect(t, c, text("abcdef"), 6)
	expect(t, c, text("abcde"), 0)
	store(t, c, text("abc")) // computing a prefix again revives its tombstones
	expect(t, c, text("abcde"), 3)
}

func TestADuplicateOutlivesThePageThatWasOfferedFirst(t *testing.T) {
	c, key := New(2, []Group{{Pages: 4}}, 0), text("aabb")
	var leases []*Lease
	for range 2 {
		leases = append(leases, c.Acquire(Match{}, 4))
		c.Grow(leases[len(leases)-1], 0, 4)
		c.Offer(leases[len(leases)-1], &key, 4)
	}
	c.Release(leases[0])
	store(t, c, text("xxyy"), leases[1])
	expect(t, c, key, 0)
	c.Release(leases[1])
	expect(t, c, key, 4)
}

func TestAReaderThatFallsBehindGetsASnapshot(t *testing.T) {
	c := New(1, []Group{{Pages: 2}}, 0)
	feed := c.Subscribe()
	feed.Drain()
	store(t, c, text("a"))
	c.Flush()
	if update, ok := feed.Drain(); ok {
		t.Errorf("changes that cancel gave %+v", update)
	}
	for _, letters := range []string{"ab", "cd", "ef"} {
		store(t, c, text(letters))
	}
	last := text("ef")
	last.pages(1)
	if update, _ := feed.Drain(); !update.Snapshot || !slices.Equal(update.Stored, slices.Sorted(slices.Values(last.Hashes))) {
		t.Errorf("got %+v, want a snapshot of %v", update, last.Hashes)
	}
}

func TestVerifyFindsALeakedLease(t *testing.T) {
	c := New(2, []Group{{Pages: 4}}, 0)
	lease := c.Acquire(Match{}, 2)
	c.Grow(lease, 0, 2)
	if c.Verify([]*Lease{lease}) != nil || c.Verify(nil) == nil {
		t.Errorf("with the lease: %v; without: %v", c.Verify([]*Lease{lease}), c.Verify(nil))
	}
}
