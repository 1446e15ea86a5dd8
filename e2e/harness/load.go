package harness

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
)

// Case is a request and its right answer.
type Case struct {
	Request JSON
	Want    Answer
}

// Load is a set of clients that repeat cases. Any failure or wrong answer fails the test.
type Load struct {
	t         testing.TB
	completed atomic.Int64
	retried   atomic.Int64
	stopping  atomic.Bool
	wg        sync.WaitGroup
}

// StartLoad keeps a number of requests in flight until Stop.
func (c *Client) StartLoad(clients int, cases []Case) *Load {
	return c.StartLoadFunc(clients, func(ctx context.Context, i int) (Answer, error) {
		next := cases[i%len(cases)]
		got, err := c.Try(ctx, next.Request)
		if err == nil {
			err = got.Diff(next.Want)
		}
		return got, err
	})
}

// StartLoadFunc is StartLoad for requests that ask sends and checks. Each client counts i up from its own number.
func (c *Client) StartLoadFunc(clients int, ask func(ctx context.Context, i int) (Answer, error)) *Load {
	l := &Load{t: c.t}
	ctx, cancel := context.WithCancel(context.Background())
	c.t.Cleanup(func() { cancel(); l.wg.Wait() })
	for client := range clients {
		l.wg.Go(func() {
			for i := client; !l.stopping.Load(); i++ {
				got, err := ask(ctx, i)
				if err != nil {
					c.t.Errorf("under load: %v (%+v)", err, got.Timings)
					l.stopping.Store(true)
				}
				if got.Timings.Attempts > 1 {
					l.retried.Add(1)
				}
				l.completed.Add(1)
			}
		})
	}
	return l
}

// AwaitMore waits for n more answers.
func (l *Load) AwaitMore(n int) {
	l.t.Helper()
	goal := l.completed.Load() + int64(n)
	Await(l.t, "requests complete", func() bool { return l.completed.Load() >= goal || l.stopping.Load() })
	if l.stopping.Load() {
		l.t.FailNow()
	}
}

// Stop lets the requests in flight finish, and returns how many there were in all, and how
// many took more than one attempt.
func (l *Load) Stop() (completed, retried int) {
	l.stopping.Store(true)
	l.wg.Wait()
	return int(l.completed.Load()), int(l.retried.Load())
}
