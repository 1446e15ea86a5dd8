package grammar

import (
	"errors"
	"slices"
	"sync"
	"unsafe"

	"github.com/zeebo/xxh3"

	"github.com/baton-serving/baton/internal/grammar/automaton"
)

const (
	// maxMemoBytes bounds the states and masks that one grammar remembers, and
	// tightMemoBytes does while the budget is exceeded.
	maxMemoBytes   = 16 << 20
	tightMemoBytes = 512 << 10
	// maxMaskWork bounds the time and the memory that one mask takes.
	maxMaskWork = 500_000
	// checkEvery is how many nodes and units of work a walk does between calls of proceed.
	checkEvery = 512
)

var (
	errDeadEnd   = errors.New("no token of this model can continue the text that the schema asks for")
	errAmbiguous = errors.New("the schema has too many alternatives that apply at once")
)

// compiled is a language, with the states and masks that its matchers have needed so far.
type compiled struct {
	*language
	vocab   *Vocabulary
	budget  *budget
	account account

	// queueMu is taken last, and never held for long.
	queueMu sync.Mutex
	queue   []*Matcher
	solving bool
	// users counts the open matchers. While there are any, bytes is part of budget.live.
	users int
	bytes int64

	// mu guards the machine and its states. Only the solver adds masks, or uses scratch and path.
	mu        sync.Mutex
	masks     map[xxh3.Uint128]bitset // Many states have equal masks.
	maskBytes int
	scratch   bitset
	path      []*automaton.State
}

func newCompiled(l *language, v *Vocabulary, b *budget) *compiled {
	c := &compiled{
		language: l, vocab: v, budget: b, masks: map[xxh3.Uint128]bitset{},
		scratch: make(bitset, len(v.special)), path: make([]*automaton.State, v.longest+1),
	}
	c.trim()
	return c
}

// trim forgets every state and mask once they take too much memory.
func (c *compiled) trim() {
	if memo := c.machine.Size() + c.maskBytes; memo > maxMemoBytes || memo > tightMemoBytes && c.budget.exceeded() {
		c.machine.Reset()
		c.masks, c.maskBytes = map[xxh3.Uint128]bitset{}, 0
	}
	bytes := int64(c.size + 4*len(c.scratch) + c.machine.Size() + c.maskBytes)
	c.queueMu.Lock()
	defer c.queueMu.Unlock()
	if c.users > 0 {
		c.budget.live.Add(bytes - c.bytes)
	}
	c.bytes = bytes
}

func (c *compiled) footprint() int64 {
	c.queueMu.Lock()
	defer c.queueMu.Unlock()
	return c.bytes
}

func (c *compiled) addUsers(change int) {
	c.queueMu.Lock()
	defer c.queueMu.Unlock()
	if c.users == 0 {
		c.budget.live.Add(c.bytes)
	}
	if c.users += change; c.users == 0 {
		c.budget.live.Add(-c.bytes)
	}
}

// recall answers a question if that takes next to no work.
func (c *compiled) recall(q question) (found solution, known bool) {
	s, token := q.state, q.token
	switch {
	case token == noToken:
		return solution{mask: s.Mask}, s.Mask != nil
	case !c.vocab.has(token):
		return solution{}, true
	case c.isWhole(s, token):
		return solution{}, false
	case len(c.vocab.bytes(token)) == 0:
		return solution{}, true
	}
	s, known = s.Known(c.vocab.bytes(token))
	return solution{state: s}, known && (s == nil || !q.spent || !s.Thinking())
}

// isWhole reports whether a token is taken as itself, and not by its bytes.
func (c *compiled) isWhole(s *automaton.State, token int32) bool {
	return c.isMarker(token) || s.TakesTokens() && c.vocab.special.has(token)
}

// next answers a question about a token that recall did not know, with nil if it cannot follow.
func (c *compiled) next(q question, proceed func() error) (*automaton.State, error) {
	s, text := q.state, c.vocab.bytes(q.token)
	if c.isWhole(s, q.token) {
		s, text = c.machine.Token(s, q.token), nil
	}
	for i := 0; i < len(text) && s != nil; i++ {
		s = c.machine.Byte(s, text[i])
		if err := proceed(); err != nil {
			return nil, err
		}
	}
	if s != nil && q.spent && s.Thinking() {
		s = c.machine.Conclude(s)
	}
	return s, nil
}

// mask computes the tokens that can follow in a state. The result is never changed.
func (c *compiled) mask(s *automaton.State, proceed func() error) (bitset, error) {
	if err := c.computeMask(s, proceed); err != nil {
		return nil, err
	}
	key := xxh3.Hash128(unsafe.Slice((*byte)(unsafe.Pointer(&c.scratch[0])), 4*len(c.scratch)))
	if c.masks[key] == nil {
		c.masks[key] = slices.Clone(c.scratch)
		c.maskBytes += 4 * len(c.scratch)
	}
	s.Mask = c.masks[key]
	return s.Mask, nil
}

// allowInBulk sets c.scratch to tokens that are sure to fit, and returns those that must be tried.
func (c *compiled) allowInBulk(s *automaton.State) (doubtful []trie) {
	if except, free := s.InFree(); free {
		copy(c.scratch, c.vocab.ordinary)
		for _, b := range except {
			holders := c.vocab.holding(b)
			c.scratch.removeAll(holders.set)
			doubtful = append(doubtful, holders.trie)
		}
		return doubtful
	}
	if room, exact := s.TextRoom(); exact || room >= maxPlainChars {
		copy(c.scratch, c.vocab.plain[min(room, maxPlainChars)])
		return []trie{c.vocab.notPlain}
	}
	clear(c.scratch)
	return []trie{c.vocab.all}
}

func (c *compiled) computeMask(s *automaton.State, proceed func() error) error {
	if c.hasSets {
		s = c.machine.Sketch(s)
	}
	for _, tokens := range c.allowInBulk(s) {
		if err := c.walk(s, tokens, proceed); err != nil {
			return err
		}
	}
	if s.TakesTokens() {
		c.scratch.addAll(c.vocab.special)
	}
	for _, marker := range c.markers {
		if c.scratch.remove(marker.id); c.machine.Token(s, marker.id) != nil {
			c.scratch.add(marker.id)
		}
	}
	if !slices.ContainsFunc(c.scratch, func(word uint32) bool { return word != 0 }) {
		return errDeadEnd
	}
	return nil
}

// walk adds to c.scratch the tokens whose bytes can follow in a state.
func (c *compiled) walk(s *automaton.State, tokens trie, proceed func() error) error {
	limit := c.machine.Work() + maxMaskWork
	c.path[0] = s
	for i, visited, checked := 0, 0, c.machine.Work(); i < len(tokens); visited++ {
		if effort := visited + c.machine.Work(); effort-checked >= checkEvery {
			checked = effort
			if err := proceed(); err != nil {
				return err
			}
		}
		node := &tokens[i]
		next := c.machine.Byte(c.path[node.depth], node.b)
		if c.machine.Work() > limit {
			return errAmbiguous
		}
		if next == nil {
			i = int(node.after)
			continue
		}
		if c.path[node.depth+1] = next; node.token >= 0 {
			c.scratch.add(node.token)
		}
		i++
	}
	return nil
}
