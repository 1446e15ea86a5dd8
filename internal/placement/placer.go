package placement

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// Placer holds requests and places them on workers. It is not safe for concurrent use.
type Placer struct {
	cfg Config
	// baseline is nil under the latency policy.
	baseline baseline
	// now is the time of the current call of Decide.
	now float64

	prefills, decodes []*worker
	byID              map[string]*worker
	fleet             fleet
	demand            demand

	requests map[string]*request
	// held is in the order of compareUrgency.
	held     []*request
	arrived  []*request
	obstacle stage.Cause
	// submitted and placed count requests.
	submitted, placed uint64
	// refusingSince is the time of the first refusal since the last placement, or 0.
	refusingSince float64
	decisions     []Decision
	pass          pass
}

// New returns a Placer with no workers.
func New(cfg Config) (*Placer, error) {
	if cfg.Policy != "" && !slices.Contains(Policies(), cfg.Policy) {
		return nil, fmt.Errorf("unknown policy %q: choose from %s", cfg.Policy, strings.Join(Policies(), ", "))
	}
	return &Placer{
		cfg: cfg, baseline: newBaseline(cfg.Policy), fleet: newFleet(),
		byID: map[string]*worker{}, requests: map[string]*request{},
	}, nil
}

// AddWorker introduces a worker, which gets no work until it reports that it is ready.
func (p *Placer) AddWorker(now time.Duration, w Worker) {
	p.RemoveWorker(now, w.ID)
	added := newWorker(w, &p.fleet)
	p.byID[w.ID] = added
	if w.Role == stage.Prefill {
		p.prefills, p.demand.split = append(p.prefills, added), true
	} else {
		p.decodes = append(p.decodes, added)
	}
}

// RemoveWorker forgets a worker. Each request on it still ends with Finished.
func (p *Placer) RemoveWorker(_ time.Duration, id string) {
	gone := p.byID[id]
	if gone == nil {
		return
	}
	delete(p.byID, id)
	p.prefills, p.decodes = without(p.prefills, gone), without(p.decodes, gone)
	for _, w := range p.decodes {
		delete(w.links, gone)
	}
}

// Report takes in a worker's load report, which it does not keep.
func (p *Placer) Report(now time.Duration, id string, report *batonv1.LoadReport) {
	w := p.byID[id]
	if w == nil {
		return
	}
	for _, step := range report.GetSteps() {
		w.learn(now.Seconds(), step)
		p.demand.served(now.Seconds(), step)
	}
	w.update(now.Seconds(), report)
}

// Submit queues a request.
func (p *Placer) Submit(now time.Duration, req Request) {
	p.Finished(now, req.ID, 0, false)
	p.submitted++
	r := p.newRequest(req)
	p.requests[r.ID] = r
	at, _ := slices.BinarySearchFunc(p.held, r, compareUrgency)
	p.held = slices.Insert(p.held, at, r)
	p.arrived = append(p.arrived, r)
}

// FirstToken records that a request's first token came, and how much its prefill skipped.
func (p *Placer) FirstToken(now time.Duration, id string, _ int) {
	if r := p.requests[id]; r != nil && r.decode != nil && !r.streaming {
		r.streaming, r.firstToken, r.joinedStep = true, now.Seconds(), r.decode.decodeSteps
		r.computer.backlog.remove(r)
		r.learnOverhead()
	}
}

// Observe records a finished stage of a request.
func (p *Placer) Observe(_ time.Duration, id string, span stage.Span) {
	r := p.requests[id]
	if r == nil || r.decode == nil || span.Stage != stage.PrefillWaiting && span.Stage != stage.PrefillForward {
		return
	}
	r.inEngine += span.Duration.Seconds()
	if span.Stage == stage.PrefillForward {
		r.timed = true
		r.learnOverhead()
	}
}

