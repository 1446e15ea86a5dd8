package grammar

import (
	"errors"
	"slices"
	"time"
)

// lightBytes is how much memory one question may add before it counts as heavy.
const lightBytes = 2 << 20

var errDropped = errors.New("nobody waits for the answer any more")

// solver is the goroutine that computes for a grammar's matchers, one question from each
// in turn. It exists only while they have questions. However many they are, they share
// one account, so they cannot crowd out the matchers of another grammar.
type solver struct {
	*compiled
	turn *turn

	// The question in hand, its asker, and the machine's size when it was begun.
	asker    *Matcher
	question question
	size     int
	heavy    bool
}

// enqueue hands a matcher with an open question to the solver.
func (c *compiled) enqueue(m *Matcher) {
	c.queueMu.Lock()
	defer c.queueMu.Unlock()
	c.queue = append(c.queue, m)
	if !c.solving {
		c.solving = true
		go (&solver{compiled: c}).run()
	}
}

// dequeue returns the next asker, or nil if the solver must end.
func (c *compiled) dequeue() *Matcher {
	c.queueMu.Lock()
	defer c.queueMu.Unlock()
	if c.solving = len(c.queue) > 0; !c.solving {
		return nil
	}
	m := c.queue[0]
	c.queue = slices.Delete(c.queue, 0, 1)
	return m
}

func (s *solver) run() {
	s.turn = s.budget.cores.take(&s.account)
	defer s.turn.end()
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.asker = s.dequeue(); s.asker != nil; s.asker = s.dequeue() {
		s.serve(s.asker)
		s.trim()
		s.pause()
	}
}

// serve solves one question of a matcher's, and queues it again if it has more.
func (s *solver) serve(m *Matcher) {
	var open bool
	m.update(func() { s.question, open = m.question() })
	var found solution
	began := s.turn.elapsed()
	if open {
		found = s.solve()
	}
	took := s.turn.elapsed() - began
	if m.settle(s.question, found, took) {
		s.enqueue(m)
	}
}

func (s *solver) solve() solution {
	if found, known := s.recall(s.question); known {
		return found
	}
	s.size = s.machine.Size()
	defer func() {
		if s.heavy {
			s.heavy = false
			<-s.budget.heavy
		}
	}()
	if s.question.token == noToken {
		mask, err := s.mask(s.question.state, s.proceed)
		return solution{mask: mask, err: err}
	}
	state, err := s.next(s.question, s.proceed)
	return solution{state: state, err: err}
}

// proceed is called often during a computation, and gives way to others.
func (s *solver) proceed() error {
	if !s.heavy && s.machine.Size()-s.size > lightBytes {
		s.standAside(func() {
			s.turn.end()
			s.budget.heavy <- struct{}{}
			s.heavy = true
			s.turn.resume()
		})
	} else if !s.pause() {
		return nil
	}
	var current question
	s.asker.update(func() { current, _ = s.asker.question() })
	if current != s.question {
		return errDropped
	}
	return nil
}

// pause passes the turn on if it is over, and reports whether it was.
func (s *solver) pause() bool {
	due := s.turn.due()
	if due {
		s.standAside(s.turn.pass)
	}
	return due
}

// standAside waits without the grammar's lock. It first answers those who are queued only
// because they found the lock taken.
func (s *solver) standAside(wait func()) {
	s.queueMu.Lock()
	queue := slices.Clone(s.queue)
	s.queueMu.Unlock()
	for _, m := range queue {
		m.update(m.recall)
	}
	s.mu.Unlock()
	wait()
	s.mu.Lock()
}

// update runs change under the matcher's lock, and tells its owner if Answer has changed.
func (m *Matcher) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	sets := len(m.sets)
	_, wasOpen := m.question()
	change()
	if _, open := m.question(); open != wasOpen || len(m.sets) > sets {
		select {
		case m.ready <- struct{}{}:
		default:
		}
	}
}

// settle takes a solution unless the question has changed, and reports whether another is open.
func (m *Matcher) settle(q question, found solution, took time.Duration) (open bool) {
	m.update(func() {
		m.spent += took
		if current, asked := m.question(); asked && current == q && !errors.Is(found.err, errDropped) {
			m.accept(found)
		}
		m.recall()
		_, open = m.question()
		m.queued = open
	})
	return open
}
