package server

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"sync"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/budget"
	"github.com/baton-serving/baton/router/internal/generate"
	"github.com/baton-serving/baton/router/internal/relay"
	"github.com/baton-serving/baton/router/internal/reply"
)

// pieceOverhead is about what a piece takes besides its bytes.
const pieceOverhead = 64

// passage is the receiver of an engine's reply. It never makes the engine wait: what the client
// has yet to read is kept within the budget of replies, and the request ends if it does not fit.
// A reply that is not streamed is kept until it is whole, so that a failure gets its own status.
type passage struct {
	*exchange
	// first and hold are set with the first piece.
	first *batonv1.Reply
	hold  *budget.Hold
	// events and arrived are set if that starts a stream. The goroutine send then has the events.
	events  *reply.Passed
	arrived chan struct{}
	sending sync.WaitGroup

	mu     sync.Mutex
	pieces [][]byte
	// size counts the pieces that are not written yet, and granted is the size of the hold.
	size, granted int64
}

func (p *passage) TakePiece(piece *batonv1.Reply) {
	if p.first == nil {
		p.begin(piece)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.r.Context().Err() != nil {
		return
	}
	if err := p.resize(int64(len(piece.GetData())) + pieceOverhead); err != nil {
		p.cancel(err)
		return
	}
	p.pieces = append(p.pieces, piece.GetData())
	select {
	case p.arrived <- struct{}{}:
	default:
	}
}

func (p *passage) begin(first *batonv1.Reply) {
	p.first = &batonv1.Reply{Status: first.GetStatus(), ContentType: first.GetContentType()}
	p.hold, p.granted = p.openReplyHold(), smallReply
	if !p.settle() || !relay.IsStream(first) {
		return
	}
	p.startEvents(first.GetContentType())
	to := newSender(p.w)
	to.hold = p.hold
	p.events, p.arrived = reply.NewPassed(to, p.api), make(chan struct{}, 1)
	p.sending.Go(func() { p.send(to) })
}

// resize asks the pool for a piece at a time, and not for each event.
func (p *passage) resize(more int64) error {
	p.size += more
	switch needed := max(p.size+reply.Piece, smallReply); {
	case p.size > p.budgets.mostReply:
		return api.Errorf(http.StatusBadRequest, "reply_too_large",
			"the engine's reply takes more than the %d bytes that the router keeps for one (a quarter of --max-memory-bytes): ask for less at once", p.budgets.mostReply)
	case p.size <= p.granted && needed > p.granted/2:
	case p.hold.Resize(needed):
		p.granted = needed
	default:
		return outOfMemory("more of this reply")
	}
	return nil
}

// send writes a stream's pieces as they arrive.
func (p *passage) send(to *sender) {
	for range p.arrived {
		p.mu.Lock()
		pieces, size := p.pieces, p.size
		p.pieces = nil
		p.mu.Unlock()
		if p.events.Write(pieces) != nil || to.flush() != nil {
			p.cancel(errClientGone)
			return
		}
		p.mu.Lock()
		_ = p.resize(-size) // if the hold was taken away, the next piece finds that out
		p.mu.Unlock()
	}
}

// end finishes the reply after the call has returned err, or returns the error to write in its place.
func (p *passage) end(err error) error {
	if p.first == nil {
		return err
	}
	defer p.hold.Resize(0)
	p.exchange.hold.Resize(0) // the body is gone, and the client may yet take long to read
	if _, refused := errors.AsType[*generate.EngineRefusal](err); refused {
		err = nil
	}
	err = cmp.Or(err, context.Cause(p.r.Context())) // a piece may have been dropped
	switch {
	case p.events == nil && err != nil:
		return err
	case p.events == nil:
		return p.sendWhole()
	}
	close(p.arrived)
	p.sending.Wait()
	if err != nil {
		p.events.Fail(asAPIError(err), p.origin.ID)
	} else {
		p.events.End(p.timings())
	}
	return nil
}

func (p *passage) sendWhole() error {
	if !p.hold.Keep() {
		return context.Cause(p.r.Context())
	}
	pieces := p.pieces
	if p.first.GetStatus() == http.StatusOK {
		pieces = reply.WithTimings(pieces, p.timings())
	}
	length := 0
	for _, piece := range pieces {
		length += len(piece)
	}
	p.w.Header().Set("Content-Type", cmp.Or(p.first.GetContentType(), "application/json"))
	p.w.Header().Set("Content-Length", strconv.Itoa(length))
	p.w.WriteHeader(int(p.first.GetStatus()))
	to := newSender(p.w)
	to.hold = p.hold
	for _, piece := range pieces {
		if to.write(piece) != nil {
			return nil //nolint:nilerr // the client is gone, and there is nobody to tell
		}
	}
	return nil
}
