package ledger

import (
	"time"

	"github.com/baton-serving/baton/internal/attach/driver"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// The ledger's own counts are exact and up to date, and the engine's gauges are neither. So those
// only say which queue an attempt is in, and add the requests of the engine's other clients.

// polled is what the engine's gauges have shown.
type polled struct {
	queues *batonv1.Queues
	// sent counts the attempts that the engine had at the last poll, or has been sent since.
	sent int
	// others is the lesser of the last two surpluses, so that a late gauge is not taken for a client.
	surplus, others surplus
}

// surplus is what the engine's gauges count beyond the ledger's attempts.
type surplus struct{ running, queued, tokens int }

// Poll takes in the engine's gauges.
func (l *Ledger) Poll(now time.Duration, load driver.Load) {
	l.settle(now)
	p, q := &l.polled, load.Queues
	queued := q.GetBootstrap() + q.GetWaiting() + q.GetInflight() + q.GetPrealloc() + q.GetTransfer() + q.GetRetracted() + q.GetGrammar()
	var found surplus
	if requests := load.Running + int(queued) - p.sent; requests > 0 {
		found.running = min(requests, load.Running)
		found.queued = requests - found.running
		found.tokens = max(0, load.UsedTokens-l.cache.used())
	}
	p.others = surplus{
		running: min(found.running, p.surplus.running),
		queued:  min(found.queued, p.surplus.queued),
		tokens:  min(found.tokens, p.surplus.tokens),
	}
	p.surplus, p.queues, p.sent = found, q, 0
	for _, e := range l.entries {
		if e.state != arrived {
			p.sent++
		}
	}
	l.evict()
}

// Gauges returns a report with only the queues, the counts of requests and tokens, and the pool.
func (l *Ledger) Gauges(now time.Duration) *batonv1.LoadReport {
	l.settle(now)
	report := &batonv1.LoadReport{Queues: &batonv1.Queues{}, Offline: &batonv1.OfflineLoad{}}
	for _, e := range l.entries {
		l.count(report, e)
	}
	others := l.polled.others
	report.RunningRequests += uint32(others.running)
	report.RunningTokens += uint64(others.tokens)
	report.Queues.Waiting += uint32(others.queued)
	l.sortQueues(report)

	// What is sent to a full engine waits there for pages.
	size, wanted := int(l.capacity.GetKvTokens()), l.cache.used()+others.tokens
	used := min(wanted, size)
	evictable := min(l.cache.evictable, size-used)
	report.PendingPreallocTokens = uint64(wanted - used)
	report.Pools = []*batonv1.PoolUsage{{UsedTokens: uint64(used), EvictableTokens: uint64(evictable), FreeTokens: uint64(size - used - evictable)}}
	return report
}

func (l *Ledger) count(report *batonv1.LoadReport, e *Entry) {
	var pending, queuedTokens uint64
	if e.state <= computing && e.attempt.Role != Decode {
		pending = uint64(e.attempt.Tokens - e.cached)
	}
	runs := e.state == running || e.state == computing && e == l.prompts.queue[0]
	switch {
	case runs:
		report.RunningRequests++
		report.RunningTokens += uint64(e.length())
	case e.state == arrived:
		// The tokens of all others are counted in the pool.
		report.Queues.Bootstrap++
		queuedTokens = uint64(e.attempt.Tokens)
	case e.state == computing:
		report.Queues.Waiting++
	case e.state == importing:
		report.Queues.Transfer++
	default:
		report.Queues.Inflight++
	}
	report.PendingPrefillTokens += pending
	report.QueuedTokens += queuedTokens
	if !e.attempt.Offline {
		return
	}
	part := report.Offline
	part.PendingPrefillTokens += pending
	part.QueuedTokens += queuedTokens
	if runs {
		part.RunningRequests++
		part.RunningTokens += uint64(e.length())
	} else {
		part.QueuedRequests++
	}
}

// sortQueues moves requests to the queues that only the engine can see them in.
func (l *Ledger) sortQueues(report *batonv1.LoadReport) {
	move := func(from, to *uint32, most uint32) {
		count := min(*from, most)
		*from -= count
		*to += count
	}
	q, told := report.Queues, l.polled.queues
	move(&q.Transfer, &q.Prealloc, told.GetPrealloc())
	move(&q.Waiting, &q.Bootstrap, told.GetBootstrap())
	move(&q.Waiting, &q.Inflight, told.GetInflight())
	move(&report.RunningRequests, &q.Retracted, told.GetRetracted())
}
