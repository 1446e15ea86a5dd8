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
	// compileTimeout bounds the time on a core, not the wait for one.
	compileTimeout = 10 * time.Second
	// A spec within these is compiled in one go, and waits for no larger one.
	smallSpecBytes = 32 << 10
	smallWork      = 8 << 10
)

// ErrBusy refuses a large grammar while those in use take too much memory.
var ErrBusy = errors.New("too many large grammars are in use")

var errNotSmall = errors.New("the grammar is not small")

// Compiler makes matchers for one vocabulary, and keeps the grammars last used. All that
// it and its matchers compute shares a few cores. It is safe for concurrent use.
type Compiler struct {
	vocab  *Vocabulary
	budget *budget
	// Large specs are compiled one at a time, by whoever has put a value in largeTurn.
	largeTurn    chan struct{}
	small, large account

	mu    sync.Mutex
	cache []cacheEntry // the least recently used first
	// underWay has a channel that is closed at the end of each compilation, for equal requests to wait on.
	underWay map[cacheKey]chan struct{}
}

type cacheKey [sha256.Size]byte

type cacheEntry struct {
	key     cacheKey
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
	return &Compiler{vocab: v, budget: newBudget(), largeTurn: make(chan struct{}, 1), underWay: map[cacheKey]chan struct{}{}}
}

// Compile returns a matcher at the start of a reply, for an encoded Spec. The reply ends with
// one of ends, or if there are none, of the vocabulary's end tokens. Unless ctx has ended,
// any error but [ErrBusy] means that the spec cannot be served.
func (c *Compiler) Compile(ctx context.Context, spec []byte, ends []int32) (*Matcher, Compilation, error) {
	if len(ends) == 0 {
		ends = c.vocab.endTokens
	}
	// A generation config may name ids that the model has no logits for.
	ends = slices.DeleteFunc(slices.Clone(ends), func(id int32) bool { return !c.vocab.has(id) })
	if len(ends) == 0 {
		return nil, Compilation{}, errors.New("the model names no end token, so a constrained reply could not end")
	}
	key := sha256.Sum256(fmt.Appendf(nil, "%v%x", ends, sha256.Sum256(spec)))
	grammar, err := c.await(ctx, key)
	if err != nil {
		return nil, Compilation{}, err
	}
	if grammar != nil {
		return newMatcher(grammar), Compilation{Cached: true, Schemas: grammar.schemas}, nil
	}
	grammar, took, err := c.compile(ctx, spec, ends)
	c.publish(key, grammar)
	if err != nil {
		return nil, Compilation{}, err
	}
	return newMatcher(grammar), Compilation{Time: took, Schemas: grammar.schemas}, nil
}

// await returns a cached grammar, or nil if the caller must compile it and call publish.
func (c *Compiler) await(ctx context.Context, key cacheKey) (*compiled, error) {
	for {
		c.mu.Lock()
		grammar, ended := c.lookup(key), c.underWay[key]
		if grammar == nil && ended == nil {
			c.underWay[key] = make(chan struct{})
		}
		c.mu.Unlock()
		if ended == nil {
			return grammar, nil
		}
		select {
		case <-ended:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// publish ends a compilation. grammar is nil if it failed.
func (c *Compiler) publish(key cacheKey, grammar *compiled) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if grammar != nil {
		c.use(cacheEntry{key, grammar})
	}
	close(c.underWay[key])
	delete(c.underWay, key)
}

func (c *Compiler) compile(ctx context.Context, spec []byte, ends []int32) (*compiled, time.Duration, error) {
	l, took, err := c.buildSmall(ctx, spec, ends)
	if errors.Is(err, errNotSmall) {
		l, took, err = c.buildLarge(ctx, spec, ends)
	}
	if err != nil {
		return nil, 0, err
	}
	for _, marker := range l.markers {
		if !c.vocab.has(marker.id) {
			return nil, 0, fmt.Errorf("the grammar names token %d, which is outside the vocabulary", marker.id)
		}
	}
	return newCompiled(l, c.vocab, c.budget), took, nil
}

func (c *Compiler) buildSmall(ctx context.Context, spec []byte, ends []int32) (*language, time.Duration, error) {
	if len(spec) > smallSpecBytes {
		return nil, 0, errNotSmall
	}
	turn := c.budget.cores.take(&c.small)
	defer turn.end()
	l, err := build(spec, ends, func(work int) error {
		if work > smallWork {
			return errNotSmall
		}
		return ctx.Err()
	})
	return l, turn.elapsed(), err
}

func (c *Compiler) buildLarge(ctx context.Context, spec []byte, ends []int32) (*language, time.Duration, error) {
	select {
	case c.largeTurn <- struct{}{}:
		defer func() { <-c.largeTurn }()
	case <-ctx.Done():
		return nil, 0, ctx.Err()
	}
	if c.budget.exceeded() {
		return nil, 0, ErrBusy
	}
	turn := c.budget.cores.take(&c.large)
	defer turn.end()
	l, err := build(spec, ends, func(int) error {
		if turn.elapsed() > compileTimeout {
			return fmt.Errorf("the schema did not compile within %v", compileTimeout)
		}
		if turn.due() {
			turn.pass()
		}
		return ctx.Err()
	})
	return l, turn.elapsed(), err
}

func (c *Compiler) lookup(key cacheKey) *compiled {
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
	kept, bytes := 0, entry.grammar.footprint()
	for _, older := range slices.Backward(c.cache) {
		if bytes += older.grammar.footprint(); bytes > maxCacheBytes || kept == maxCacheEntries-1 {
			break
		}
		kept++
	}
	c.cache = append(slices.Delete(c.cache, 0, len(c.cache)-kept), entry)
}
