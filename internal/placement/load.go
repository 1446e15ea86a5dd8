package placement

import (
	"slices"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// load is one class of work on a worker, online or offline. It is the last report, plus the
// placements that the report does not count yet. Without those, a burst would all go to the
// worker that last looked idle.
type load struct {
	// requests are this router's.
	requests []*request
	// unseen are those of them that no report has acknowledged, and unseenTokens the sum of their Tokens.
	unseen       []*request
	unseenTokens int
	reported     gauges
}

// gauges count the requests of all routers.
type gauges struct {
	// queued requests are not in the batch yet.
	queued        int
	running       int
	runningTokens int
	// kvTokens are in use, or waited for.
	kvTokens int
	// pendingTokens are prompt tokens that are still to compute.
	pendingTokens int
	// inflight requests have their first token, and hold pages until their KV is across.
	inflight int
	// masking requests wait for a token mask, and hold no slot meanwhile.
	masking int
	// outOfPages says that requests are waiting for pages.
	outOfPages bool
}

// gaugesOf splits a report between the two classes of work.
func gaugesOf(report *batonv1.LoadReport) (online, offline gauges) {
	q, part := report.GetQueues(), report.GetOffline()
	withoutPages := int(q.GetPrealloc() + q.GetRetracted())
	offline = gauges{
		queued:        int(part.GetQueuedRequests()),
		running:       int(part.GetRunningRequests()),
		runningTokens: int(part.GetRunningTokens()),
		pendingTokens: int(part.GetPendingPrefillTokens()),
		outOfPages:    withoutPages > 0,
	}
	online = gauges{
		queued:        max(0, int(q.GetBootstrap()+q.GetWaiting()+q.GetTransfer())+withoutPages-offline.queued),
		running:       max(0, int(report.GetRunningRequests())-offline.running),
		runningTokens: max(0, int(report.GetRunningTokens())-offline.runningTokens),
		pendingTokens: max(0, int(report.GetPendingPrefillTokens())-offline.pendingTokens),
		inflight:      int(q.GetInflight()),
		masking:       int(q.GetGrammar()),
		outOfPages:    withoutPages > offline.queued || report.GetPendingPreallocTokens() > part.GetPendingPreallocTokens(),
	}

	used := 0
	if pools := report.GetPools(); len(pools) > 0 {
		used = int(pools[0].GetUsedTokens())
	}
	// Sequences that share a prefix hold fewer pages than their lengths add up to.
	offlineUsed := min(offline.runningTokens, max(0, used-online.runningTokens))
	offline.kvTokens = offlineUsed + int(part.GetPendingPreallocTokens()+part.GetQueuedTokens())
	online.kvTokens = max(0, used+int(report.GetPendingPreallocTokens()+report.GetQueuedTokens())-offline.kvTokens)
	return online, offline
}

func (l *load) add(r *request) {
	l.requests = append(l.requests, r)
	l.unseen = append(l.unseen, r)
	l.unseenTokens += r.Tokens
}

func (l *load) remove(r *request) {
	l.requests = without(l.requests, r)
	l.acknowledge(r.ID)
}

// acknowledge takes a request off unseen, if it is there.
func (l *load) acknowledge(id string) {
	if at := slices.IndexFunc(l.unseen, func(r *request) bool { return r.ID == id }); at >= 0 {
		l.unseenTokens -= l.unseen[at].Tokens
		l.unseen = slices.Delete(l.unseen, at, at+1)
	}
}

// chargeSteps charges each stream's team for the tokens of some decode steps.
func (l *load) chargeSteps(steps int) {
	for _, r := range l.requests {
		if r.state == streaming {
			r.team.advance(r, steps)
		}
	}
}

// sequences counts the requests of all routers that are on the worker or on their way.
func (l *load) sequences() int { return l.reported.running + l.queued() }

func (l *load) queued() int { return l.reported.queued + len(l.unseen) }

func (l *load) kvTokens() int { return l.reported.kvTokens + l.unseenTokens }

// batch is the decode batch once all of the load is running.
func (l *load) batch() decodeBatch {
	// Shared prefixes are stored once, but each sequence reads them.
	context := max(l.kvTokens(), l.reported.runningTokens+l.unseenTokens)
	return decodeBatch{sequences: float64(l.sequences()), context: float64(context)}
}
