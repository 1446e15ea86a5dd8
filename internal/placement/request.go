package placement

import "github.com/zeebo/xxh3"

// requestState only moves forward: from held to dropped, or to dispatched and then streaming.
type requestState int

const (
	held requestState = iota
	// dropped requests were refused or cancelled while they were held.
	dropped
	dispatched
	// streaming requests have their first token.
	streaming
)

// request is a Request and what is known of its progress.
type request struct {
	Request
	state requestState
	team  *team
	// number is its place in the order of submission.
	number uint64
	// tieSeed breaks ties, differently in each router.
	tieSeed uint64
	// keyedPrefill and keyedDecode are the workers that the routing key prefers, or nil.
	keyedPrefill, keyedDecode *worker
	// longHashes stand for PageHashes under LongRoPE, once a worker has asked for them.
	longHashes []uint64
	// bestCached is the longest prefix that any worker held on arrival.
	bestCached int
	// dueAt orders the queue, and from overdueAt on the request may not be passed over: dueAt <= overdueAt.
	dueAt, overdueAt float64
	// work is the time that the prefill takes at best. It and class are as of the last pass.
	work  float64
	class deadlineClass
	// wantedRoom is the room for its answer that an open-ended request waits for, as of the last pass.
	wantedRoom int
	// splittable says that a prefill worker could take it, as of the last pass.
	splittable bool
	// pausedFor is how much of its wait was in a pause. Its limits leave that out.
	pausedFor float64
	// expected is the likely length of its answer, as of its arrival and again as of its dispatch.
	expected float64
	// aside says that the last pass to see it found it waiting for a reason of its own.
	aside bool
	// yields is its team's plan.yields, which stays as it was when the request was dispatched.
	yields bool
	// waited says that the request has outlasted a call of Decide.
	waited bool

	// The fields below are set when the request is dispatched.

	// prefiller computes the prompt. It equals decode for a local prefill.
	prefiller, decode *worker
	// onPrefillWorker says that prefiller is a prefill worker, and that the handoff has not ended.
	onPrefillWorker bool
	// cached is the length of the prefix that prefiller held.
	cached       int
	dispatchedAt float64
	// handoff is the size of its handoff, if it is split between attached workers.
	handoff vector
	// pending is how much of the prompt is taken to be left while it is in a backlog, and
	// pendingSeconds the time for that: 0 <= pending <= mostPending.
	pending, mostPending int
	pendingSeconds       float64
	// generated counts the decode steps of its worker since its first token.
	generated int
	// firstToken is a time, and a prediction until the request is streaming.
	firstToken float64
	// joinedStep is decode.decodeSteps as of the first token.
	joinedStep int
	// engineSeconds is the time in prefill_waiting and prefill_forward, and engineTimed says
	// that both are in and have not been learnt from yet.
	engineSeconds float64
	engineTimed   bool
}

func (p *Placer) newRequest(now float64, req Request) *request {
	if req.Offline {
		req.SLO = SLO{}
	}
	r := &request{Request: req, number: p.submitted, tieSeed: mix(p.cfg.Seed, p.submitted), class: onTime}
	r.team = p.laneOf(r).join(now, &req)
	r.expected = r.team.expectedTokens(r, &p.stats)
	if p.baseline == nil {
		prefillers := p.prefills
		if len(prefillers) == 0 || req.Unsplit {
			prefillers = p.decodes
		}
		for _, w := range prefillers {
			r.bestCached = max(r.bestCached, w.cachedTokens(r))
		}
		r.keyedPrefill = workerForKey(req.RoutingKey, p.prefills)
		r.keyedDecode = workerForKey(req.RoutingKey, p.decodes)
	}
	if p.stats.prompts == 0 {
		// The first pass needs an average. The first prompt that counts will replace it.
		p.stats.addPrompt(r)
		p.stats.prompts = 0
	}
	r.setDeadlines(p.stats.work(r), p.stats.slo)
	if !r.Offline {
		r.excuse(p.pause.since(r.Arrived.Seconds()))
	}
	return r
}

func (p *Placer) laneOf(r *request) *lane {
	if r.Offline {
		return &p.offline
	}
	return &p.online
}

// placed reports that r has its workers.
func (r *request) placed() bool { return r.state >= dispatched }

// neededRoom is the fewest new tokens that r's decode worker must have room for.
func (r *request) neededRoom() int {
	if r.OpenEnded {
		return max(1, r.MinNewTokens)
	}
	return r.MaxNewTokens
}

func (r *request) refusable() bool { return !r.Admitted && !r.Resumed }

// pinned requests have their route narrowed by failover or by a sibling.
func (r *request) pinned() bool { return r.Resumed || r.Alone || r.Follows != Route{} }

// learnOverhead measures what a first token costs beyond the engine's own stages: the
// handshake and the network. The token and the stages may come in either order.
func (r *request) learnOverhead() {
	if r.state != streaming || !r.engineTimed {
		return
	}
	r.engineTimed = false
	outside := max(0, r.firstToken-r.dispatchedAt-r.engineSeconds)
	if r.awaitsHandoff() {
		r.learnHandoff(outside)
	} else {
		r.prefiller.overhead.add(outside)
	}
}

// awaitsHandoff reports that a placed request gets its first token only after its KV has crossed.
func (r *request) awaitsHandoff() bool { return r.decode.attached() && r.prefiller != r.decode }

// workerForKey is the worker that a routing key prefers. Rendezvous hashing makes all routers
// agree, and moves few keys when workers come and go.
func workerForKey(key string, workers []*worker) (best *worker) {
	if key == "" {
		return nil
	}
	keyHash := xxh3.HashString(key)
	for _, w := range workers {
		if w.ready && (best == nil || mix(keyHash, w.idHash) > mix(keyHash, best.idHash)) {
			best = w
		}
	}
	return best
}

// random is a number in [0, 1) that is fixed for a request and a worker.
func (r *request) random(w *worker) float64 {
	const bits = 53 // all that a float64 holds
	return float64(mix(r.tieSeed, w.idHash)>>(64-bits)) / (1 << bits)
}

// mix combines two values with the finalizer of MurmurHash3.
func mix(a, b uint64) uint64 {
	x := a*0x9e3779b97f4a7c15 ^ b
	x = (x ^ x>>33) * 0xff51afd7ed558ccd
	x = (x ^ x>>33) * 0xc4ceb9fe1a85ec53
	return x ^ x>>33
}
