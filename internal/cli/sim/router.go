package sim

import (
	"strconv"
	"time"

	"github.com/baton-serving/baton/internal/attach/ledger"
	"github.com/baton-serving/baton/internal/devicemodel"
	"github.com/baton-serving/baton/internal/engine/scheduler"
	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/internal/placement"
)

// router drives a Placer as the real router does.
type router struct {
	sim     *simulation
	index   int
	placer  *placement.Placer
	held    map[string]*request
	ticking bool
}

// request is a line of the trace on its way through the fleet.
type request struct {
	id      string
	router  *router
	outcome *Outcome
	hashes  []uint64
	// maxLength is all that schedulers are told of the output's length.
	maxLength int
	yields    bool

	// prefill is nil for a local prefill.
	prefill, decode     *worker
	onPrefill, onDecode scheduler.Sequence
	// prefillEntry and decodeEntry are those in the ledgers of attached workers.
	prefillEntry, decodeEntry *ledger.Entry
	// queued, started and computed are the times of its prefill.
	queued, started, computed time.Duration
	firstToken                time.Duration
	transfer                  transfer
}

func (s *simulation) arrive(i int) {
	if next := i + 1; next < len(s.trace.Requests) {
		s.At(s.trace.Requests[next].Arrival, func() { s.arrive(next) })
	}
	line := s.trace.Requests[i]
	s.outcomes[i] = Outcome{Client: line.Client, Input: line.Input, Output: line.Output, Arrival: s.Now()}
	r := &request{
		id: strconv.Itoa(i), router: s.routers[i%len(s.routers)], outcome: &s.outcomes[i],
		maxLength: min(line.Input+s.maxTokens[line.Client], s.maxSequence),
	}
	if line.Input+line.Output > s.maxSequence {
		r.outcome.TooLong = true
		s.end(r)
		return
	}
	if len(line.Blocks) > 0 {
		r.hashes = s.trace.PageHashes(i, s.pageSize)
	}
	r.router.held[r.id] = r
	r.router.placer.Submit(s.Now(), placement.Request{
		ID: r.id, Arrived: s.Now(), Tokens: line.Input, MaxNewTokens: r.maxLength - line.Input, PageHashes: r.hashes, SLO: s.cfg.SLO,
		Tenant: line.Client.Tenant, Weight: s.cfg.Weights[line.Client.Tenant], Offline: line.Client.Offline,
	})
	r.router.decide()
}

func (rt *router) decide() {
	s := rt.sim
	for _, decision := range rt.placer.Decide(s.Now()) {
		r := rt.held[decision.ID]
		delete(rt.held, decision.ID)
		r.outcome.Held, r.outcome.Route, r.outcome.Reason = s.Now()-r.outcome.Arrival, decision.Route, decision.Reason
		if decision.Refused {
			s.end(r)
			continue
		}
		if decision.PredictedTTFT > 0 {
			r.outcome.PredictedTTFT = r.outcome.Held + decision.PredictedTTFT
		}
		r.yields = decision.Yields
		s.dispatch(r, decision.Route)
	}
	if len(rt.held) > 0 && !rt.ticking {
		rt.ticking = true
		s.After(placement.TickInterval, func() { rt.ticking = false; rt.decide() })
	}
}

func (s *simulation) dispatch(r *request, route placement.Route) {
	r.prefill, r.decode = s.workers[route.Prefill], s.workers[route.Decode]
	s.After(r.hop(), func() {
		if r.prefill != nil {
			r.prefill.kind.arrive(r)
		}
		r.decode.kind.arrive(r)
	})
}

// hop is the time of one message. Three come before a split request's first token: the
// dispatch, the handshake and the token.
func (r *request) hop() time.Duration {
	if r.prefill != nil {
		return devicemodel.Duration(r.prefill.spec.Seconds.Request / 3)
	}
	return devicemodel.Duration(r.decode.spec.Seconds.Request / 2)
}

func (s *simulation) sendFirstToken(r *request, cached int) {
	waited, computed := r.started-r.queued, r.computed-r.started
	s.After(r.hop(), func() {
		r.firstToken, r.outcome.TTFT, r.outcome.Cached = s.Now(), s.Now()-r.outcome.Arrival, cached
		placer := r.router.placer
		placer.Observe(s.Now(), r.id, stage.Span{Stage: stage.PrefillWaiting, Duration: waited})
		placer.Observe(s.Now(), r.id, stage.Span{Stage: stage.PrefillForward, Duration: computed})
		placer.FirstToken(s.Now(), r.id)
		r.router.decide()
	})
}

func (s *simulation) sendLastToken(r *request) {
	s.After(r.hop(), func() {
		r.outcome.Finished = true
		if gaps := r.outcome.Output - 1; gaps > 0 {
			r.outcome.TPOT = (s.Now() - r.firstToken) / time.Duration(gaps)
		}
		s.end(r)
		r.router.placer.Finished(s.Now(), r.id, r.outcome.Output, true)
		r.router.decide()
	})
}
