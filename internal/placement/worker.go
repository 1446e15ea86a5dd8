package placement

import (
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// worker is a Worker's load: its last report, plus the placements that the report does not
// count yet. Without those, a burst would all go to the worker that last looked idle.
type worker struct {
	Worker
	costs
	hash    uint64
	ready   bool
	onTrial *request

	// requests are this router's, and unseen those of them that no report has acknowledged.
	requests, unseen []*request
	unseenTokens     int
	reported         gauges
	backlog          backlog
	prefixes         prefixIndex
	// decodeSteps counts the steps that gave each stream a token.
	decodeSteps int
	// lastPlaced is the Placer's count of placements at the last one here.
	lastPlaced uint64

	plan outlook
}

// gauges count the requests of all routers.
type gauges struct {
	// queued requests are not in the batch yet.
	queued, running, runningTokens int
	// kvTokens are in use, or waited for.
	kvTokens int
	// inflight requests have their first token, and hold pages until their KV is across.
	inflight int
	// starved says that requests are waiting for pages.
	starved bool
}

func newWorker(w Worker, f *fleet) *worker {
	return &worker{Worker: w, costs: newCosts(f), hash: xxh3.HashString(w.ID), prefixes: prefixIndex{}}
}

func (w *worker) update(now float64, report *batonv1.LoadReport) {
	w.ready = report.GetState() == batonv1.WorkerState_WORKER_STATE_READY
	q := report.GetQueues()
	w.reported = gauges{
		queued:        int(q.GetBootstrap() + q.GetWaiting() + q.GetPrealloc() + q.GetTransfer() + q.GetRetracted()),
		running:       int(report.GetRunningRequests()),
		runningTokens: int(report.GetRunningTokens()),
		kvTokens:      int(report.GetPendingPreallocTokens() + report.GetQueuedTokens()),
		inflight:      int(q.GetInflight()),
		starved:       q.GetPrealloc()+q.GetRetracted() > 0,
	}
	if pools := report.GetPools(); len(pools) > 0 {
		w.reported.kvTokens += int(pools[0].GetUsedTokens())
	}
	for _, id := range report.GetSeenAttempts() {
		if at := slices.IndexFunc(w.unseen, func(r *request) bool { return r.ID == id }); at >= 0 {
			w.acknowledge(at)
		}
	}
	for _, step := range report.GetSteps() {
		w.decodeSteps += min(1, int(step.GetDecodeSequences()))
	}
	w.prefixes.apply(report.GetCache())
	w.backlog.reconcile(now, report, w)
}

func (w *worker) acknowledge(at int) {
	w.unseenTokens -= w.unseen[at].Tokens
	w.unseen = slices.Delete(w.unseen, at, at+1)
}

func (w *worker) accept(r *request, placed uint64) {
	w.requests, w.unseen = append(w.requests, r), append(w.unseen, r)
	w.unseenTokens += r.Tokens
	w.lastPlaced = placed
}

func (w *worker) release(r *request) {
	w.requests = without(w.requests, r)
	w.backlog.remove(r)
	if at := slices.Index(w.unseen, r); at >= 0 {
		w.acknowledge(at)
	}
}

// sequences counts the requests of all routers that are on the worker or on their way.
func (w *worker) sequences() int { return w.reported.running + w.queued() }

func (w *worker) queued() int { return w.reported.queued + len(w.unseen) }

func (w *worker) kvTokens() int { return w.reported.kvTokens + w.unseenTokens }

func (w *worker) chunkTokens() int { return max(1, int(w.Capacity.GetMaxStepTokens())) }

// canPrefill and canDecode are the conditions that every policy respects.
func (w *worker) canPrefill(r *request) bool {
	return w.ready && w.Features.Covers(r.Needs) && r.Tokens < int(w.Capacity.GetMaxSequenceTokens())
}

func (w *worker) canDecode(r *request) bool {
	return w.hasSlot() && r.couldRunOn(w)
}

func (w *worker) hasSlot() bool {
	return w.ready && w.onTrial == nil && len(w.requests) < int(w.Capacity.GetMaxRunningRequests())
}

// hasPagesFor reports that r would get its pages at once. An empty worker takes anything
// that can fit at all.
func (w *worker) hasPagesFor(r *request) bool {
	sequences, growth := w.sequences(), 0.0
	if sequences+w.reported.inflight == 0 {
		return true
	}
	if w.Role == stage.Decode {
		// The average stream is half done.
		growth = min(w.fleet.lengths.mean, float64(r.MaxNewTokens))/2 + float64(w.Capacity.GetPageSize())
	}
	lack := w.kvTokens() + r.Tokens + int(float64(sequences+1)*growth) - int(w.Capacity.GetKvTokens())
	// On a full worker, a cached prefix is most likely in use, and so costs no pages.
	return !w.reported.starved && (lack <= 0 || lack <= w.cachedTokens(r))
}
