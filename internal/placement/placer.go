package placement

import (
	"fmt"
	"math"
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

	// Each worker is in byID and in the list of its role.
	prefills, decodes []*worker
	byID              map[string]*worker
	stats             fleetStats
	demand            demand
	pause             pause

	// requests has every request that is held or placed, until it is finished or refused.
	requests map[string]*request
	// Every such request belongs to a team in one of these lanes.
	online, offline lane
	// lastOnline is when any router's online work was last seen.
	lastOnline float64
	// unplanned says that an online request has come since the last pass.
	unplanned bool
	// arrived lists the requests submitted since the last call of Decide, in any state.
	arrived  []*request
	obstacle stage.Cause
	// submitted and placed count requests.
	submitted, placed uint64
	// refusingSince is the time of the first refusal since the last placement, or 0.
	refusingSince float64
	// decisions are those of the current call of Decide.
	decisions []Decision
	// decided are the requests that have a decision, and are still among their team's held ones.
	decided []*request
	pass    pass

	onlinePasses, offlinePasses pacer
}

// New returns a Placer with no workers.
func New(cfg Config) (*Placer, error) {
	if cfg.Policy != "" && !slices.Contains(Policies(), cfg.Policy) {
		return nil, fmt.Errorf("unknown policy %q: choose from %s", cfg.Policy, strings.Join(Policies(), ", "))
	}
	return &Placer{
		cfg:        cfg,
		baseline:   newBaseline(cfg.Policy),
		stats:      newFleetStats(cfg.SLO),
		lastOnline: math.Inf(-1),
		byID:       map[string]*worker{},
		requests:   map[string]*request{},
	}, nil
}

// Inherit starts a new Placer from what another has learnt of the fleet as a whole, and from
// its pause. Both must have the same origin of time.
func (p *Placer) Inherit(from *Placer) {
	p.stats = from.stats
	p.stats.slo = p.cfg.SLO
	p.lastOnline = from.lastOnline
	p.demand = from.demand
	p.pause = from.pause
}

// AddWorker introduces a worker, which gets no work until it reports that it is ready.
func (p *Placer) AddWorker(now time.Duration, w Worker) {
	p.RemoveWorker(now, w.ID)
	added := newWorker(w, &p.stats)
	p.byID[w.ID] = added
	if w.Role == stage.Prefill {
		p.prefills = append(p.prefills, added)
		p.demand.split = true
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
	p.prefills = without(p.prefills, gone)
	p.decodes = without(p.decodes, gone)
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
		w.learnStep(now.Seconds(), step)
		if !p.pause.on {
			p.demand.addStep(now.Seconds(), w, step)
		}
	}
	w.update(now.Seconds(), report)
	if w.sequences() > 0 {
		p.lastOnline = now.Seconds()
	}
}

// Submit queues a request.
func (p *Placer) Submit(now time.Duration, req Request) {
	p.Finished(now, req.ID, 0, false)
	p.submitted++
	r := p.newRequest(now.Seconds(), req)
	p.requests[r.ID] = r
	r.team.hold(r)
	p.arrived = append(p.arrived, r)
	if !r.Offline {
		p.unplanned = true
		p.lastOnline = now.Seconds()
	}
}

// FirstToken records that a request's first token came.
func (p *Placer) FirstToken(now time.Duration, id string) {
	r := p.requests[id]
	if r == nil || r.state != dispatched {
		return
	}
	r.state = streaming
	r.firstToken = now.Seconds()
	r.joinedStep = r.decode.decodeSteps
	r.prefiller.backlog.remove(r)
	r.learnOverhead()
}

// Observe records a finished stage of a request.
func (p *Placer) Observe(_ time.Duration, id string, span stage.Span) {
	r := p.requests[id]
	// The time to these requests' first tokens says nothing about the handshake.
	if r == nil || !r.placed() || r.Offline || p.pause.touches(r.dispatchedAt) {
		return
	}
	switch span.Stage {
	case stage.PrefillWaiting:
		r.engineSeconds += span.Duration.Seconds()
	case stage.PrefillForward:
		r.engineSeconds += span.Duration.Seconds()
		r.engineTimed = true
		r.learnOverhead()
	}
}

// Transferred records a request's KV transfer.
func (p *Placer) Transferred(now time.Duration, id string, transfer *batonv1.Transfer) {
	r := p.requests[id]
	if r == nil || !r.placed() || r.prefiller == r.decode {
		return
	}
	// A link from a worker that has left would never be deleted.
	if p.byID[r.prefiller.ID] == r.prefiller {
		r.decode.learnLink(now.Seconds(), r.prefiller, transfer)
	}
}

