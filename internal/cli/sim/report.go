package sim

import (
	"time"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// reportInterval is both the shortest gap between a worker's reports, as on a real one,
// and the time that each takes to arrive, which is far longer than on a real network.
const reportInterval = 10 * time.Millisecond

// reporter sends a worker's load reports. One is in flight at a time.
type reporter struct {
	w *worker
	// seen collects, by router, what the next report will acknowledge.
	seen [][]string

	dirty, inFlight bool
	report          *batonv1.LoadReport
	seenInFlight    [][]string
	deliver         func()
}

func (r *reporter) start(w *worker) {
	routers := len(w.sim.routers)
	*r = reporter{
		w:            w,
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

func (r *reporter) fill() {
	r.report = r.w.kind.report()
	r.seen, r.seenInFlight = r.seenInFlight, r.seen
}
