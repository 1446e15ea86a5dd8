package grammar

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/baton-serving/baton/internal/grammar/automaton"
)

var errMisfit = errors.New("a token of the reply does not fit the grammar")

// Matcher follows one reply through its grammar, as the engine's token mask. It never
// makes its caller compute: a question that the grammar cannot answer from memory goes to
// the grammar's solver. It is safe for concurrent use, and its owner must close it.
type Matcher struct {
	grammar *compiled

	// mu is never held while anything is computed.
	mu sync.Mutex
	// position is after the reply so far, but for tokens.
	position
	tokens, guesses []int32
	// sets are the masks found so far: of the reply, and then after each guess. tip is the
	// position after the first assumed guesses; len(sets) is assumed or assumed+1.
	sets    [][]uint32
	tip     position
	assumed int
	// exhausted says that no further guess can be answered.
	exhausted bool
	err       error
	ready     chan<- struct{}
	// queued says that the grammar's solver knows of the matcher.
	queued, closed bool

	masks                 int
	spent, total, longest time.Duration
}

// position is a place in a reply.
type position struct {
	state *automaton.State
	// thought is how many more tokens of reasoning the budget allows.
	thought int
}

// left is what remains of the budget after one more token.
func (p position) left() int {
	if p.state.Thinking() {
		return p.thought - 1
	}
	return p.thought
}

func (p position) about(token int32) question { return question{p.state, token, p.left() <= 0} }

func (p position) then(state *automaton.State) position { return position{state, p.left()} }

// question asks for the state after a token, or with noToken for a state's mask.
type question struct {
	state *automaton.State
	token int32
	// spent says that no reasoning may follow the token.
	spent bool
}

const noToken = -1

type solution struct {
	state *automaton.State // nil if the token cannot follow
	mask  bitset
	err   error
}

func newMatcher(c *compiled) *Matcher {
	c.addUsers(+1)
	start := position{c.start, c.thought}
	return &Matcher{grammar: c, position: start, tip: start}
}

// Ask appends tokens to the reply, and starts on the masks for the next token and for the
// one after each guess. It returns at once. Whenever Answer has more to say later, a value
// is left in ready if there is room.
func (m *Matcher) Ask(tokens, guesses []int32, ready chan<- struct{}) {
	c := m.grammar
	unlocked := c.mu.TryLock()
	m.mu.Lock()
	m.tokens, m.guesses = append(m.tokens, tokens...), append(m.guesses[:0], guesses...)
	m.tip, m.assumed, m.exhausted, m.ready = m.position, 0, false, ready
	if m.sets = m.sets[:min(len(m.sets), 1)]; len(tokens) > 0 {
		m.sets = m.sets[:0]
	}
	if unlocked {
		m.recall()
		c.mu.Unlock()
	}
	_, open := m.question()
	enqueue := open && !m.queued
	m.queued = m.queued || open
	m.mu.Unlock()
	if enqueue {
		c.enqueue(m)
	}
}

// Answer returns the masks that are ready, which the caller must not change and may keep
// until the next Ask. Bit t%32 of word t/32 is set for each token t that may come. They
// end at the first guess that is not allowed. An error is final.
func (m *Matcher) Answer() (sets [][]uint32, complete bool, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, open := m.question()
	return m.sets, !open, m.err
}

// Follow appends tokens to the reply, and waits for the mask after them.
func (m *Matcher) Follow(ctx context.Context, tokens []int32) error {
	ready := make(chan struct{}, 1)
	m.Ask(tokens, nil, ready)
	for {
		if _, complete, err := m.Answer(); complete {
			return err
		}
		select {
		case <-ready:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// question returns what the matcher needs to know next, if anything.
func (m *Matcher) question() (question, bool) {
	switch {
	case m.closed || m.err != nil || m.exhausted:
		return question{}, false
	case len(m.tokens) > 0:
		return m.about(m.tokens[0]), true
	case len(m.sets) == m.assumed:
		return m.tip.about(noToken), true
	case m.assumed < len(m.guesses):
		return m.tip.about(m.guesses[m.assumed]), true
	}
	return question{}, false
}

// accept takes the solution to the current question.
func (m *Matcher) accept(s solution) {
	switch {
	case s.mask != nil:
		m.sets = append(m.sets, s.mask)
		m.masks, m.total, m.longest, m.spent = m.masks+1, m.total+m.spent, max(m.longest, m.spent), 0
	case s.state == nil && len(m.sets) > 0:
		m.exhausted = true // what is wrong with a guess is no fault of the reply's
	case s.err != nil:
		m.err = s.err
	case s.state == nil:
		m.err = errMisfit
	case len(m.tokens) == 0:
		m.tip = m.tip.then(s.state)
		m.assumed++
	case len(m.tokens) == 1:
		m.position, m.tip, m.tokens = m.then(s.state), m.then(s.state), m.tokens[:0] // which keeps the buffer
	default:
		m.position, m.tip, m.tokens = m.then(s.state), m.then(s.state), m.tokens[1:]
	}
}

// recall answers questions from the grammar's memory, whose lock the caller holds.
func (m *Matcher) recall() {
	for q, open := m.question(); open; q, open = m.question() {
		s, known := m.grammar.recall(q)
		if !known {
			return
		}
		m.accept(s)
	}
}

// Close drops any open question, and the matcher's claim on the grammar's memory.
func (m *Matcher) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.closed {
		m.closed = true
		m.grammar.addUsers(-1)
	}
}

// Err returns why the grammar has no mask for the reply so far, or nil.
func (m *Matcher) Err() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if errors.Is(m.err, errMisfit) {
		return nil
	}
	return m.err
}

// MaskTimes returns the mean and the longest time spent computing a mask, and false if there was none.
func (m *Matcher) MaskTimes() (mean, longest time.Duration, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.total / time.Duration(max(m.masks, 1)), m.longest, m.masks > 0
}
