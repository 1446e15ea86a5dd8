// Package ledger works out an attached engine's load reports from the outside.
//
// An engine tells neither its steps nor what its prefix cache holds. Its sidecar does see when
// each attempt is sent, and when each token comes. From those the ledger infers the time of each
// prompt (prompts.go), of each decode step (pace.go) and the cached pages (cache.go). The engine's
// own gauges add the requests of its other clients (gauges.go).
//
// A Ledger is a pure state machine with no clock, I/O or lock, so the sidecar and the simulator
// drive the same code. Times are durations from any fixed origin, and never go back.
package ledger

import (
	"cmp"
	"slices"
	"time"

	"github.com/baton-serving/baton/internal/attach/driver"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// These stand in for the sizes that an engine does not tell.
const (
	defaultStepTokens = 8192
	defaultRunning    = 256
	defaultKVTokens   = 1 << 19
)

// minPageSize keeps the hashes of a pool few enough to send to every router.
const minPageSize = 16

// Role says which part of a request the engine runs.
type Role uint8

// The roles.
const (
	Unified Role = iota // the prompt and the answer
	Prefill             // the prompt, for another engine
	Decode              // the answer, from another engine's KV
)

// Attempt is what is known of an attempt when it arrives.
type Attempt struct {
	Role Role
	// Tokens is the length of the prompt.
	Tokens int
	// PageHashes name its whole pages, at the page size of Capacity. The ledger keeps them.
	PageHashes []uint64
	Offline    bool
	// Forwarded says that the tokens are only stand-ins for the prompt.
	Forwarded bool
	// Silent says that no token will be seen before the end, as of an embedding or an unstreamed reply.
	Silent bool
	// Uncached says that the engine computes the whole prompt, as it does for prompt logprobs.
	Uncached bool
}

// state only moves forward.
type state uint8

const (
	arrived   state = iota // the engine does not know of it
	computing              // its prompt is queued or under way
	importing              // it waits for its KV
	running                // it generates
	inflight               // its prompt is computed, for another engine
	ended
)

// Entry is an attempt in a Ledger, from Arrive until End.
type Entry struct {
	attempt Attempt
	state   state
	// cached is the prefix that the engine is taken to have held, and hitAge when the last page
	// of that had been used before.
	cached int
	hitAge uint64
	sentAt time.Duration
	// generated counts its tokens, the last of which came at lastToken.
	generated int
	lastToken time.Duration
}

func (e *Entry) length() int { return e.attempt.Tokens + e.generated }

// Totals count from New on.
type Totals struct {
	// QueriedTokens are those of the ended attempts whose prompts the engine computed, and
	// CachedTokens the part that it had cached.
	QueriedTokens, CachedTokens uint64
	GeneratedTokens             uint64
	// EvictedTokens have left the prefix cache to make room.
	EvictedTokens uint64
	// Busy sums the steps.
	Busy time.Duration
}

// Ledger follows one run of one engine. It is not safe for concurrent use.
type Ledger struct {
	capacity *batonv1.Capacity
	// standInsTeach says that the engine gets few prompts but forwarded ones. Routers then predict
	// from stand-in lengths, so the costs of those are the right ones to learn.
	standInsTeach bool
	// mixes says that the running streams share the steps that have prompt tokens. SGLang's do not.
	mixes bool
	// generates is false for an engine that only embeds or scores, whose replies end their prompts.
	generates bool

	entries []*Entry
	// running counts the entries in that state, and runningOffline a part of them. runningTokens sums their lengths.
	running, runningOffline, runningTokens int

	prompts prompts
	pace    pace
	cache   cache
	polled  polled
	steps   stepLog
	totals  Totals
}

// New returns the ledger of an idle engine with an empty cache.
func New(info driver.Info) *Ledger {
	capacity := Capacity(info)
	return &Ledger{
		capacity:      capacity,
		standInsTeach: !info.Generates || info.Engine.GetForwardAll() != "" || info.Engine.GetForwardChats() != "",
		mixes:         info.Engine.GetKind() != "sglang",
		generates:     info.Generates,
		cache:         newCache(info.PrefixCache, capacity),
	}
}

// Capacity is what a sidecar tells routers of its engine, with defaults for what the engine does not tell.
func Capacity(info driver.Info) *batonv1.Capacity {
	enginePage := max(info.PageSize, 1)
	kvTokens := cmp.Or(info.KVTokens, max(defaultKVTokens, info.ContextLength))
	return &batonv1.Capacity{
		PageSize:           uint32((minPageSize + enginePage - 1) / enginePage * enginePage),
		KvTokens:           uint64(kvTokens),
		MaxSequenceTokens:  uint32(min(cmp.Or(info.ContextLength, kvTokens), kvTokens)),
		MaxStepTokens:      uint32(cmp.Or(max(info.MaxStepTokens, 0), defaultStepTokens)),
		MaxRunningRequests: uint32(cmp.Or(info.MaxRunningRequests, defaultRunning)),
	}
}

// Arrive enters an attempt, which reports count from now on.
func (l *Ledger) Arrive(attempt Attempt) *Entry {
	e := &Entry{attempt: attempt}
	e.cached, e.hitAge = l.cache.match(&e.attempt)
	l.entries = append(l.entries, e)
	return e
}

// Send records that the engine is being called for an attempt.
func (l *Ledger) Send(now time.Duration, e *Entry) {
	if e.state != arrived {
		return
	}
	l.settle(now)
	e.cached, e.hitAge = l.cache.match(&e.attempt)
	l.cache.acquire(e)
	l.polled.sent++
	switch {
	case e.attempt.Role != Decode:
		l.queuePrompt(now, e)
	case e.attempt.Silent:
		l.startRunning(e)
	default:
		e.state = importing
	}
	l.evict()
}

// Tokens records that count more tokens of an answer have come. A count of 0 is a piece of an
// answer whose length is unknown. It allocates nothing after an answer's first tokens.
func (l *Ledger) Tokens(now time.Duration, e *Entry, count int) {
	l.settle(now)
	switch e.state {
	case computing:
		l.finishPrompt(now, e, nil)
		l.startRunning(e)
	case importing:
		l.startRunning(e)
	case running:
		l.tick(now, e, count)
	default:
		return
	}
	e.generated += count
	e.lastToken = now
	l.runningTokens += count
	l.cache.private += count
	l.totals.GeneratedTokens += uint64(count)
}

// Answered records that the engine's call has succeeded, with the engine's own figures.
func (l *Ledger) Answered(now time.Duration, e *Entry, outcome driver.Outcome) {
	l.settle(now)
	if e.state == arrived || e.state >= inflight {
		return
	}
	// After a transfer, an engine counts what it was sent as cached.
	if told := outcome.CachedTokens; told != nil && e.attempt.Role != Decode && !e.attempt.Forwarded {
		l.correctCached(e, min(max(*told, 0), e.attempt.Tokens-1))
	}
	if e.state == computing {
		l.finishPrompt(now, e, outcome.Stages)
		e.state = inflight
	}
}

// End forgets an attempt, in any state and however it ended.
func (l *Ledger) End(now time.Duration, e *Entry) {
	switch e.state {
	case ended:
		return
	case computing:
		l.abandonPrompt(now, e)
	case running:
		l.countRunning(e, -1)
		l.pace.leave(e)
	}
	if e.state != arrived {
		l.cache.release(e, e.state >= running)
	}
	if e.state >= running && e.attempt.Role != Decode {
		l.totals.QueriedTokens += uint64(e.attempt.Tokens)
		l.totals.CachedTokens += uint64(e.cached)
	}
	e.state = ended
	l.entries = without(l.entries, e)
	l.evict()
}

// Flush records that the engine has dropped its prefix cache.
func (l *Ledger) Flush() { l.cache.dropUsedUntil(l.cache.age) }

// Totals returns the counters.
func (l *Ledger) Totals() Totals { return l.totals }

func (l *Ledger) startRunning(e *Entry) {
	e.state = running
	l.countRunning(e, +1)
}

func (l *Ledger) countRunning(e *Entry, sign int) {
	l.running += sign
	l.runningTokens += sign * e.length()
	if e.attempt.Offline {
		l.runningOffline += sign
	}
}

// correctCached takes the engine's word for what it had of a prompt. If it had lost the last page
// that the ledger expected, it has also lost all that were used before that one.
func (l *Ledger) correctCached(e *Entry, cached int) {
	if cached+l.cache.pageSize <= e.cached {
		l.cache.dropUsedUntil(e.hitAge)
	}
	e.cached = cached
}

func (l *Ledger) evict() {
	l.totals.EvictedTokens += uint64(l.cache.shrinkTo(int(l.capacity.GetKvTokens()) - l.polled.others.tokens))
}

func without[T comparable](list []T, item T) []T {
	if at := slices.Index(list, item); at >= 0 {
		return slices.Delete(list, at, at+1)
	}
	return list
}
