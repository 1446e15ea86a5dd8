package grammar

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

const (
	maxCacheBytes   = 48 << 20
	maxCacheEntries = 256
	compileTimeout  = 10 * time.Second
)

// Compiler makes matchers for one vocabulary, and keeps the grammars last used. It
// compiles one at a time, which leaves the cores to the model and lets equal requests
// share the work. It is safe for concurrent use.
type Compiler struct {
	vocab *Vocabulary
	turn  chan struct{}

	mu    sync.Mutex
	cache []cacheEntry // the least recently used first
}

type cacheEntry struct {
	key     [sha256.Size]byte
	grammar *compiled
}

// Compilation says how a matcher's grammar was obtained.
type Compilation struct {
	Cached  bool
	Time    time.Duration // without the wait for a turn
	Schemas int           // nested ones included
}

// NewCompiler returns a compiler with an empty cache.
func NewCompiler(v *Vocabulary) *Compiler {
	return &Compiler{vocab: v, turn: make(chan struct{}, 1)}
}

// Compile returns a matcher at the start of a reply, for an encoded Spec. Unless ctx has
// ended, an error means that the spec cannot be served.
func (c *Compiler) Compile(ctx context.Context, spec []byte) (*Matcher, Compilation, error) {
	key := sha256.Sum256(spec)
	grammar := c.lookup(key)
	if grammar == nil {
		select {
		case c.turn <- struct{}{}:
			defer func() { <-c.turn }()
		case <-ctx.Done():
			return nil, Compilation{}, ctx.Err()
		}
		grammar = c.lookup(key)
	}
	if grammar != nil {
		return newMatcher(grammar), Compilation{Cached: true, Schemas: grammar.schemas}, nil
	}
	began := time.Now()
	grammar, err := c.compile(ctx, spec)
	if err != nil {
		return nil, Compilation{}, err
	}
	c.mu.Lock()
	c.use(cacheEntry{key, grammar})
	c.mu.Unlock()
	return newMatcher(grammar), Compilation{Time: time.Since(began), Schemas: grammar.schemas}, nil
}

func (c *Compiler) compile(ctx context.Context, spec []byte) (*compiled, error) {
	if len(c.vocab.endTokens) == 0 {
		return nil, errors.New("the model names no end token, so a constrained reply could not end")
	}
	limited, cancel := context.WithTimeout(ctx, compileTimeout)
	defer cancel()
	l, err := build(limited, spec, c.vocab.endTokens)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return nil, fmt.Errorf("the schema did not compile within %v", compileTimeout)
	} else if err != nil {
		return nil, err
	}
	for _, id := range l.markers {
		if !c.vocab.has(id) {
			return nil, fmt.Errorf("the grammar names token %d, which is outside the vocabulary", id)
		}
	}
	grammar := newCompiled(l, c.vocab)
	_, err = grammar.mask(grammar.start())
	return grammar, err
}

func (c *Compiler) lookup(key [sha256.Size]byte) *compiled {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := slices.IndexFunc(c.cache, func(e cacheEntry) bool { return e.key == key })
	if i < 0 {
		return nil
	}
	entry := c.cache[i]
	c.cache = slices.Delete(c.cache, i, i+1)
	c.use(entry)
	return entry.grammar
}

// use makes an entry the latest, and evicts by present sizes: grammars grow as they run.
func (c *Compiler) use(entry cacheEntry) {
	kept, bytes := 0, entry.grammar.bytes.Load()
	for _, older := range slices.Backward(c.cache) {
		if bytes += older.grammar.bytes.Load(); bytes > maxCacheBytes || kept == maxCacheEntries-1 {
			break
		}
		kept++
	}
	c.cache = append(slices.Delete(c.cache, 0, len(c.cache)-kept), entry)
}
