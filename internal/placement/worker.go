package placement

import (
	"cmp"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// worker is a Worker with its load and what has been learnt of it.
type worker struct {
	Worker
	idHash uint64
	// adapters are those in its latest report. Their features are the last of Features.
	adapters []string
	// At most one of ready and draining is set.
	ready, draining bool
	// onTrial is a request that was submitted with Alone. Nothing else starts here while it is set.
	onTrial *request

	// The embedded load is the online one. Offline work yields its slots and pages, so it is kept apart.
	load
	offline load
	// backlog has the online prompts, and reorders says that short ones pass long ones there.
	backlog  backlog
	reorders bool
	prefixes prefixIndex
	// decodeSteps counts the steps that gave each stream a token.
	decodeSteps int
	// lastPrompt is when a report last showed a prompt here.
	lastPrompt float64
	// lastPlaced is Placer.placed as of the last placement here, or 0.
	lastPlaced uint64

	// stats is shared by all workers of a Placer.
	stats   *fleetStats
	prefill prefillModel
	decode  decodeModel
	// overhead is the part of TTFT that is spent outside the engine.
	overhead movingMedian
	// prefillShare is the part of its recent steps' time that went to online prompts.
	prefillShare float64
	// nextOfflineStall is the earliest time for another offline prefill that stalls its streams.
	nextOfflineStall float64
	// links are a decode worker's, by prefill worker.
	links map[*worker]link

	plan workerPlan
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
	// Release 3e08e8c knows no offline work, and computes prompts in order.
	w.reorders = report.GetOffline() != nil && !w.attached()
	w.reported, w.offline.reported = gaugesOf(report)
	if w.attached() {
		// Every request passes through an engine's prealloc queue, so a late look at that shows no shortage.
		w.reported.outOfPages = report.GetQueues().GetRetracted() > 0 || report.GetPendingPreallocTokens() > 0
		w.offline.reported.outOfPages = w.reported.outOfPages
	}
	if report.GetPendingPrefillTokens() > 0 {
		w.lastPrompt = now
	}
	w.setAdapters(report.GetAdapters())
	for _, id := range report.GetSeenAttempts() {
		w.acknowledge(id)
		w.offline.acknowledge(id)
	}
	steps := 0
	for _, step := range report.GetSteps() {
		if tokens, _ := w.tokensIn(step); tokens > 0 {
			steps++
		}
	}
	if steps > 0 {
		w.decodeSteps += steps
		w.chargeSteps(steps)
		w.offline.chargeSteps(steps)
	}
	w.prefixes.apply(report.GetCache())
	w.backlog.reconcile(now, report.GetSteps(), w)
}

func (w *worker) loadOf(r *request) *load {
	if r.Offline {
		return &w.offline
	}
	return &w.load
}

func (w *worker) accept(r *request, placed uint64) {
	w.loadOf(r).add(r)
	if !r.Offline {
		w.lastPlaced = placed
	}
}

func (w *worker) release(r *request) {
	w.loadOf(r).remove(r)
	w.backlog.remove(r)
}

func (w *worker) endTrial(r *request) {
	if w.onTrial == r {
		w.onTrial = nil
	}
}

func (w *worker) chunkTokens() int { return max(1, int(w.Capacity.GetMaxStepTokens())) }

// slots is the most sequences that can run at once.
func (w *worker) slots() int {
	batch := int(w.Capacity.GetMaxRunningRequests())
	return min(batch, cmp.Or(w.stateSlots(), batch))
}

// canPrefill and canDecode are the conditions that every policy respects.
func (w *worker) canPrefill(r *request) bool {
	return w.ready && !r.Unsplit && w.onTrial == nil && w.Features.Covers(r.Needs) && w.roomAfter(r) > 0
}

func (w *worker) canDecode(r *request) bool { return w.hasSlot(r) && w.couldDecode(r) }

// couldDecode is canDecode, whatever the load.
func (w *worker) couldDecode(r *request) bool {
	return w.ready && w.fits(r) && w.roomAfter(r) >= r.wantedRoom && (r.splittable || w.computes(r))
}

// fits reports that a decode worker has the features and the length that r needs.
func (w *worker) fits(r *request) bool {
	return w.Features.Covers(r.Needs) && w.roomAfter(r) >= r.neededRoom()
}

// roomAfter is how many tokens may follow r's prompt here.
func (w *worker) roomAfter(r *request) int { return int(w.Capacity.GetMaxSequenceTokens()) - r.Tokens }

// hasSlot goes by this router's requests alone.
func (w *worker) hasSlot(r *request) bool {
	slots := w.usableSlots(r)
	if r.Resumed {
		slots = w.slots()
	}
	return w.onTrial == nil && len(w.loadOf(r).requests)-w.reported.masking < slots
}

// hasPagesFor reports that r would get its pages at once, and any recurrent state. An empty
// worker takes anything that can fit at all.
func (w *worker) hasPagesFor(r *request) bool {
	offlineSequences, offlineTokens := w.firmOffline()
	sequences := w.sequences() + offlineSequences
	if sequences+w.reported.inflight == 0 {
		return true
	}
	if w.reported.outOfPages || w.lacksState() {
		return false
	}
	needed := w.kvTokens() + offlineTokens + r.Tokens
	if w.Role == stage.Decode {
		// The average stream is half done, and its last page is partly empty.
		growth := w.stats.expectedTokens(r)/2 + float64(w.Capacity.GetPageSize())
		needed += int(float64(sequences+1)*growth) - w.freedBeforeHandoff(r)
	}
	lacking := needed - int(w.Capacity.GetKvTokens())
	// On a full worker, a cached prefix is most likely in use, and so costs no pages.
	return lacking <= 0 || lacking <= w.cachedTokens(r)
}

// tooSlowFor reports that the online work here would make steps longer than r's TPOT limit.
func (w *worker) tooSlowFor(r *request) bool {
	return r.MaxNewTokens > 1 && w.slowerThan(w.load.batch().with(r), r.SLO.TPOT.Seconds())
}

// slowerThan reports that a step of the batch is known to take longer than a limit. Zero is no limit.
func (w *worker) slowerThan(batch decodeBatch, limit float64) bool {
	return limit > 0 && w.stats.decode.measured() && w.decodeCosts().seconds(batch) > limit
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
