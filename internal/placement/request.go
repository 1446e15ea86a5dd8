package placement

import (
	"slices"

	"github.com/zeebo/xxh3"
)

// request is a Request and what is known of its progress.
type request struct {
	Request
	number uint64
	// dice breaks ties, differently in each router.
	dice uint64
	// homePrefill and homeDecode are the workers that the routing key prefers.
	homePrefill, homeDecode *worker
	// bestCached is the longest prefix that any worker held on arrival.
	bestCached int
	// due orders the queue, and from overdue on the request may not be passed over.
	due, overdue float64
	// work is the time that the prefill takes on a fast worker, as of the last triage.
	work     float64
	standing standing
	// waited says that the request has outlasted a call of Decide.
	waited, decided bool

	// computer runs the prefill. Unless that is local it is also prefill, until the handoff ends.
	computer, prefill, decode *worker
	cached                    int
	dispatched                float64
	// firstToken is a prediction until the request is streaming.
	firstToken float64
	streaming  bool
	joinedStep int
	// inEngine is the time in prefill_waiting and prefill_forward; timed says that it is whole.
	inEngine float64
	timed    bool
}

// route is a candidate placement. The two workers are the same for a local prefill.
type route struct {
	prefill, decode *worker
	// cached is the length of the prefix that prefill holds.
	cached int
	reason Reason
}

func (to route) local() bool { return to.prefill == to.decode }

func (p *Placer) newRequest(req Request) *request {
	r := &request{Request: req, number: p.submitted, dice: mix(p.cfg.Seed, p.submitted)}
	if p.baseline == nil {
		computers := p.prefills
		if len(computers) == 0 {
			computers = p.decodes
		}
		for _, w := range computers {
			r.bestCached = max(r.bestCached, w.cachedTokens(r))
		}
		r.homePrefill, r.homeDecode = home(req.RoutingKey, p.prefills), home(req.RoutingKey, p.decodes)
	}
	p.fleet.noteRequest(r)
	r.schedule(p.fleet.work(r))
	return r
}

// home is the worker that a key prefers. Rendezvous hashing makes all routers agree, and
// moves few keys when workers come and go.
func home(key string, workers []*worker) (best *worker) {
	if key == "" {
		return nil
	}
	hash := xxh3.HashString(key)
	for _, w := range workers {
		if w.ready && (best == nil || mix(hash, w.hash) > mix(hash, best.hash)) {
			best = w
		}
	}
	return best
}

// chance is a number in [0, 1) that is fixed for a request and a worker.
func (r *request) chance(w *worker) float64 { return float64(mix(r.dice, w.hash)>>11) / (1 << 53) }

// mix combines two values with the finalizer of MurmurHash3.
func mix(a, b uint64) uint64 {
	x := a*0x9e3779b97f4a7c15 ^ b
	x = (x ^ x>>33) * 0xff51afd7ed558ccd
	x = (x ^ x>>33) * 0xc4ceb9fe1a85ec53
	return x ^ x>>33
}

func (r *request) refusable() bool { return !r.Admitted && !r.Resumed }

// pinned requests have their route narrowed by failover or by a sibling.
func (r *request) pinned() bool { return r.Resumed || r.Alone || r.Follows != Route{} }

// How much a request dislikes a worker. That counts before any policy's score.
const (
	followed = iota
	neutral
	otherArithmetic
	avoided
)

func (r *request) dislike(w *worker) int {
	switch {
	case slices.Contains(r.Avoid, w.ID):
		return avoided
	case r.Arithmetic != "" && r.Arithmetic != w.Arithmetic:
		return otherArithmetic
	case w.ID == r.Follows.Prefill, r.Follows.Prefill == "" && w.ID == r.Follows.Decode:
		return followed
	}
	return neutral
}

// suitable appends to buffer the eligible workers that r dislikes least.
func (r *request) suitable(buffer, workers []*worker, eligible func(*worker, *request) bool) []*worker {
	least, choosy := avoided, r.pinned() || len(r.Avoid) > 0 || r.Arithmetic != ""
	for _, w := range workers {
		if !eligible(w, r) {
			continue
		}
		if choosy {
			dislike := r.dislike(w)
			if dislike > least {
				continue
			} else if dislike < least {
				least, buffer = dislike, buffer[:0]
			}
		}
		buffer = append(buffer, w)
	}
	return buffer
}

// mustRunLocally says why r cannot be split, if so, given the workers that suit it.
func (p *Placer) mustRunLocally(r *request, prefills, decodes []*worker) (Reason, bool) {
	switch {
	case r.Alone:
		return Trial, true
	case r.dislike(decodes[0]) == followed:
		return Sibling, true
	case len(prefills) == 0 || r.dislike(prefills[0]) == avoided:
		// A worker that has failed this request does not count as up for it.
		return NoPrefill, true
	case !p.cfg.AlwaysSplit && r.dislike(prefills[0]) == otherArithmetic && r.dislike(decodes[0]) == neutral:
		return NoPrefill, true
	}
	return "", false
}

// learnOverhead measures what a first token costs beyond the engine's own stages: the
// handshake and the network.
func (r *request) learnOverhead() {
	if r.streaming && r.timed {
		r.timed = false
		r.computer.overhead.add(max(0, r.firstToken-r.dispatched-r.inEngine))
	}
}
