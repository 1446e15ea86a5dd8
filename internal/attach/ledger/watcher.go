package ledger

import (
	"time"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// keptSteps is how many steps a watcher may fall behind by before it loses the oldest.
const keptSteps = 256

// step is a StepReport that takes no allocation. One with prompt tokens stands for all the steps
// of a stretch, and sums their sequences and context. One with no duration was not timed.
type step struct {
	duration                    time.Duration
	prefillTokens, prefillPairs int
	offlineTokens, offlinePairs int
	sequences, context          int
	offlineSequences            int
}

// stepLog is a ring, and count how many steps were ever added.
type stepLog struct {
	ring  [keptSteps]step
	count int
}

func (l *Ledger) addStep(s step) {
	l.steps.ring[l.steps.count%keptSteps] = s
	l.steps.count++
	l.totals.Busy += s.duration
}

// Watcher builds the reports for one router. Its calls need the same lock as its Ledger's.
type Watcher struct {
	ledger *Ledger
	feed   feed
	// steps is the log's count as of the last report.
	steps int
}

// Watch starts a stream of reports, the first of which has a snapshot of the cache.
func (l *Ledger) Watch() *Watcher {
	w := &Watcher{ledger: l, steps: l.steps.count}
	l.cache.feeds = append(l.cache.feeds, &w.feed)
	return w
}

// Close ends the stream.
func (w *Watcher) Close() { w.ledger.cache.feeds = without(w.ledger.cache.feeds, &w.feed) }

// Report returns the gauges, with the steps and the cache's changes since the last call. The caller
// owns it, and adds the worker's state, the attempts seen and the adapters.
func (w *Watcher) Report(now time.Duration) *batonv1.LoadReport {
	l := w.ledger
	report := l.Gauges(now)
	report.Cache = l.cache.drain(&w.feed)
	for i := max(w.steps, l.steps.count-keptSteps); i < l.steps.count; i++ {
		s := &l.steps.ring[i%keptSteps]
		report.Steps = append(report.Steps, &batonv1.StepReport{
			DurationNanos:          int64(s.duration),
			PrefillTokens:          uint32(s.prefillTokens),
			PrefillPairs:           uint64(s.prefillPairs),
			DecodeSequences:        uint32(s.sequences),
			DecodeContextTokens:    uint64(s.context),
			OfflinePrefillTokens:   uint32(s.offlineTokens),
			OfflinePrefillPairs:    uint64(s.offlinePairs),
			OfflineDecodeSequences: uint32(s.offlineSequences),
		})
	}
	w.steps = l.steps.count
	return report
}
