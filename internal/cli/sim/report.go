package sim

import (
	"time"

	"github.com/baton-serving/baton/internal/engine/loadreport"
	"github.com/baton-serving/baton/internal/engine/scheduler"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// reportInterval is both the shortest gap between a worker's reports, as on a real one,
// and the time that each takes to arrive, which is far longer than on a real network.
const reportInterval = 10 * time.Millisecond

// reporter sends a worker's load reports. One is in flight at a time.
type reporter struct {
	w     *worker
	cache loadreport.CacheFeed
	// steps and seen, by router, collect what the next report will say.
	steps []loadreport.Step
	seen  [][]string

	dirty, inFlight bool
	report          *batonv1.LoadReport
	seenInFlight    [][]string
	pools           []scheduler.PoolUsage
	deliver         func()
}

func (r *reporter) start(w *worker) {
	routers := len(w.sim.routers)
	*r = reporter{
		w:            w,
		cache:        loadreport.CacheFeed{Feed: w.scheduler.Subscribe()},
		seen:         make([][]string, routers),
		seenInFlight: make([][]string, routers),
		deliver:      r.arrive,
	}
	r.fill()
	r.arrive()
}

func (r *reporter) acknowledge(req *request) {
	r.seen[req.router.index] = append(r.seen[req.router.index], req.id)
	r.touch()
}

func (r *reporter) addStep(size scheduler.Size, took time.Duration) {
	r.steps = append(r.steps, loadreport.Step{Size: size, Duration: took})
}

// touch notes that the worker's state has changed.
func (r *reporter) touch() {
	r.dirty = r.inFlight
	if !r.inFlight {
		r.fill()
		r.inFlight = true
		r.w.sim.After(reportInterval, r.deliver)
	}
}

func (r *reporter) arrive() {
	s := r.w.sim
	for i, rt := range s.routers {
		r.report.SeenAttempts = r.seenInFlight[i]
		rt.placer.Report(s.Now(), r.w.id, r.report)
		r.seenInFlight[i] = r.seenInFlight[i][:0]
		rt.decide()
	}
	r.inFlight = false
	if r.dirty {
		r.touch()
	}
}

// fill reuses one message, since there is one for nearly every step.
func (r *reporter) fill() {
	r.pools = r.w.scheduler.AppendPools(r.pools[:0])
	r.report = loadreport.Build(r.report, loadreport.Contents{
		State:           batonv1.WorkerState_WORKER_STATE_READY,
		Load:            r.w.scheduler.Load(),
		Pools:           r.pools,
		Bootstrap:       r.w.bootstrap.requests,
		BootstrapTokens: r.w.bootstrap.tokens,
		OfflineRequests: r.w.offlineBootstrap.requests,
		OfflineTokens:   r.w.offlineBootstrap.tokens,
		Steps:           r.steps,
		Cache:           r.cache.Next(),
	})
	r.steps = r.steps[:0]
	r.seen, r.seenInFlight = r.seenInFlight, r.seen
}
