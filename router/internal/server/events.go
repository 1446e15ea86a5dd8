package server

import (
	"io"

	"github.com/baton-serving/baton/router/internal/output"
	"github.com/baton-serving/baton/router/internal/reply"
)

// events writes a stream's server-sent events. One goroutine at a time may use it.
type events struct {
	*exchange
	socket *socket
	sender sender
	// chunks is nil for HTTP/1.0, which has none.
	chunks  io.Writer
	out     *reply.Writer
	encoder reply.Stream
	kept    *ledger
}

// newEvents starts the reply, on a socket that is buffering. Kept may be nil.
func (e *exchange) newEvents(kept *ledger) *events {
	e.startEvents("text/event-stream; charset=utf-8")
	conn, socket := connOf(e.r.Context())
	s := &events{exchange: e, socket: socket, sender: *newSender(e.w), kept: kept}
	if e.r.ProtoAtLeast(1, 1) {
		s.chunks = chunkWriter{conn}
	}
	s.out = reply.NewWriter(&s.sender)
	s.encoder = e.api.NewStream(s.out, e.call.Request, e.header())
	s.socket.buffer()
	return s
}

func (e *exchange) startEvents(contentType string) {
	e.w.Header().Set("Content-Type", contentType)
	e.w.Header().Set("Cache-Control", "no-cache")
	e.w.Header().Set("X-Accel-Buffering", "no")
}

// write spells a delta. Latest says that its choice has no newer one.
func (s *events) write(delta *output.Delta, latest bool) {
	s.encoder.Chunk(delta, latest)
	// An only choice is kept to the end of the stream, whose last event may repeat it.
	if delta.Finish != "" && s.kept != nil && s.call.Choices() > 1 {
		s.kept.drop(delta.Index)
	}
}

// send is flush for a socket that is buffering. It goes past net/http where it can.
func (s *events) send() error {
	if s.chunks != nil && s.sender.flushed {
		return s.out.FlushTo(s.chunks)
	}
	return s.flush()
}

func (s *events) flush() error {
	if err := s.out.Flush(); err != nil {
		return err
	}
	return s.sender.flush()
}

func (s *events) drain() error {
	err := s.sender.renewDeadline()
	if err == nil {
		err = s.socket.drain()
	}
	if err != nil {
		_ = s.socket.Close() // some of an event is lost, so nothing may follow it
	}
	return err
}

// writeBacklog waits for the client, and leaves the socket blocking.
func (s *events) writeBacklog(backlog *output.Backlog) error {
	if err := s.drain(); err != nil {
		return err
	}
	if s.kept != nil {
		s.sender.hold = s.kept.hold
		defer func() { s.sender.hold = nil }()
	}
	for delta, latest := range backlog.All() {
		if s.write(delta, latest); s.out.Err() != nil {
			break
		}
	}
	return s.flush()
}

// end writes the last events. Failure is the request's error, if it has one.
func (s *events) end(failure error) {
	if s.drain() != nil {
		return
	}
	if s.kept != nil {
		s.sender.hold = s.kept.hold
	}
	if failure != nil {
		s.encoder.Fail(asAPIError(failure))
	} else {
		s.encoder.End(s.ending())
	}
	_ = s.out.Flush() // the client is gone, and there is nobody to tell
}
