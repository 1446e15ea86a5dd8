package failover_test

import (
	"fmt"
	"io"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/baton-serving/baton/internal/cluster/pagehash"
	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/internal/placement"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/failover"
)

// request and attempt do in virtual time what package relay does, and decide nothing.
type request struct {
	*world
	seed      uint64
	want, got []int32
	// maxLength is what workers are told. Where want is shorter, a stop string ends the answer.
	maxLength int
	arrived   time.Duration
	sequence  *failover.Sequence
	current   *attempt
	endings   int
}

type attempt struct {
	*request
	id              string
	tokens          []int32
	prefill, decode *worker
	core            *failover.Attempt
	// streams holds the router's end of each stream that is open.
	streams map[stage.Role]*end
	closing bool
	// heardDecode says that the decode worker has sent a token. told lists the faults that
	// streams have ended with, but for those of a prefill worker after that.
	heardDecode bool
	told        []failover.Fault
}

func (w *world) time() time.Time { return time.Time{}.Add(w.Now()) }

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
	if r.maxLength = len(r.want); w.IntN(4) == 0 {
		r.maxLength += 4
	}
	r.sequence = failover.New(len(r.got), time.Minute)
	w.requests = append(w.requests, r)
	r.try(failover.Plan{}, false)
	if w.IntN(6) == 0 {
		w.After(w.upTo(60*time.Millisecond), func() {
			if r.endings == 0 {
				r.letGo()
				r.end("cancelled")
			}
		})
	}
}

func (r *request) try(plan failover.Plan, resumed bool) {
	if r.endings > 0 {
		return
	}
	r.tally["attempts"]++
	a := &attempt{request: r, id: fmt.Sprint(r.tally["attempts"]), tokens: slices.Clone(r.got), streams: map[stage.Role]*end{}}
	r.current, r.held[a.id] = a, a
	r.placer.Submit(r.Now(), placement.Request{
		ID: a.id, Arrived: r.arrived, Tokens: len(r.got), MaxNewTokens: r.maxLength - len(r.got),
		PageHashes: pagehash.Extend(nil, "", r.got, pageSize), Resumed: resumed, Avoid: plan.Avoid, Alone: plan.Alone,
	})
	r.decide()
}

func (w *world) decide() {
	for _, decision := range w.placer.Decide(w.Now()) {
		a := w.held[decision.ID]
		delete(w.held, a.id)
		a.core = a.sequence.Begin(decision.Route, w.time())
		for _, k := range w.workers {
			switch k.id {
			case decision.Route.Prefill:
				a.prefill = k
				w.tally["split"]++
				a.open(k)
			case decision.Route.Decode:
				a.decode = k
				a.open(k)
			}
		}
	}
	if len(w.held) > 0 && !w.ticking {
		w.ticking = true
		w.After(placement.TickInterval, func() { w.ticking = false; w.decide() })
	}
}

// open starts a stream. A call to a dead worker fails at once, or hangs until its session does.
func (a *attempt) open(k *worker) {
	a.streams[k.role] = k.session.peer
	if k.dead && a.IntN(2) == 0 {
		a.After(0, func() {
			a.tally["never opened"]++
			a.streamEnded(failover.StreamEnd{Role: k.role, Err: status.Error(codes.Unavailable, "refused"), NeverOpened: true})
		})
		return
	}
	k.session.peer.send(func() {
		if !k.dead {
			k.accept(a)
		}
	})
}

func (a *attempt) take(from stage.Role, event *batonv1.AttemptEvent) {
	if a.streams[from] == nil {
		return
	}
	first := a.core.Taken() == 0 && a.core.Adds(event)
	up, err := a.core.Take(from, event, a.time())
	if err != nil {
		a.violations = append(a.violations, err)
	}
	tokens := event.GetTokens()
	a.heardDecode = a.heardDecode || from == stage.Decode && len(tokens) > 0 && a.core.State() == failover.Running
	a.got = append(a.got, tokens[len(tokens)-up.Tokens:]...)
	if first {
		a.placer.FirstToken(a.Now(), a.id)
	}
	if up.Cleared {
		a.placer.Cleared(a.Now(), a.id)
	}
	switch {
	case up.Tokens == 0 || len(a.got) < len(a.want):
	case len(a.want) < a.maxLength:
		a.tally["cut"]++
		a.core.Finish(failover.Cut)
	default:
		a.core.Finish(failover.Complete)
	}
	a.closeInTime()
}

func (a *attempt) streamEnded(end failover.StreamEnd) {
	if a.streams[end.Role] == nil {
		return
	}
	delete(a.streams, end.Role)
	end.At = a.time()
	if end.Fault() == failover.Lost && end.NeverOpened {
		a.placer.RemoveWorker(a.Now(), map[stage.Role]*worker{stage.Prefill: a.prefill, stage.Decode: a.decode}[end.Role].id)
	}
	if end.Role == stage.Prefill {
		a.placer.PrefillEnded(a.Now(), a.id)
	}
	a.note(end)
	a.core.StreamEnded(end)
	a.closeInTime()
}

// note keeps the test's own account of an end, which the core's is checked against.
func (a *attempt) note(end failover.StreamEnd) {
	switch {
	case end.Err == io.EOF || len(a.got) == len(a.want): //nolint:errorlint // workers send it bare
	case end.Role == stage.Prefill && a.heardDecode:
		a.tally["prefill no longer needed"]++
	case end.NeverOpened:
		a.told = append(a.told, failover.Declined)
	default:
		a.told = append(a.told, end.Fault())
	}
}

func (a *attempt) closeInTime() {
	switch state := a.core.State(); {
	case len(a.streams) == 0 || state != failover.Running && state.Grace() == 0:
		a.conclude()
	case state != failover.Running && !a.closing:
		a.closing = true
		a.After(state.Grace(), a.conclude)
	}
}

// conclude closes the streams, and ends the request or tries again.
func (a *attempt) conclude() {
	if a.current != a {
		return
	}
	a.letGo()
	loss := a.core.Loss()
	if err := a.checkBlame(loss); err != nil {
		a.violations = append(a.violations, err)
	}
	if loss == nil {
		a.end("completed")
		return
	}
	a.tally[loss.Fault.String()]++
	plan, err := a.sequence.Retry(a.core)
	if err != nil {
		a.end("gave up")
		return
	}
	a.After(plan.Backoff, func() { a.try(plan, true) })
}

// checkBlame holds that an attempt fails only for a fault that matters, and that a transfer
// is blamed only when no stream had a better account.
func (a *attempt) checkBlame(loss *failover.Loss) error {
	if loss == nil && len(a.told) == 0 && len(a.got) == len(a.want) {
		return nil
	}
	if loss == nil || len(a.told) == 0 {
		return fmt.Errorf("attempt %s ended with the loss %+v after the faults %v", a.id, loss, a.told)
	}
	best := max(0, slices.IndexFunc(a.told, func(f failover.Fault) bool { return f != failover.Broken }))
	if best > 0 {
		a.tally["second opinion"]++
	}
	if loss.Fault != a.told[best] {
		return fmt.Errorf("attempt %s is taken as %v after the faults %v", a.id, loss.Fault, a.told)
	}
	return nil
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
		if k != nil && a.streams[k.role] == k.session.peer {
			k.session.peer.send(func() { k.release(k.find(a)) })
		}
	}
	clear(a.streams)
}

func (r *request) end(outcome string) {
	r.endings++
	r.tally[outcome]++
}
