// Package bench loads an OpenAI-compatible server and reports what its clients would see.
package bench

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton-serving/baton/internal/cli/workload"
)

// Config describes a run.
type Config struct {
	Target Target
	Trace  workload.Trace
	// Concurrency, unless 0, closes the loop: that many clients each send their next request
	// when their last has ended, and the trace's arrival times are ignored.
	Concurrency int
	// Seed picks the prompts' tokens.
	Seed uint64
	SLO  SLO
	// Ended, unless nil, is called as each request ends, from any goroutine.
	Ended func()
	// Missed, unless nil, is called once for each request that fails or misses a limit, from any
	// goroutine. A late first token is reported when it was due.
	Missed func()
}

// SLO is a pair of latency limits. Zero is no limit.
type SLO struct{ TTFT, TPOT time.Duration }

// Run sends the trace. If ctx ends first, the report covers the requests that had ended.
func Run(ctx context.Context, cfg Config) (*Report, error) {
	c, err := connect(ctx, cfg.Target)
	if err != nil {
		return nil, err
	}
	defer c.http.CloseIdleConnections()
	r := &run{cfg: cfg, client: c, began: time.Now(), samples: make([]*sample, len(cfg.Trace.Requests))}
	if cfg.Concurrency > 0 {
		r.closedLoop(ctx)
	} else {
		r.openLoop(ctx)
	}
	return summarize(r, time.Since(r.began), ctx.Err() != nil), nil
}

type run struct {
	cfg    Config
	client *client
	began  time.Time
	// samples is nil for a request that was not sent or was interrupted.
	samples []*sample
}

// openLoop times each request from when it was due, so a load generator that falls behind
// makes the figures worse and never better.
func (r *run) openLoop(ctx context.Context) {
	var requests sync.WaitGroup
	defer requests.Wait()
	for i, request := range r.cfg.Trace.Requests {
		body, due := r.body(i), r.began.Add(request.Arrival)
		select {
		case <-time.After(time.Until(due)):
			requests.Go(func() { r.send(ctx, i, body, due) })
		case <-ctx.Done():
			return
		}
	}
}

func (r *run) closedLoop(ctx context.Context) {
	var clients sync.WaitGroup
	defer clients.Wait()
	var taken atomic.Int64
	for range min(r.cfg.Concurrency, len(r.samples)) {
		clients.Go(func() {
			for i := int(taken.Add(1)) - 1; i < len(r.samples) && ctx.Err() == nil; i = int(taken.Add(1)) - 1 {
				body := r.body(i)
				r.send(ctx, i, body, time.Now())
			}
		})
	}
}

func (r *run) body(i int) []byte {
	return r.client.target.body(r.cfg.Trace.Prompt(i, r.cfg.Seed), r.cfg.Trace.Requests[i].Output)
}

func (r *run) send(ctx context.Context, i int, body []byte, due time.Time) {
	s, missed := &sample{}, func() {}
	if r.cfg.Missed != nil {
		missed = sync.OnceFunc(r.cfg.Missed)
		if limit := r.cfg.SLO.TTFT; limit > 0 {
			s.overdue = time.AfterFunc(time.Until(due.Add(limit)), missed)
			defer s.overdue.Stop()
		}
	}
	r.client.stream(ctx, s, body, due)
	if s.problem != "" && ctx.Err() != nil {
		return
	}
	if !s.meets(r.cfg.SLO) {
		missed()
	}
	s.sent = due.Sub(r.began)
	if s.promptTokens == 0 {
		s.promptTokens = r.cfg.Trace.Requests[i].Input
	}
	r.samples[i] = s
	if r.cfg.Ended != nil {
		r.cfg.Ended()
	}
}