// PrefillEnded records that a request has left its prefill worker.
func (p *Placer) PrefillEnded(_ time.Duration, id string) {
	if r := p.requests[id]; r != nil && r.onPrefillWorker {
		r.prefiller.release(r)
		r.onPrefillWorker = false
		r.prefiller.endTrial(r)
	}
}

// Cleared ends the trial of a request that was submitted with Alone.
func (p *Placer) Cleared(_ time.Duration, id string) {
	if r := p.requests[id]; r != nil && r.placed() {
		r.prefiller.endTrial(r)
		r.decode.endTrial(r)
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
	r.team.lastActive = now.Seconds()
	if !r.placed() {
		r.state = dropped
		r.team.cancel(r)
		return
	}
	r.decode.release(r)
	r.team.finish(r, generated)
	if slices.ContainsFunc(p.online.teams, func(t *team) bool { return t.plan.decodesFull }) {
		p.pass.notBefore = 0 // the room that it leaves is used at once
	}
	if complete && !r.Resumed && !r.Unsplit {
		r.team.learnAnswer(generated)
		if !r.Offline {
			p.stats.answers.add(generated)
		}
	}
}

// Decide returns the decisions that the events so far allow.
func (p *Placer) Decide(now time.Duration) []Decision {
	p.now = now.Seconds()
	p.decisions = nil
	p.placeLastResorts()
	switch {
	case p.Held() == 0:
		// There is nothing to decide.
	case p.pause.on || !anyReady(p.decodes):
		p.obstacle = stage.Worker
	default:
		p.placeOnline()
		p.placeOffline()
	}
	p.boundQueue()
	for _, r := range p.arrived {
		r.waited = true
	}
	clear(p.arrived)
	p.arrived = p.arrived[:0]
	return p.decisions
}

func (p *Placer) placeOnline() {
	switch {
	case p.online.held() == 0:
	case p.baseline != nil:
		p.placeByRule()
	default:
		p.placeByLatency()
	}
}

// Held counts the requests that wait for a decision.
func (p *Placer) Held() int { return p.online.held() + p.offline.held() }

// Obstacle is what the most urgent held request was last found waiting for.
func (p *Placer) Obstacle() stage.Cause { return p.obstacle }

// dispatch sends a held request on its way.
func (p *Placer) dispatch(r *request, to route) {
	// The predictions must not count r as load yet.
	ttft := to.timeToFirstToken(p.now, r)
	p.decisions = append(p.decisions, p.describe(r, to, ttft))
	p.decided = append(p.decided, r)

	r.state = dispatched
	r.prefiller = to.prefiller
	r.decode = to.decode
	r.onPrefillWorker = !to.local()
	r.cached = to.cached
	r.dispatchedAt = p.now
	r.firstToken = p.now + ttft
	r.expected = r.team.expectedTokens(r, &p.stats)
	if r.awaitsHandoff() {
		r.handoff = to.decode.handoffSizeOf(r, to.prefiller, to.cached)
	}
	r.team.start(r)

	if !r.Offline {
		p.placed++
		p.refusingSince = 0
		p.stats.addPrompt(r)
		to.prefiller.backlog.add(p.now, r, to.prefiller)
		to.prefiller.plan.dispatched++
	}
	if r.onPrefillWorker {
		to.prefiller.accept(r, p.placed)
	}
	to.decode.accept(r, p.placed)
	if r.Alone {
		to.prefiller.onTrial = r
		to.decode.onTrial = r
	}
}

// describe is a placement as the caller sees it. It passes on no prediction that is a guess,
// as one for offline work would be.
func (p *Placer) describe(r *request, to route, ttft float64) Decision {
	decision := Decision{ID: r.ID, Route: Route{Decode: to.decode.ID}, Reason: to.reason, LastResort: to.decode.draining, Yields: r.yields}
	if !to.local() {
		decision.Route.Prefill = to.prefiller.ID
	}
	if p.stats.prefill.measured() && !r.Offline {
		decision.PredictedTTFT = duration(ttft)
	}
	if p.stats.decode.measured() && !r.Offline {
		decision.PredictedTPOT = duration(to.decode.stepTimeWith(r))
	}
	if r.waited {
		decision.WaitedFor = p.obstacle
	}
	return decision
}

func (p *Placer) dropDecided() {
	for len(p.decided) > 0 {
		t := p.decided[0].team
		t.dropDecided()
		p.decided = slices.DeleteFunc(p.decided, func(r *request) bool { return r.team == t })
	}
}

func duration(seconds float64) time.Duration {
	const maxSeconds = 1e9 // well within a Duration
	return time.Duration(min(seconds, maxSeconds) * float64(time.Second))
}

func without[T comparable](list []T, item T) []T {
	if at := slices.Index(list, item); at >= 0 {
		return slices.Delete(list, at, at+1)
	}
	return list
}
