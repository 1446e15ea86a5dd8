package failover_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/cluster/pagehash"
	"github.com/baton-serving/baton/internal/engine/kvcache"
	"github.com/baton-serving/baton/internal/engine/scheduler"
	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/internal/placement"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/failover"
)

const requestsInASchedule, stormLength = 10, 400 * time.Millisecond

// world is a router and its workers in virtual time. Placement, failover decisions, the
// scheduler and the prefix cache are the production code. The streams between them are
// modelled, and are delayed, dropped and cut.
type world struct {
	network
	placer     *placement.Placer
	leakyLinks bool
	workers    []*worker
	requests   []*request
	held       map[string]*attempt
	ticking    bool
	tally      tally
}

type tally struct{ completed, cancelled, gaveUp, attempts, split, retracted int }

type request struct {
	*world
	seed      uint64
	want, got []int32
	arrived   time.Duration
	state     *failover.Sequence
	current   *attempt
	endings   int
}

type attempt struct {
	*request
	id              string
	tokens          []int32
	prefill, decode *worker
	sessions        []*end
	onTrial         bool
}

func (w *world) faulty() bool { return w.Now() < stormLength }

func (w *world) startWorker(role stage.Role) {
	k := &worker{world: w, id: fmt.Sprint(role, len(w.workers)), role: role, parked: map[*attempt]handshake{}}
	k.scheduler = scheduler.New(scheduler.Config{
		PageSize: pageSize, Groups: []kvcache.Group{{Pages: poolPages}}, StepTokens: stepTokens, MaxRunning: maxRunning, MaxQueued: maxQueued,
	})
	w.workers = append(w.workers, k)
	w.join(k)
}

// join opens a session, which carries a worker's reports and all of its attempts' streams.
func (w *world) join(k *worker) {
	routers, workers := w.connect()
	k.session = workers
	workers.broken = func() {
		for _, j := range slices.Clone(k.jobs) {
			if j.session == workers {
				k.release(j)
			}
		}
	}
	routers.broken = func() {
		w.placer.RemoveWorker(w.Now(), k.id)
		for _, r := range w.requests {
			if r.current != nil && slices.Contains(r.current.sessions, routers) {
				r.current.fail(k.role, failover.Lost)
			}
		}
		w.After(w.upTo(time.Second), func() {
			if !k.dead && !k.draining {
				w.join(k)
			}
		})
	}
	w.placer.AddWorker(w.Now(), placement.Worker{ID: k.id, Role: k.role, KVBytesPerToken: 8, Capacity: &batonv1.Capacity{
		PageSize: pageSize, KvTokens: poolPages * pageSize, MaxSequenceTokens: uint32(k.scheduler.MaxLength()),
		MaxStepTokens: stepTokens, MaxRunningRequests: maxRunning, MaxQueuedRequests: maxQueued,
	}})
	k.report("")
}

// strike kills, drains, freezes or cuts off a worker. One that will not return is replaced.
func (w *world) strike() {
	k, within := w.workers[w.IntN(len(w.workers))], []time.Duration{5 * time.Millisecond, silence}[w.IntN(2)]
	if k.dead || k.draining {
		return
	}
	switch w.IntN(3) {
	case 0:
		k.session.sever(within)
		return
	case 1:
		k.dead = true
		k.session.sever(within)
		for _, j := range k.jobs {
			if j.link != nil {
				j.link.sever(within)
				j.link.closed = true
			}
		}
	case 2:
		k.draining = true
		k.session.send(func() { w.placer.RemoveWorker(w.Now(), k.id) })
		w.After(w.upTo(50*time.Millisecond), func() {
			for _, j := range slices.Clone(k.jobs) {
				k.abort(j, failover.Declined)
			}
		})
	}
	w.After(w.upTo(time.Second), func() { w.startWorker(k.role) })
}

func (w *world) arrive() {
	r := &request{world: w, seed: w.Uint64(), arrived: w.Now()}
	// Few distinct prefixes, so that the caches are hit.
	for position, family, shared := 0, w.Int32N(2), w.IntN(20); position < shared || position == 0 || w.IntN(8) > 0 && position < 32; position++ {
		if r.got = append(r.got, family); position >= shared {
			r.got[position] = w.Int32N(1000)
		}
	}
	r.want = slices.Clone(r.got)
	for range 1 + w.IntN(36) {
		r.want = append(r.want, nextToken(r.seed, len(r.want), func(position int) uint64 { return kvOf(r.want[position], position) }))
	}
	r.state = failover.New(len(r.got))
	w.requests = append(w.requests, r)
	r.try(failover.Plan{}, false)
	if w.IntN(6) == 0 {
		w.After(w.upTo(60*time.Millisecond), func() {
			if r.endings == 0 {
				r.end(&w.tally.cancelled)
			}
		})
	}
}

func (r *request) try(plan failover.Plan, resumed bool) {
	if r.endings > 0 {
		return
	}
	r.tally.attempts++
	a := &attempt{request: r, id: fmt.Sprint(r.tally.attempts), tokens: slices.Clone(r.got), onTrial: plan.Alone}
	r.current, r.held[a.id] = a, a
	r.placer.Submit(r.Now(), placement.Request{
		ID: a.id, Arrived: r.arrived, Tokens: len(r.got), MaxNewTokens: len(r.want) - len(r.got),
		PageHashes: pagehash.Extend(nil, "", r.got, pageSize), Resumed: resumed, Avoid: plan.Avoid, Alone: plan.Alone,
	})
	r.decide()
}

