package attach

import (
	"time"

	"github.com/baton-serving/baton/internal/attach/ledger"
	"github.com/baton-serving/baton/internal/cluster/member"
	"github.com/baton-serving/baton/internal/observe/metrics"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// reporter makes one router's load reports from the ledger.
type reporter struct {
	session *session
	watcher *ledger.Watcher
}

func (s *session) watchLoad() member.Reporter {
	r := &reporter{session: s}
	s.read(func(time.Duration) { r.watcher = s.ledger.Watch() })
	return r
}

func (r *reporter) Report() (report *batonv1.LoadReport) {
	r.session.read(func(now time.Duration) {
		report = r.watcher.Report(now)
		report.Adapters = r.session.adapters
	})
	return report
}

func (r *reporter) Changed() <-chan struct{} { return nil }

func (r *reporter) Close() { r.session.read(func(time.Duration) { r.watcher.Close() }) }

// snapshot is the same state as a report, for /metrics.
func (s *session) snapshot() metrics.WorkerSnapshot {
	var gauges *batonv1.LoadReport
	var totals ledger.Totals
	s.read(func(now time.Duration) { gauges, totals = s.ledger.Gauges(now), s.ledger.Totals() })
	queues := gauges.GetQueues()
	snapshot := metrics.WorkerSnapshot{
		Bootstrap: int(queues.GetBootstrap()), Waiting: int(queues.GetWaiting()), Inflight: int(queues.GetInflight()),
		Prealloc: int(queues.GetPrealloc()), Transfer: int(queues.GetTransfer()), Retracted: int(queues.GetRetracted()),
		Grammar: int(queues.GetGrammar()),
		Running: int(gauges.GetRunningRequests()), RunningOffline: int(gauges.GetOffline().GetRunningRequests()),
		RunningTokens: int(gauges.GetRunningTokens()), QueuedTokens: int(gauges.GetQueuedTokens()),
		QueuedUncachedTokens: int(gauges.GetPendingPrefillTokens()), PendingPreallocTokens: int(gauges.GetPendingPreallocTokens()),
		ComputedTokens: totals.QueriedTokens - totals.CachedTokens, CachedTokens: totals.CachedTokens,
		CacheQueryTokens: totals.QueriedTokens, CacheHitTokens: totals.CachedTokens,
		GeneratedTokens: totals.GeneratedTokens, Busy: totals.Busy,
	}
	for _, pool := range gauges.GetPools() {
		snapshot.Pools = append(snapshot.Pools, metrics.Pool{
			Used: int(pool.GetUsedTokens()), Evictable: int(pool.GetEvictableTokens()), Free: int(pool.GetFreeTokens()),
			Evicted: totals.EvictedTokens,
		})
	}
	return snapshot
}
