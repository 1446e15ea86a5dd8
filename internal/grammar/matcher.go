package grammar

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/baton-serving/baton/internal/grammar/automaton"
)

// maxRollback is how many tokens a matcher can always take back.
const maxRollback = 256

// Matcher follows one reply through its grammar, as the engine's token mask. One
// goroutine drives it, and any may call Err and MaskTimes. The matchers of one grammar
// share what they have computed.
type Matcher struct {
	grammar *compiled
	states  []*automaton.State // the last is the current one

	mu             sync.Mutex
	err            error
	masks          int
	total, longest time.Duration
}

func newMatcher(c *compiled) *Matcher {
	return &Matcher{grammar: c, states: append(make([]*automaton.State, 0, 2*maxRollback), c.start())}
}

func (m *Matcher) state() *automaton.State { return m.states[len(m.states)-1] }

// Allowed has bit t%32 of word t/32 set for each token t that may come next. The caller
// must not change it. If no bit is set, Err says why.
func (m *Matcher) Allowed() []uint32 {
	began := time.Now()
	mask, err := m.grammar.mask(m.state())
	took := time.Since(began)

	m.mu.Lock()
	defer m.mu.Unlock()
	m.masks, m.total, m.longest = m.masks+1, m.total+took, max(m.longest, took)
	if m.err = err; err != nil {
		return []uint32{}
	}
	return mask
}

// Advance appends a token. After an error the matcher is as it was.
func (m *Matcher) Advance(token int32) error {
	next := m.grammar.next(m.state(), token)
	if next == nil {
		return errors.New("a token of the reply does not fit the grammar")
	}
	if len(m.states) == cap(m.states) {
		m.states = slices.Delete(m.states, 0, maxRollback)
	}
	m.states = append(m.states, next)
	return nil
}

// Rollback undoes the last count calls of Advance.
func (m *Matcher) Rollback(count int) { m.states = m.states[:len(m.states)-count] }

// Err returns why the last call of Allowed allowed nothing, or nil.
func (m *Matcher) Err() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.err
}

// MaskTimes returns the mean and the longest time of Allowed, and false if it was never called.
func (m *Matcher) MaskTimes() (mean, longest time.Duration, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.total / time.Duration(max(m.masks, 1)), m.longest, m.masks > 0
}
