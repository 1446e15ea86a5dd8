package grammar

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/zeebo/xxh3"

	"github.com/baton-serving/baton/internal/grammar/automaton"
)

const (
	// maxMemoBytes bounds the states and masks that one grammar remembers.
	maxMemoBytes = 16 << 20
	// maxMaskWork bounds how long one mask can hold up the step loop.
	maxMaskWork = 500_000
)

var (
	errDeadEnd   = errors.New("no token of this model can continue the text that the schema asks for")
	errAmbiguous = errors.New("the schema has too many alternatives that apply at once")
)

// compiled is a language, with the states and masks that its matchers have needed so far.
type compiled struct {
	*language
	vocab *Vocabulary
	bytes atomic.Int64 // of all this; read by the cache without mu

	mu        sync.Mutex
	machine   *automaton.Machine
	masks     map[xxh3.Uint128]bitset // Many states have equal masks.
	maskBytes int
	scratch   bitset
	path      []*automaton.State
}

func newCompiled(l *language, v *Vocabulary) *compiled {
	c := &compiled{
		language: l, vocab: v, machine: automaton.NewMachine(), masks: map[xxh3.Uint128]bitset{},
		scratch: make(bitset, len(v.reasoning)), path: make([]*automaton.State, v.longest+1),
	}
	c.trim()
	return c
}

// trim forgets every state and mask once they take too much memory.
func (c *compiled) trim() {
	if c.machine.Size()+c.maskBytes > maxMemoBytes {
		c.machine.Reset()
		c.masks, c.maskBytes = map[xxh3.Uint128]bitset{}, 0
	}
	c.bytes.Store(int64(c.size + 4*len(c.scratch) + c.machine.Size() + c.maskBytes))
}

func (c *compiled) start() *automaton.State {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.machine.Start(c.root)
}

// next returns the state after a token, or nil if the token cannot follow.
func (c *compiled) next(s *automaton.State, token int32) *automaton.State {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.trim()
	switch {
	case !c.vocab.has(token), s.Open() && !c.vocab.reasoning.has(token):
		return nil
	case s.Open(), slices.Contains(c.markers, token):
		return c.machine.Token(s, token)
	case len(c.vocab.bytes(token)) == 0:
		return nil
	}
	return c.machine.Text(s, c.vocab.bytes(token))
}

// mask returns the tokens that can follow in a state. The result is never changed.
func (c *compiled) mask(s *automaton.State) (bitset, error) {
	if s.Open() {
		return c.vocab.reasoning, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.Mask != nil {
		return s.Mask, nil
	}
	defer c.trim()
	if err := c.computeMask(s); err != nil {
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

func (c *compiled) computeMask(s *automaton.State) error {
	tokens, plain := c.vocab.all, 0
	if room, exact := s.TextRoom(); exact || room >= maxPlainChars {
		tokens, plain = c.vocab.notPlain, min(room, maxPlainChars)
	}
	copy(c.scratch, c.vocab.plain[plain])
	if err := c.walk(s, tokens); err != nil {
		return err
	}
	for _, id := range c.markers {
		if c.scratch.remove(id); c.machine.Token(s, id) != nil {
			c.scratch.add(id)
		}
	}
	if !slices.ContainsFunc(c.scratch, func(word uint32) bool { return word != 0 }) {
		return errDeadEnd
	}
	return nil
}

// walk adds to c.scratch the tokens whose bytes can follow in a state.
func (c *compiled) walk(s *automaton.State, tokens trie) error {
	limit := c.machine.Work() + maxMaskWork
	c.path[0] = s
	for i := 0; i < len(tokens); {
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
