package loadreport

import (
	"github.com/baton-serving/baton/internal/engine/kvcache"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// CacheFeed numbers the changes to a prefix cache for one stream of reports.
type CacheFeed struct {
	Feed *kvcache.Feed
	sent uint64
}

// Next returns the changes since the last call, or nil if there are none. The first is a
// snapshot, as is one after the reader fell far behind.
func (f *CacheFeed) Next() *batonv1.CacheUpdate {
	update, ok := f.Feed.Drain()
	if !ok {
		return nil
	}
	f.sent++
	return &batonv1.CacheUpdate{Sequence: f.sent, Snapshot: update.Snapshot, Stored: update.Stored, Removed: update.Removed}
}
