package server

import (
	"errors"
	"net"
	"net/http"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/budget"
	"github.com/baton-serving/baton/router/internal/tenant"
)

const (
	defaultMemory = 512 << 20
	// A request of up to smallRequest bytes needs neither a budget nor a turn: its
	// connection costs as much.
	smallRequest = 32 << 10
	// smallReply is the same for a reply, and holds some 10,000 tokens with their logprobs.
	smallReply = 256 << 10
)

// budgets divide --max-memory-bytes. A request holds a part of uploads, then of requests, and
// once it has tokens of replies or backlogs too. What is left is for parsing, and for garbage.
type budgets struct {
	// uploads has the bodies that are being read or parsed.
	uploads *budget.Pool
	// requests has the plans, and the bodies of those that have no token yet.
	requests *budget.Pool
	// replies has the answers that must be kept until they are whole, and mostReply bounds each.
	replies   *budget.Pool
	mostReply int64
	// backlogs sums what streams' clients have yet to read. Past mostBacklogs, each gets less.
	backlogs     atomic.Int64
	mostBacklogs int64

	// Parsing needs many times a body's size, and a whole core. Bodies take turns with others
	// of their kind, so that none waits for a far larger one.
	medium, large, huge, schemas *budget.Turns
}

func newBudgets(memory int64) *budgets {
	turns := func(byDefault int64) *budget.Turns {
		cores := max(2, runtime.GOMAXPROCS(0)/2) // the other half is for streams
		return budget.NewTurns(min(cores, int(max(1, byDefault*memory/defaultMemory))))
	}
	return &budgets{
		uploads:  budget.NewPool(memory*3/32, smallRequest),
		requests: budget.NewPool(memory*3/16, smallRequest),
		replies:  budget.NewPool(memory*3/16, smallReply), mostReply: memory / 4,
		mostBacklogs: memory / 16,
		medium:       turns(4), large: turns(1), huge: turns(1), schemas: turns(4),
	}
}

// parse runs work, which reads a body of that size, in its turn.
func (b *budgets) parse(r *http.Request, size int, work func() error) error {
	turns := b.huge
	switch {
	case size <= smallRequest:
		return work()
	case size <= 256<<10:
		turns = b.medium
	case size <= 2<<20:
		turns = b.large
	}
	return turns.Do(r.Context(), ownerOf(r), work)
}

// ownerOf is the caller's team, or else its address.
func ownerOf(r *http.Request) string {
	if name := tenant.FromContext(r.Context()).Name(); name != "" {
		return "team " + name
	}
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	return host
}

func outOfMemory(what string) error {
	err := api.Errorf(http.StatusTooManyRequests, "busy", "the router has no memory left for %s (--max-memory-bytes)", what)
	err.RetryAfter = time.Second
	return err
}

// pace tells when a client counts as stalled: when it has fallen a second behind a megabyte
// a second. Only the time that the router spends waiting for it counts.
type pace struct{ behind time.Duration }

const stallAfter = time.Second

// transfer offers the hold while move waits for the client. If it is revoked, interrupt ends the wait.
func (p *pace) transfer(hold *budget.Hold, interrupt func(), move func() (int, error)) (int, error) {
	began := time.Now()
	hold.Offer(began.Add(stallAfter-p.behind), interrupt)
	n, err := move()
	p.behind = min(max(0, p.behind+time.Since(began)-time.Duration(n)*time.Microsecond), 2*stallAfter)
	if !hold.Keep() {
		return n, errRevoked
	}
	return n, err
}

var errRevoked = errors.New("the memory went to another request")
