package server

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/baton-serving/baton/router/internal/generate"
	"github.com/baton-serving/baton/router/internal/output"
	"github.com/baton-serving/baton/router/internal/reply"
)

const (
	// ReadTimeout bounds the reading of a request.
	ReadTimeout = time.Minute
	// WriteTimeout is how long a client may leave writePiece bytes unread.
	WriteTimeout = time.Minute
	writePiece   = 64 << 10
	// writeGap is the least time between a stream's writes. Tokens that come faster share a
	// system call, which lets a router that has fallen behind catch up.
	writeGap = time.Millisecond
)

var errClientGone = errors.New("the client stopped reading")

// stream writes each event on the goroutine that read its token, because waking another
// costs as much as encoding does. So a slow client stops the reading of its attempts,
// whose tokens then wait on the worker, outside its batch.
type stream struct {
	encoder func() reply.Encoder
	out     *sender
	cancel  context.CancelCauseFunc

	mu      sync.Mutex
	pending []byte
	// written is when the last write began, and is zero before the first.
	written time.Time
	// delayed is set while a timer is due to write what is pending.
	delayed bool
	closed  bool
	// unfinished counts the choices down to the one whose end is kept back in last, when
	// that chunk has to carry the timings.
	unfinished int
	last       *output.Delta
}

// streamReply sends nothing before the first token, so an early failure gets its own status.
func streamReply(w http.ResponseWriter, r *http.Request, call *generate.Call, encoder func() reply.Encoder) error {
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	s := &stream{encoder: encoder, out: newSender(w), cancel: cancel}
	if call.Request.ReturnTimings && !call.Request.IncludeUsage {
		s.unfinished = call.Choices()
	}
	err := call.Run(ctx, receiver(s.emit))

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	if s.written.IsZero() {
		if err != nil {
			return err
		}
		startEvents(w)
	}
	_ = s.out.write(s.appendEnd(s.pending, call, err)) // the client is gone, and there is nobody to tell
	return nil
}

func startEvents(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("X-Accel-Buffering", "no")
}

func (s *stream) emit(delta *output.Delta) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	if delta.Finish != "" && s.unfinished > 0 {
		if s.unfinished--; s.unfinished == 0 {
			s.last = &output.Delta{Index: delta.Index, Finish: delta.Finish, StopString: delta.StopString}
			rest := *delta
			rest.Finish = ""
			delta = &rest
		}
	}
	s.pending = s.encoder().AppendChunk(s.pending, delta, nil)
	switch now := time.Now(); {
	case len(s.pending) >= writePiece || !s.delayed && now.Sub(s.written) >= writeGap:
		s.flush(now)
	case !s.delayed:
		s.delayed = true
		time.AfterFunc(writeGap, s.flushDelayed)
	}
}

func (s *stream) flushDelayed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.delayed = false
	s.flush(time.Now())
}

func (s *stream) flush(now time.Time) {
	if s.closed || len(s.pending) == 0 {
		return
	}
	if s.written.IsZero() {
		startEvents(s.out.w)
	}
	if s.out.write(s.pending) != nil || s.out.controller.Flush() != nil {
		s.closed = true
		s.cancel(errClientGone)
	}
	s.pending, s.written = s.pending[:0], now
}

func (s *stream) appendEnd(dst []byte, call *generate.Call, err error) []byte {
	switch {
	case err != nil:
		dst = reply.AppendError(dst, asAPIError(err))
	case call.Request.IncludeUsage:
		dst = s.encoder().AppendUsage(dst, call.Usage(), timingsOf(call))
	case s.last != nil:
		dst = s.encoder().AppendChunk(dst, s.last, timingsOf(call))
	}
	return append(dst, reply.Done...)
}

// sender writes under a deadline that moves on for as long as the client keeps reading.
type sender struct {
	w          http.ResponseWriter
	controller *http.ResponseController
	renewed    time.Time
}

func newSender(w http.ResponseWriter) *sender {
	return &sender{w: w, controller: http.NewResponseController(w)}
}

func (s *sender) write(data []byte) error {
	for piece := range slices.Chunk(data, writePiece) {
		// Moving a deadline costs more than a token does, so it is done once a second.
		if time.Since(s.renewed) > time.Second {
			s.renewed = time.Now()
			if err := s.controller.SetWriteDeadline(s.renewed.Add(WriteTimeout)); err != nil {
				return err
			}
		}
		if _, err := s.w.Write(piece); err != nil {
			return err
		}
	}
	return nil
}
