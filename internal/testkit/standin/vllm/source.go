package vllm

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton-serving/baton/internal/testkit/standin"
)

// notifyTimeout bounds a message that nothing waits for.
const notifyTimeout = 5 * time.Second

// source is a decode engine's view of the KV that a prefill engine holds for one request.
type source struct {
	channel *channel
	peer    peer
	// settled says that the prefill engine will not be told to free the KV, again or at all.
	settled atomic.Bool
	// aborted is a job whose client went before it had its KV.
	aborted atomic.Pointer[standin.Job]

	// A request's choices share one read.
	once sync.Once
	kv   standin.KV
	err  error
}

// submit starts a job that imports its prompt, and returns it once the KV has come.
func (s *source) submit(ctx context.Context, request standin.Request) (*standin.Job, error) {
	engine := s.channel.engine
	request.Role = standin.Import
	job, err := engine.Submit(request)
	if err != nil {
		return nil, err
	}
	if err = s.fill(ctx, job); err == nil {
		return job, nil
	}
	job.Close()
	if ctx.Err() != nil {
		s.aborted.Store(job)
		return nil, err
	}
	if s.channel.config.LoadFailurePolicy == "recompute" {
		request.Role = standin.Local
		return engine.Submit(request)
	}
	s.channel.metrics.finished.WithLabelValues("error").Inc()
	return nil, errInternal
}

func (s *source) fill(ctx context.Context, job *standin.Job) error {
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	s.channel.spawn(func() { s.peer.keepAlive(waiting) })
	progress, err := job.Await(ctx, func(p standin.Progress) bool { return !p.Reserved.IsZero() })
	if err != nil {
		return err
	}
	s.once.Do(func() { s.kv, s.err = s.read(ctx, progress.Lacking) })
	if s.err == nil {
		job.Commit(s.kv, 0)
	}
	return s.err
}

// read moves the KV over both engines' links, and ends the lease.
func (s *source) read(ctx context.Context, tokens int) (standin.KV, error) {
	engine := s.channel.engine
	if err := engine.Pass(ctx, standin.Transfer); err != nil {
		return 0, err
	}
	moved := engine.ReserveLink(tokens)
	kv, err := s.peer.read(ctx, tokens)
	if err == nil || ctx.Err() == nil {
		s.abandon()
	}
	if err != nil {
		return 0, err
	}
	return kv, standin.SleepUntil(ctx, moved)
}

// abandon leaves the lease as it is.
func (s *source) abandon() { s.settled.Store(true) }

// close tells the prefill engine to free the KV, unless that is settled. It does not wait.
func (s *source) close() {
	if s.settled.Swap(true) {
		return
	}
	s.channel.spawn(func() {
		// It is the step loop that tells of an abort, so a frozen engine does not.
		if job := s.aborted.Load(); job != nil {
			_, _ = job.Await(s.channel.ctx, untilFinished)
		}
		s.peer.release(s.channel.ctx)
	})
}
