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
	// maxPending is what a stream buffers for a slow client. Beyond it the router stops
	// reading the attempt, whose tokens then wait on the worker, outside its batch.
	maxPending = 64 << 10
)

var errClientGone = errors.New("the client stopped reading")

// stream gathers the events of all choices for one goroutine to write. Whatever arrives
// during a write goes out with the next, so a busy router makes fewer system calls.
type stream struct {
	encoder reply.Encoder

	mu      sync.Mutex
	changed sync.Cond
	pending []byte
	// unfinished counts the choices down to the one whose end is kept back in last, when
	// that chunk has to carry the timings.
	unfinished int
	last       *output.Delta
	ended      bool
	broken     bool
}

// streamReply sends nothing before the first token, so an early failure gets its own status.
func streamReply(w http.ResponseWriter, r *http.Request, call *generate.Call, encoder reply.Encoder) error {
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	s := &stream{encoder: encoder}
	s.changed.L = &s.mu
	if call.Request.ReturnTimings && !call.Request.IncludeUsage {
		s.unfinished = call.Choices()
	}
	var err error
	var running sync.WaitGroup
	running.Go(func() {
		err = call.Run(ctx, s.emit)
		s.set(&s.ended)
	})

	out, started := newSender(w), false
	events, ended := s.take(nil)
	for ; !ended; events, ended = s.take(events) {
		if !started {
			started = true
			startEvents(w)
		}
		if out.write(events) != nil || out.controller.Flush() != nil {
			cancel(errClientGone)
			s.set(&s.broken)
			break
		}
	}
	running.Wait()
	switch {
	case !ended:
		return nil
	case err != nil && !started && len(events) == 0:
		return err
	case !started:
		startEvents(w)
	}
	_ = out.write(s.appendEnd(events, call, err)) // the client is gone, and there is nobody to tell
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
	for len(s.pending) >= maxPending && !s.broken {
		s.changed.Wait()
	}
	if s.broken {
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
	s.pending = s.encoder.AppendChunk(s.pending, delta, nil)
	s.changed.Broadcast()
}

func (s *stream) set(flag *bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*flag = true
	s.changed.Broadcast()
}

// take waits for events, and leaves the spent buffer in their place.
func (s *stream) take(spent []byte) (events []byte, ended bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.pending) == 0 && !s.ended {
		s.changed.Wait()
	}
	events, s.pending = s.pending, spent[:0]
	s.changed.Broadcast()
	return events, s.ended
}

func (s *stream) appendEnd(dst []byte, call *generate.Call, err error) []byte {
	switch {
	case err != nil:
		dst = reply.AppendError(dst, asAPIError(err))
	case call.Request.IncludeUsage:
		dst = s.encoder.AppendUsage(dst, call.Usage(), timingsOf(call))
	case s.last != nil:
		dst = s.encoder.AppendChunk(dst, s.last, timingsOf(call))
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
