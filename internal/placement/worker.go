package placement

import (
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// worker is a Worker with its load and what has been learnt of it. The load is its last
// report, plus the placements that the report does not count yet. Without those, a burst
// would all go to the worker that last looked idle.
type worker struct {
	Worker
	idHash uint64
	// At most one of ready and draining is set.
	ready, draining bool
	// onTrial is a request that was submitted with Alone. Nothing else starts here while it is set.
	onTrial *request

	// requests are this router's.
	requests []*request
	// unseen are those of them that no report has acknowledged, and unseenTokens the sum of their Tokens.
	unseen       []*request
	unseenTokens int
	reported     gauges
	backlog      backlog
	prefixes     prefixIndex
	// decodeSteps counts the steps that gave each stream a token.
	decodeSteps int
	// lastPlaced is Placer.placed as of the last placement here, or 0.
	lastPlaced uint64

	// stats is shared by all workers of a Placer.
	stats   *fleetStats
	prefill prefillModel
	decode  decodeModel
	// overhead is the part of TTFT that is spent outside the engine.
	overhead movingMedian
	// links are a decode worker's, by prefill worker.
	links map[*worker]link

	plan workerPlan
}

// gauges count the requests of all routers.
type gauges struct {
	// queued requests are not in the batch yet.
	queued        int
	running       int
	runningTokens int
	// kvTokens are in use, or waited for.
	kvTokens int
	// inflight requests have their first token, and hold pages until their KV is across.
	inflight int
	// outOfPages says that requests are waiting for pages.
	outOfPages bool
}

func gaugesOf(report *batonv1.LoadReport) gauges {
	q := report.GetQueues()
	g := gauges{
		queued:        int(q.GetBootstrap() + q.GetWaiting() + q.GetPrealloc() + q.GetTransfer() + q.GetRetracted()),
		running:       int(report.GetRunningRequests()),
		runningTokens: int(report.GetRunningTokens()),
		kvTokens:      int(report.GetPendingPreallocTokens() + report.GetQueuedTokens()),
		inflight:      int(q.GetInflight()),
		outOfPages:    q.GetPrealloc()+q.GetRetracted() > 0,
	}
	if pools := report.GetPools(); len(pools) > 0 {
		g.kvTokens += int(pools[0].GetUsedTokens())
	}
	return g
}

func newWorker(w Worker, stats *fleetStats) *worker {
	return &worker{
		Worker:   w,
		idHash:   xxh3.HashString(w.ID),
		prefixes: prefixIndex{},
		stats:    stats,
		prefill:  newPrefillModel(workerSpeedSteps),
		decode:   newDecodeModel(),
		links:    map[*worker]link{},
	}
}

func (w *worker) update(now float64, report *batonv1.LoadReport) {
	w.ready = report.GetState() == batonv1.WorkerState_WORKER_STATE_READY
	w.draining = report.GetState() == batonv1.WorkerState_WORKER_STATE_DRAINING
	w.reported = gaugesOf(report)
	for _, id := range report.GetSeenAttempts() {
		w.dropUnseen(slices.IndexFunc(w.unseen, func(r *request) bool { return r.ID == id }))
	}
	for _, step := range report.GetSteps() {
		if step.GetDecodeSequences() > 0 {
			w.decodeSteps++
		}
	}
	w.prefixes.apply(report.GetCache())
	w.backlog.reconcile(now, report, w)
}

// dropUnseen removes the request at an index of unseen, unless the index is -1.
func (w *worker) dropUnseen(at int) {
	if at >= 0 {
		w.unseenTokens -= w.unseen[at].Tokens
		w.unseen = slices.Delete(w.unseen, at, at+1)
	}
}

func (w *worker) accept(r *request, placed uint64) {
	w.requests = append(w.requests, r)
	w.unseen = append(w.unseen, r)
	w.unseenTokens += r.Tokens
	w.lastPlaced = placed
}

func (w *worker) release(r *request) {
	w.requests = without(w.requests, r)
	w.backlog.remove(r)
	w.dropUnseen(slices.Index(w.unseen, r))
}

// sequences counts the requests of all routers that are on the worker or on their way.
func (w *worker) sequences() int { return w.reported.running + w.queued() }

func (w *worker) queued() int { return w.reported.queued + len(w.unseen) }

func (w *worker) kvTokens() int { return w.reported.kvTokens + w.unseenTokens }

func (w *worker) chunkTokens() int { return max(1, int(w.Capacity.GetMaxStepTokens())) }

func (w *worker) slots() int { return int(w.Capacity.GetMaxRunningRequests()) }

// canPrefill and canDecode are the conditions that every policy respects.
func (w *worker) canPrefill(r *request) bool {
	return w.ready && w.Features.Covers(r.Needs) && w.roomAfter(r) > 0
}

func (w *worker) canDecode(r *request) bool { return w.hasSlot() && w.couldDecode(r) }

// couldDecode is canDecode, whatever the load.
func (w *worker) couldDecode(r *request) bool {
	return w.ready && w.fits(r) && w.roomAfter(r) >= r.wantedRoom
}

// fits reports that a decode worker has the features and the length that r needs.
func (w *worker) fits(r *request) bool {
	return w.Features.Covers(r.Needs) && w.roomAfter(r) >= r.neededRoom()
}

// roomAfter is how many tokens may follow r's prompt here.
func (w *worker) roomAfter(r *request) int { return int(w.Capacity.GetMaxSequenceTokens()) - r.Tokens }

func (w *worker) hasSlot() bool { return w.ready && w.onTrial == nil && len(w.requests) < w.slots() }

// hasPagesFor reports that r would get its pages at once. An empty worker takes anything
// that can fit at all.
func (w *worker) hasPagesFor(r *request) bool {
	sequences := w.sequences()
	if sequences+w.reported.inflight == 0 {
		return true
	}
	if w.reported.outOfPages {
		return false
	}
	needed := w.kvTokens() + r.Tokens
	if w.Role == stage.Decode {
		// The average stream is half done, and its last page is partly empty.
		growth := w.stats.expectedTokens(r)/2 + float64(w.Capacity.GetPageSize())
		needed += int(float64(sequences+1) * growth)
	}
	lacking := needed - int(w.Capacity.GetKvTokens())
	// On a full worker, a cached prefix is most likely in use, and so costs no pages.
	return lacking <= 0 || lacking <= w.cachedTokens(r)
}

// tooSlowFor reports that decode steps here would be longer than r's TPOT limit.
func (w *worker) tooSlowFor(r *request) bool {
	limited := r.SLO.TPOT > 0 && r.MaxNewTokens > 1
	return limited && w.stats.decode.measured() && w.stepTimeWith(r) > r.SLO.TPOT.Seconds()
}

func anyReady(workers []*worker) bool {
	return slices.ContainsFunc(workers, func(w *worker) bool { return w.ready })
}

func countReady(workers []*worker) (count int) {
	for _, w := range workers {
		if w.ready {
			count++
		}
	}
	return count
}
