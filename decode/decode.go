// Package decode runs a worker that generates tokens.
//
// An attempt waits in the prealloc queue until its pages are reserved, in the transfer
// queue until a prefill worker has filled them, and then for the batch. An attempt that
// names no prefill worker has its prompt computed here, in chunks beside the running streams.
package decode

import (
	"context"

	"google.golang.org/grpc"

	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/internal/worker"
	"github.com/baton-serving/baton/kvtransfer"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// Config is a worker's settings: a field for each flag of `baton decode`.
type Config = worker.Config

// Run serves until ctx ends, and then drains.
func Run(ctx context.Context, cfg Config) error {
	return worker.Run(ctx, cfg, stage.Decode, func(w *worker.Worker) worker.Role {
		return &role{
			worker:   w,
			receiver: kvtransfer.NewReceiver(w.TransferConfig(w.Guard.Connect), w.Guard.DialOptions()...),
		}
	})
}

type role struct {
	batonv1.UnimplementedWorkerServiceServer
	worker   *worker.Worker
	receiver *kvtransfer.Receiver
}

func (r *role) Run(ctx context.Context) error {
	r.receiver.Run(ctx)
	return nil
}

func (r *role) Decode(req *batonv1.DecodeRequest, stream grpc.ServerStreamingServer[batonv1.DecodeResponse]) error {
	send := func(event *batonv1.AttemptEvent) error { return stream.Send(&batonv1.DecodeResponse{Event: event}) }
	if req.GetPrefillWorkerId() == "" {
		return r.worker.ServeAttempt(stream.Context(), stage.Unified, req.GetAttempt(), send, r.generate)
	}
	return r.worker.ServeAttempt(stream.Context(), stage.Decode, req.GetAttempt(), send, func(ctx context.Context, attempt *worker.Attempt) error {
		return r.takeOver(ctx, attempt, req.GetPrefillWorkerId())
	})
}

// generate computes the prompt here.
func (r *role) generate(ctx context.Context, attempt *worker.Attempt) error {
	if _, err := attempt.Start(r.worker.Engine.Generate); err != nil {
		return err
	}
	return attempt.Relay(ctx, nil)
}
