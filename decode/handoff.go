package decode

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton-serving/baton/internal/engine"
	"github.com/baton-serving/baton/internal/observe/metrics"
	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/internal/worker"
	"github.com/baton-serving/baton/kvtransfer"
)

// takeOver generates from a prompt that a prefill worker computes.
func (r *role) takeOver(ctx context.Context, attempt *worker.Attempt, prefillID string) error {
	job, err := attempt.Start(r.worker.Engine.Reserve)
	if err != nil {
		return err
	}
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return attempt.Relay(ctx, nil) })
	tasks.Go(func() error {
		defer attempt.Transferring(ctx)()
		return r.fetch(ctx, job, attempt.Spec.GetId(), prefillID)
	})
	return tasks.Wait()
}

// fetch takes a job through the prealloc and transfer queues.
func (r *role) fetch(ctx context.Context, job *engine.Job, attemptID, prefillID string) error {
	grant, err := job.AwaitGrant(ctx)
	if err != nil {
		return err
	}
	in, err := r.bootstrap(ctx, grant, attemptID, prefillID)
	if err != nil {
		return &worker.TransferError{Phase: metrics.BootstrapFailed, Err: err}
	}
	began := time.Now()
	trailer, err := in.Receive(ctx)
	if err != nil {
		return &worker.TransferError{Phase: metrics.TransferFailed, Err: err}
	}
	summary := trailer.GetTransfer()
	moving := time.Duration(summary.GetActiveNanos())
	if moving > time.Since(began)/2 {
		job.Blame(stage.Link)
	}
	r.worker.Metrics.ObserveTransfer(summary.GetBytes(), moving)
	return job.Commit(trailer.GetFirst(), summary)
}

func (r *role) bootstrap(ctx context.Context, grant engine.Grant, attemptID, prefillID string) (*kvtransfer.Incoming, error) {
	member, err := r.worker.FindPrefill(ctx, prefillID)
	if err != nil {
		return nil, err
	}
	pages := make([]kvtransfer.Pages, len(grant.Lacking))
	for g, run := range grant.Lacking {
		pages[g] = kvtransfer.Pages{First: run.First, IDs: run.Pages}
	}
	peer := kvtransfer.Peer{ID: member.ID, Address: member.Address, KVAddress: member.KVAddress}
	return r.receiver.Bootstrap(ctx, peer, attemptID, pages)
}
