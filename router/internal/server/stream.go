package server

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/baton-serving/baton/router/internal/output"
	"github.com/baton-serving/baton/router/internal/reply"
)

const (
	// writeGap is the least time between a stream's writes. Tokens that come faster share a
	// system call, which lets a router that has fallen behind catch up.
	writeGap = time.Millisecond
	// mostDirectItems bounds an event that is written without waiting for the client, and so
	// may have to be kept whole.
	mostDirectItems = 1024

	// A stream's backlog may reach backlogBase and backlogPerChoice for each choice, up to
	// mostBacklog. It is leastBacklog while the client has stalled, or all backlogs together are
	// over their budget.
	leastBacklog, mostBacklog     = 32 << 10, 4 << 20
	backlogBase, backlogPerChoice = 256 << 10, 32 << 10
)

var errClientGone = errors.New("the client stopped reading")

type streamState int

const (
	// unstarted streams have sent nothing, so an early failure gets its own status.
	unstarted streamState = iota
	// direct streams write each event on the goroutine that read its token, because waking
	// another costs as much as encoding does. Their writes never block.
	direct
	// behind streams add their deltas to the backlog. The goroutine catchUp has the events to
	// itself, and waits for the client.
	behind
	closed
)

// stream is the receiver of a streamed reply.
type stream struct {
	*exchange
	events *events
	// kept is nil unless the chunks repeat each other.
	kept     *ledger
	catching sync.WaitGroup

	mu    sync.Mutex
	state streamState
	// written is when the last direct write began.
	written time.Time
	// delayed is set while a timer is due to write what is pending.
	delayed bool
	backlog output.Backlog
	// unread counts the bytes of the backlog and of the part of it that catchUp has taken.
	// unreadScores is the same for prompts' logprobs, and scores is the backlog's part of it.
	unread, unreadScores, scores int64
	// caughtUp is closed when unread falls, and is nil if nobody waits for that.
	caughtUp chan struct{}
}

func (e *exchange) newStream() *stream {
	s := &stream{exchange: e}
	if e.api.Repeats {
		s.kept = e.newLedger()
	}
	return s
}

func (s *stream) end(err error) error {
	if s.kept != nil {
		defer s.kept.hold.Resize(0)
	}
	s.catching.Wait()

	s.mu.Lock()
	defer s.mu.Unlock()
	state := s.state
	s.state = closed
	switch {
	case s.events == nil:
		return cmp.Or(err, context.Cause(s.r.Context()))
	case state != closed:
		s.events.end(err)
	}
	return nil
}

func (s *stream) Take(delta *output.Delta) (full bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state == unstarted {
		s.start()
	}
	if s.state == closed {
		return false
	}
	full = s.kept != nil && s.kept.add(delta)
	if s.state == direct && s.events.encoder.Items(delta) <= mostDirectItems {
		s.events.write(delta, true)
		s.sendSoon()
		return full
	}
	before := s.backlog.Size()
	s.backlog.Add(delta)
	s.countUnread(int64(s.backlog.Size() - before))
	scores := scoreBytes(delta, s.call.Request)
	s.scores, s.unreadScores = s.scores+scores, s.unreadScores+scores
	s.fallBehind()
	// A long prompt's logprobs are no reason to give up the worker that has just computed them.
	return full || s.unread > s.mostUnread()
}

func (s *stream) start() {
	s.state = closed
	if s.settle() {
		s.state, s.events = direct, s.newEvents(s.kept)
	}
}

func (s *stream) sendSoon() {
	switch now := time.Now(); {
	case s.events.out.Pending() >= reply.Piece/2 || !s.delayed && now.Sub(s.written) >= writeGap:
		s.send(now)
	case s.events.socket.clogged.Load():
		s.fallBehind()
	case !s.delayed:
		s.delayed = true
		time.AfterFunc(writeGap, s.sendDelayed)
	}
}

func (s *stream) sendDelayed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.delayed = false
	if s.state == direct {
		s.send(time.Now())
	}
}

func (s *stream) send(now time.Time) {
	s.written = now
	if s.events.send() != nil {
		s.hangUp()
	} else if s.events.socket.clogged.Load() {
		s.fallBehind()
	}
}

func (s *stream) hangUp() {
	s.state = closed
	s.cancel(errClientGone)
}

func (s *stream) fallBehind() {
	if s.state == direct {
		s.state = behind
		s.catching.Go(s.catchUp)
	}
}

// catchUp writes the backlog until there is none.
func (s *stream) catchUp() {
	var taken output.Backlog
	var scores int64
	for {
		err := s.events.writeBacklog(&taken)
		s.mu.Lock()
		s.countUnread(-int64(taken.Size()))
		s.unreadScores -= scores
		if s.caughtUp != nil {
			close(s.caughtUp)
			s.caughtUp = nil
		}
		taken, scores, s.backlog, s.scores = s.backlog, s.scores, output.Backlog{}, 0
		switch {
		case err != nil:
			s.countUnread(-int64(taken.Size()))
			s.hangUp()
		case taken.Len() == 0:
			s.state = direct
			s.events.socket.buffer()
		}
		done := s.state != behind
		s.mu.Unlock()
		if done {
			return
		}
	}
}

func (s *stream) countUnread(bytes int64) {
	s.unread += bytes
	s.budgets.backlogs.Add(bytes)
}

func (s *stream) mostUnread() int64 {
	if s.events.socket.stalled() || s.budgets.backlogs.Load() > s.budgets.mostBacklogs {
		return leastBacklog
	}
	return min(backlogBase+backlogPerChoice*int64(s.call.Choices()), mostBacklog)
}

// AwaitRoom waits for half of the room, since each new attempt costs a prefill.
func (s *stream) AwaitRoom(ctx context.Context) error {
	for wait := s.lacksRoom(); wait != nil; wait = s.lacksRoom() {
		select {
		case <-wait:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	if s.kept != nil {
		return s.kept.AwaitRoom(ctx)
	}
	return nil
}

// lacksRoom returns nil, or the channel to wait on before asking again.
func (s *stream) lacksRoom() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state != behind || s.unread+s.unreadScores <= s.mostUnread()/2 {
		return nil
	}
	if s.caughtUp == nil {
		s.caughtUp = make(chan struct{})
	}
	return s.caughtUp
}
