package prefill

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton-serving/baton/internal/engine"
	"github.com/baton-serving/baton/internal/observe/metrics"
	"github.com/baton-serving/baton/internal/worker"
	"github.com/baton-serving/baton/kvtransfer"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// handOff takes an attempt from the bootstrap queue to the decode worker's acknowledgement.
func (r *role) handOff(ctx context.Context, attempt *worker.Attempt) error {
	tasks, ctx := errgroup.WithContext(ctx)
	out, err := r.sender.Expect(ctx, attempt.Spec.GetId())
	if err != nil {
		return &worker.TransferError{Phase: metrics.BootstrapFailed, Err: err}
	}
	defer out.Close()
	if err := attempt.Bootstrap(out.AwaitHandshake); err != nil {
		return err
	}
	job, err := attempt.Start(r.worker.Engine.Prefill)
	if err != nil {
		return err
	}

	first := make(chan *batonv1.AttemptEvent, 1)
	tasks.Go(func() error {
		return attempt.Relay(ctx, func(event *batonv1.AttemptEvent) {
			if len(event.GetTokens()) > 0 {
				first <- firstToken(event)
			}
		})
	})
	tasks.Go(func() error {
		defer attempt.Transferring(ctx)()
		summary, err := transfer(job, out, first)
		if err != nil {
			return &worker.TransferError{Phase: metrics.TransferFailed, Err: err}
		}
		r.worker.Metrics.ObserveTransfer(summary.GetBytes(), time.Duration(summary.GetActiveNanos()))
		job.HandedOff(summary)
		return nil
	})
	return tasks.Wait()
}

// firstToken is the part of an event that the decode worker sends again.
func firstToken(event *batonv1.AttemptEvent) *batonv1.AttemptEvent {
	return &batonv1.AttemptEvent{
		Position:       event.GetPosition(),
		Tokens:         event.GetTokens(),
		Logprobs:       event.GetLogprobs(),
		PromptLogprobs: event.GetPromptLogprobs(),
		CachedTokens:   event.GetCachedTokens(),
	}
}

// transfer sends each layer's pages as the engine writes them, and then the first token.
func transfer(job *engine.Job, out *kvtransfer.Outgoing, first <-chan *batonv1.AttemptEvent) (*batonv1.Transfer, error) {
	ctx := out.Context()
	type groupLayer struct{ group, layer int }
	sent := map[groupLayer]int{}
	for progress := (engine.KVProgress{}); !progress.Complete; {
		if err := job.AwaitKV(ctx, &progress); err != nil {
			if ctx.Err() != nil {
				return nil, context.Cause(ctx)
			}
			return nil, err
		}
		for g, group := range progress.Groups {
			for layer, written := range group.Written {
				from := max(sent[groupLayer{g, layer}], group.First)
				if written <= from {
					continue
				}
				if err := out.Send(g, layer, kvtransfer.Pages{First: from, IDs: group.Pages[from:written]}); err != nil {
					return nil, err
				}
				sent[groupLayer{g, layer}] = written
			}
		}
	}
	select {
	case event := <-first:
		return out.Finish(event)
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
