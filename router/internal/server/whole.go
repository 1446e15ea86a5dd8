package server

import (
	"context"
	"sync"
	"time"

	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/budget"
	"github.com/baton-serving/baton/router/internal/output"
	"github.com/baton-serving/baton/router/internal/reply"
)

// emptyChoiceBytes is about the size of an output.Delta.
const emptyChoiceBytes = 256

// whole gathers the choices of a reply that is not streamed. They are spelt only as they are sent.
type whole struct {
	*ledger
	settled func() bool
	// reply is made with the first delta, so that a request in the queue holds none of it.
	reply func() reply.Whole
}

func (e *exchange) newWhole() *whole {
	gathered := &whole{ledger: e.newLedger(), settled: sync.OnceValue(e.settle)}
	gathered.reply = sync.OnceValue(func() reply.Whole { return e.api.NewWhole(e.call.Request, e.header()) })
	return gathered
}

func (w *whole) end(err error) error {
	e := w.exchange
	defer w.hold.Resize(0)
	if err != nil {
		return err
	}
	if !w.settled() || w.overflowed || !w.hold.Keep() {
		return context.Cause(e.r.Context())
	}
	// From here on one hold stands for all that the client keeps by not reading. No worker
	// bounds such replies, so they get only a request's allowance.
	if w.hold.Resize(w.size + e.call.IdleSize() + smallReply - smallRequest) {
		e.hold.Resize(0)
	}
	sendJSON(e.w, w.hold, func(to *reply.Writer) { w.reply().Write(to, e.ending()) })
	return nil
}

func (w *whole) Take(delta *output.Delta) (full bool) {
	if !w.settled() {
		return false
	}
	w.reply().Add(delta)
	return w.add(delta)
}

// ledger accounts for the choices that a reply must keep until they end. When the router is
// short of memory they wait, with no worker, for other replies to leave, or give way to online
// work and to owners that hold less.
type ledger struct {
	exchange *exchange
	hold     *budget.Hold

	mu sync.Mutex
	// sizes has each choice's part of size. The ledger is full while size > granted.
	sizes         map[int]int64
	size, granted int64
	overflowed    bool
}

func (e *exchange) newLedger() *ledger {
	return &ledger{exchange: e, hold: e.openReplyHold(), sizes: map[int]int64{}, granted: smallReply}
}

// openReplyHold returns an empty hold, whose loss ends the request.
func (e *exchange) openReplyHold() *budget.Hold {
	hold := e.budgets.replies.Open(budget.Claim{Owner: ownerOf(e.r), Offline: e.call.Request.Offline})
	hold.Offer(time.Time{}, func() { e.cancel(outOfMemory("this reply, which gave way to a more deserving one")) })
	return hold
}

// add fails the request once its reply has grown too large.
func (l *ledger) add(delta *output.Delta) (full bool) {
	e := l.exchange
	size := withSlack(int64(delta.Size()) + scoreBytes(delta, e.call.Request))
	if delta.Index == 0 && delta.Prompt != nil {
		size += int64(e.call.Choices()) * emptyChoiceBytes
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sizes[delta.Index] += size
	if l.size += size; l.size > e.budgets.mostReply {
		l.overflowed = true
		e.cancel(e.replyTooLarge(e.call.Request))
		return true
	}
	return !l.fits()
}

// drop says that a choice is no longer kept.
func (l *ledger) drop(index int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.size, l.sizes[index] = l.size-l.sizes[index], 0
	if needed := max(l.size, smallReply); needed < l.granted && l.hold.Resize(needed) {
		l.granted = needed
	}
}

// fits asks the pool for a piece at a time, and not for each token.
func (l *ledger) fits() bool {
	if l.size > l.granted && l.hold.Resize(l.size+reply.Piece) {
		l.granted = l.size + reply.Piece
	}
	return l.size <= l.granted
}

func (l *ledger) AwaitRoom(ctx context.Context) error {
	return budget.Await(ctx, func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.fits()
	})
}

// scoreBytes is the size of the prompt's logprobs that a delta brings. They count for the
// first of the choices that share them.
func scoreBytes(delta *output.Delta, req *api.Request) int64 {
	if delta.Prompt == nil || delta.Index%req.N != 0 {
		return 0
	}
	return int64(delta.Prompt.Logprobs.Size())
}

// withSlack adds the spare room of slices that grow.
func withSlack(size int64) int64 { return size + size/4 }

func (e *exchange) replyTooLarge(req *api.Request) error {
	fields, advice := "n, max_tokens and logprobs", "lower them, send fewer prompts, or set stream"
	switch req.Format {
	case api.Chat:
		fields, advice = "n, max_tokens and top_logprobs", "lower them, or set stream"
	case api.Messages:
		fields, advice = "max_tokens", "lower it, or set stream"
	case api.Responses:
		fields, advice = "max_output_tokens", "lower it"
	case api.Generate:
		fields, advice = "n, max_new_tokens and top_logprobs_num", "lower them, or send fewer prompts"
	case api.Completion:
		if req.PromptLogprobs {
			fields = "n, max_tokens, echo and logprobs"
		}
	}
	err := api.Invalid("", "with these values of %s, the reply takes more than the %d bytes that the router keeps for one (a quarter of --max-memory-bytes): %s",
		fields, e.budgets.mostReply, advice)
	err.Code = "reply_too_large"
	return err
}
