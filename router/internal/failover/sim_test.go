package failover_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/baton-serving/baton/internal/engine/kvcache"
	"github.com/baton-serving/baton/internal/engine/scheduler"
	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/internal/placement"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/failover"
)

const requestsInASchedule, stormLength = 10, 400 * time.Millisecond

// world is a router and its workers in virtual time. Placement, the whole of this package, the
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
	// violations are what went wrong on the way, and cannot be seen at the end.
	violations []error
}

// tally counts what happened, by name, to show that the schedules reach every path.
type tally map[string]int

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
		end := failover.StreamEnd{Role: k.role, Err: status.Error(codes.Unavailable, "reset")}
		if w.IntN(2) == 0 {
			end.Err, end.GivenUp = status.Error(codes.Canceled, "cancelled"), errors.New("frozen")
		}
		for _, r := range w.requests {
			if r.current != nil && r.current.streams[k.role] == routers {
				r.current.streamEnded(end)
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
				k.abort(j, codes.FailedPrecondition)
			}
		})
	}
	w.After(w.upTo(time.Second), func() { w.startWorker(k.role) })
}

// simulate runs one schedule to its end, and checks what must hold after any.
func simulate(seed uint64, leakyLinks bool) (*world, error) {
	w := &world{network: network{Rand: rand.New(rand.NewPCG(seed, 0))}, leakyLinks: leakyLinks, held: map[string]*attempt{}, tally: tally{}}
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
	if err := errors.Join(w.violations...); err != nil {
		return err
	}
	for i, r := range w.requests {
		if r.endings != 1 {
			return fmt.Errorf("request %d ended %d times", i, r.endings)
		}
		if !slices.Equal(r.got, r.want[:len(r.got)]) {
			return fmt.Errorf("request %d got %v, want %v", i, r.got, r.want)
		}
	}
	for _, k := range w.workers {
		w.tally["retracted"] += int(k.scheduler.Counters().RetractedSequences)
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
	all := tally{}
	for seed := range schedules {
		w, err := simulate(seed, false)
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		for name, count := range w.tally {
			all[name] += count
		}
	}
	t.Logf("%+v", all)
	requests := int(schedules) * requestsInASchedule
	if all["gave up"] > requests/50 || all["attempts"] < requests*5/4 || all["split"] < requests/2 {
		t.Errorf("too many requests failed, or the faults are too mild to show anything: %+v", all)
	}
	for _, path := range []string{
		"cancelled", "cut", "lost", "broken", "declined", "never opened", "second opinion", "prefill no longer needed",
	} {
		if all[path] == 0 {
			t.Errorf("no schedule reached the path %q", path)
		}
	}
}

func TestASeedFixesTheSchedule(t *testing.T) {
	for seed := range uint64(20) {
		a, _ := simulate(seed, false)
		b, _ := simulate(seed, false)
		if a.Now() != b.Now() || a.Scheduled() != b.Scheduled() || !maps.Equal(a.tally, b.tally) {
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