// Transferred records a request's KV transfer.
func (p *Placer) Transferred(now time.Duration, id string, transfer *batonv1.Transfer) {
	if r := p.requests[id]; r != nil && r.computer != r.decode && p.byID[r.computer.ID] == r.computer {
		r.decode.learnLink(now.Seconds(), r.computer, transfer)
	}
}

// PrefillEnded records that a request has left its prefill worker.
func (p *Placer) PrefillEnded(_ time.Duration, id string) {
	if r := p.requests[id]; r != nil && r.prefill != nil {
		r.prefill.release(r)
		r.prefill = nil
	}
}

// Cleared ends the trial of a request that was submitted with Alone.
func (p *Placer) Cleared(_ time.Duration, id string) {
	if r := p.requests[id]; r != nil && r.decode != nil && r.decode.onTrial == r {
		r.decode.onTrial = nil
	}
}

// Finished forgets a request, held or placed. Generated counts the attempt's tokens, and
// complete tells an answer that reached its end from one that failed or was cancelled.
func (p *Placer) Finished(now time.Duration, id string, generated int, complete bool) {
	r := p.requests[id]
	if r == nil {
		return
	}
	p.PrefillEnded(now, id)
	p.Cleared(now, id)
	delete(p.requests, id)
	if r.decode == nil {
		r.decided, p.held = true, without(p.held, r)
		return
	}
	r.decode.release(r)
	if p.pass.decodesFull {
		p.pass.notBefore = 0
	}
	if complete && !r.Resumed {
		p.fleet.lengths.add(generated)
	}
}

// Decide returns the decisions that the events so far allow.
func (p *Placer) Decide(now time.Duration) []Decision {
	p.now, p.decisions = now.Seconds(), nil
	switch {
	case len(p.held) == 0:
	case !anyReady(p.decodes):
		p.obstacle = stage.Worker
	case p.baseline != nil:
		p.placeByRule()
	default:
		p.placeByLatency()
	}
	p.boundQueue()
	for _, r := range p.arrived {
		r.waited = true
	}
	clear(p.arrived)
	p.arrived = p.arrived[:0]
	return p.decisions
}

// Held counts the requests that wait for a decision.
func (p *Placer) Held() int { return len(p.held) }

// Obstacle is what the most urgent held request was last found waiting for.
func (p *Placer) Obstacle() stage.Cause { return p.obstacle }

// dispatch sends a held request on its way.
func (p *Placer) dispatch(r *request, to route) {
	ttft := to.prefill.timeToFirstToken(p.now, r, to.cached)
	decision := Decision{ID: r.ID, Route: Route{Decode: to.decode.ID}, Reason: to.reason}
	if p.fleet.prefill.measured() {
		decision.PredictedTTFT = duration(ttft)
	}
	if p.fleet.decode.measured() {
		decision.PredictedTPOT = duration(to.decode.stepTime(r))
	}
	if r.waited {
		decision.WaitedFor = p.obstacle
	}
	p.placed, p.refusingSince = p.placed+1, 0
	r.decided, r.computer, r.decode, r.cached = true, to.prefill, to.decode, to.cached
	r.dispatched, r.firstToken = p.now, p.now+ttft
	if !to.local() {
		r.prefill, decision.Route.Prefill = to.prefill, to.prefill.ID
		to.prefill.accept(r, p.placed)
	}
	to.decode.accept(r, p.placed)
	to.prefill.backlog.add(p.now, r, to.prefill)
	to.prefill.plan.taken++
	if r.Alone {
		to.decode.onTrial = r
	}
	p.decisions = append(p.decisions, decision)
}

func (p *Placer) dropDecided() {
	if len(p.decisions) > 0 {
		p.held = slices.DeleteFunc(p.held, func(r *request) bool { return r.decided })
	}
}

func duration(seconds float64) time.Duration { return time.Duration(min(seconds, 1e9) * 1e9) }

func without[T comparable](list []T, item T) []T {
	if at := slices.Index(list, item); at >= 0 {
		return slices.Delete(list, at, at+1)
	}
	return list
}