func (w *world) decide() {
	for _, decision := range w.placer.Decide(w.Now()) {
		a := w.held[decision.ID]
		delete(w.held, a.id)
		a.state.Begin(decision.Route)
		for _, k := range w.workers {
			switch k.id {
			case decision.Route.Prefill:
				a.prefill = k
				w.tally.split++
			case decision.Route.Decode:
				a.decode = k
			default:
				continue
			}
			a.sessions = append(a.sessions, k.session.peer)
			k.session.peer.send(func() {
				if !k.dead {
					k.accept(a)
				}
			})
		}
	}
	if len(w.held) > 0 && !w.ticking {
		w.ticking = true
		w.After(placement.TickInterval, func() { w.ticking = false; w.decide() })
	}
}

func (a *attempt) take(from stage.Role, position int, token int32) {
	if a.current != a {
		return
	}
	skip, err := a.state.Take(from, position, 1)
	if err != nil {
		panic(err)
	}
	if skip == 1 {
		return
	}
	if a.got = append(a.got, token); len(a.got) == len(a.tokens)+1 {
		a.placer.FirstToken(a.Now(), a.id, 0)
	}
	if a.onTrial && a.state.Cleared() {
		a.onTrial = false
		a.placer.Cleared(a.Now(), a.id)
	}
	if len(a.got) == len(a.want) {
		a.end(&a.tally.completed)
	}
}

func (a *attempt) fail(role stage.Role, fault failover.Fault) {
	if a.current != a || !a.state.Needs(role) {
		return
	}
	plan, err := a.state.Fail(role, fault)
	if err != nil {
		a.end(&a.tally.gaveUp)
		return
	}
	a.letGo()
	a.After(plan.Backoff, func() { a.try(plan, true) })
}

// letGo cancels the current attempt's streams.
func (r *request) letGo() {
	a := r.current
	if r.current = nil; a == nil {
		return
	}
	delete(r.held, a.id)
	r.placer.Finished(r.Now(), a.id, len(r.got)-len(a.tokens), len(r.got) == len(r.want))
	for _, k := range []*worker{a.prefill, a.decode} {
		if k != nil && slices.Contains(a.sessions, k.session.peer) {
			k.session.peer.send(func() { k.release(k.find(a)) })
		}
	}
}

func (r *request) end(outcome *int) {
	r.endings++
	*outcome++
	r.letGo()
}

// simulate runs one schedule to its end, and checks what must hold after any.
func simulate(seed uint64, leakyLinks bool) (*world, error) {
	w := &world{network: network{Rand: rand.New(rand.NewPCG(seed, 0))}, leakyLinks: leakyLinks, held: map[string]*attempt{}}
	var err error
	if w.placer, err = placement.New(placement.Config{AlwaysSplit: seed%4 > 0, MaxQueued: requestsInASchedule, Seed: seed}); err != nil {
		return nil, err
	}
	for _, role := range []stage.Role{stage.Prefill, stage.Decode, stage.Decode, stage.Prefill}[:2+w.IntN(3)] {
		w.startWorker(role)
	}
	for range requestsInASchedule {
		w.After(w.upTo(stormLength/2), w.arrive)
	}
	for range w.IntN(5) {
		w.After(w.upTo(stormLength), w.strike)
	}
	if !w.run(10 * time.Minute) {
		return w, errors.New("the cluster never came to rest")
	}
	return w, w.check()
}

func (w *world) check() error {
	for i, r := range w.requests {
		if r.endings != 1 {
			return fmt.Errorf("request %d ended %d times", i, r.endings)
		}
		if !slices.Equal(r.got, r.want[:len(r.got)]) {
			return fmt.Errorf("request %d got %v, want %v", i, r.got, r.want)
		}
	}
	for _, k := range w.workers {
		w.tally.retracted += int(k.scheduler.Counters().RetractedSequences)
		if k.dead {
			continue
		}
		if used := k.scheduler.Usage(0).Used; used > 0 || len(k.jobs) > 0 || len(k.parked) > 0 {
			return fmt.Errorf("%s is left with %d pages, %d jobs and %d handshakes", k.id, used, len(k.jobs), len(k.parked))
		}
		if err := k.scheduler.Verify(); err != nil {
			return err
		}
	}
	if held := w.placer.Held(); held > 0 {
		return fmt.Errorf("the placer still holds %d requests", held)
	}
	return nil
}

func TestEveryRequestEndsOnceWithTheRightTokensAndEveryPageComesBack(t *testing.T) {
	schedules := uint64(3000)
	if testing.Short() {
		schedules = 100
	}
	var all tally
	for seed := range schedules {
		w, err := simulate(seed, false)
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		s := w.tally
		all = tally{all.completed + s.completed, all.cancelled + s.cancelled, all.gaveUp + s.gaveUp, all.attempts + s.attempts, all.split + s.split, all.retracted + s.retracted}
	}
	t.Logf("%+v", all)
	requests := int(schedules) * requestsInASchedule
	if all.gaveUp > requests/50 || all.attempts < requests*5/4 || all.split < requests/2 || all.cancelled == 0 {
		t.Errorf("too many requests failed, or the faults are too mild to show anything: %+v", all)
	}
}

func TestASeedFixesTheSchedule(t *testing.T) {
	for seed := range uint64(20) {
		a, _ := simulate(seed, false)
		b, _ := simulate(seed, false)
		if a.Now() != b.Now() || a.Scheduled() != b.Scheduled() || a.tally != b.tally {
			t.Fatalf("seed %d gave two schedules", seed)
		}
	}
}

func TestTheSimulationCatchesLateBytesInReusedPages(t *testing.T) {
	for seed := range uint64(3000) {
		if _, err := simulate(seed, true); err != nil {
			return
		}
	}
	t.Error("a receiver that writes pages after an abort went unnoticed")
}
