package placement

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/baton-serving/baton/internal/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// Placer holds requests and places them on workers. It is not safe for concurrent use.
type Placer struct {
	cfg      Config
	workers  []*worker
	byID     map[string]*worker
	requests map[string]*request
	// held is in the order of dispatch.
	held    []*request
	arrived []*request
}

type worker struct {
	Worker
	ready    bool
	inFlight int
	onTrial  *request
}

type request struct {
	Request
	// prefill is nil for a local prefill, and again once the prefill has ended.
	prefill, decode *worker
}

// New returns a Placer with no workers.
func New(cfg Config) (*Placer, error) {
	if cfg.Policy != "" && cfg.Policy != "least-load" {
		return nil, fmt.Errorf("unknown policy %q: choose least-load", cfg.Policy)
	}
	return &Placer{cfg: cfg, byID: map[string]*worker{}, requests: map[string]*request{}}, nil
}

// AddWorker introduces a worker, which gets no work until it reports that it is ready.
func (p *Placer) AddWorker(now time.Duration, w Worker) {
	p.RemoveWorker(now, w.ID)
	added := &worker{Worker: w}
	p.workers = append(p.workers, added)
	p.byID[w.ID] = added
}

// RemoveWorker forgets a worker. Each request on it still ends with Finished.
func (p *Placer) RemoveWorker(_ time.Duration, id string) {
	p.workers = slices.DeleteFunc(p.workers, func(w *worker) bool { return w.ID == id })
	delete(p.byID, id)
}

// Report takes in a worker's load report.
func (p *Placer) Report(_ time.Duration, id string, report *batonv1.LoadReport) {
	if w := p.byID[id]; w != nil {
		w.ready = report.GetState() == batonv1.WorkerState_WORKER_STATE_READY
	}
}

// Submit queues a request.
func (p *Placer) Submit(_ time.Duration, req Request) {
	r := &request{Request: req}
	p.requests[r.ID] = r
	at, _ := slices.BinarySearchFunc(p.held, r, func(held, r *request) int {
		return cmp.Or(dispatchOrder(held, r), -1)
	})
	p.held = slices.Insert(p.held, at, r)
	p.arrived = append(p.arrived, r)
}

func dispatchOrder(a, b *request) int {
	if a.Resumed != b.Resumed {
		if a.Resumed {
			return -1
		}
		return 1
	}
	return cmp.Or(cmp.Compare(a.Priority, b.Priority), cmp.Compare(a.Arrived, b.Arrived))
}

// FirstToken records that a request's first token came, and how much its prefill skipped.
func (p *Placer) FirstToken(_ time.Duration, _ string, _ int) {}

// Observe records a finished stage of a request.
func (p *Placer) Observe(_ time.Duration, _ string, _ stage.Span) {}

// Transferred records a request's KV transfer.
func (p *Placer) Transferred(_ time.Duration, _ string, _ *batonv1.Transfer) {}

// PrefillEnded records that a request has left its prefill worker.
func (p *Placer) PrefillEnded(_ time.Duration, id string) {
	if r := p.requests[id]; r != nil && r.prefill != nil {
		r.prefill.inFlight--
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
	if r.decode != nil {
		r.decode.inFlight--
	} else {
		p.held = slices.DeleteFunc(p.held, func(held *request) bool { return held == r })
	}
}

// Decide returns the decisions that the events so far allow.
func (p *Placer) Decide(now time.Duration) []Decision {
	var decisions []Decision
	if slices.ContainsFunc(p.workers, (*worker).hasRoom) {
		p.held = slices.DeleteFunc(p.held, func(r *request) bool {
			decision, ok := p.place(r)
			if ok {
				decisions = append(decisions, decision)
			}
			return ok
		})
	}
	for _, r := range slices.Backward(p.arrived) {
		waiting := p.requests[r.ID] == r && r.decode == nil
		if waiting && len(p.held) > p.cfg.MaxQueued && !r.Admitted && !r.Resumed {
			p.Finished(now, r.ID, 0, false)
			decisions = append(decisions, Decision{ID: r.ID, Refused: true, RetryAfter: time.Second, Reason: QueueFull})
		}
	}
	p.arrived = nil
	return decisions
}

// Held counts the requests that wait for a decision.
func (p *Placer) Held() int { return len(p.held) }

func (w *worker) hasRoom() bool {
	return w.Role == stage.Decode && w.ready && w.onTrial == nil && w.inFlight < int(w.Capacity.GetMaxRunningRequests())
}

func (p *Placer) place(r *request) (Decision, bool) {
	decode := p.best(r, func(w *worker) bool {
		return w.hasRoom() && r.Tokens+r.MaxNewTokens <= int(w.Capacity.GetMaxSequenceTokens())
	})
	if decode == nil {
		return Decision{}, false
	}
	decision := Decision{ID: r.ID, Route: Route{Decode: decode.ID}, Reason: LeastLoad}
	prefill := p.best(r, func(w *worker) bool {
		return w.Role == stage.Prefill && w.ready && r.Tokens < int(w.Capacity.GetMaxSequenceTokens())
	})
	switch {
	case r.Alone:
		decode.onTrial, decision.Reason = r, Trial
	case r.Follows == Route{Decode: decode.ID}:
		decision.Reason = Sibling
	case prefill == nil || slices.Contains(r.Avoid, prefill.ID) && !p.cfg.AlwaysSplit:
		decision.Reason = NoPrefill
	default:
		r.prefill, decision.Route.Prefill = prefill, prefill.ID
		prefill.inFlight++
	}
	r.decode = decode
	decode.inFlight++
	return decision, true
}

// best returns the eligible worker that suits the request's preferences most, and among
// equals the least loaded.
func (p *Placer) best(r *request, eligible func(*worker) bool) *worker {
	var best *worker
	for _, w := range p.workers {
		if eligible(w) && (best == nil || cmp.Or(r.dislike(w)-r.dislike(best), w.inFlight-best.inFlight) < 0) {
			best = w
		}
	}
	return best
}

func (r *request) dislike(w *worker) int {
	switch {
	case slices.Contains(r.Avoid, w.ID):
		return 3
	case r.Arithmetic != "" && r.Arithmetic != w.Arithmetic:
		return 2
	case w.ID != cmp.Or(r.Follows.Prefill, r.Follows.Decode):
		return 1
	}
	return 0
}
