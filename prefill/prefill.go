// Package prefill runs a worker that computes prompts and hands their KV to decode workers.
//
// An attempt waits in the bootstrap queue, holding nothing, until its decode worker has
// reserved pages. It then waits for the batch and runs, while its KV is streamed layer by
// layer. Its first token goes straight to the router, and it stays in the inflight queue
// until the decode worker has acknowledged the last byte.
package prefill

import (
	"context"

	"google.golang.org/grpc"

	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/internal/worker"
	"github.com/baton-serving/baton/kvtransfer"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// Config is a worker's settings: a field for each flag of `baton prefill`.
type Config = worker.Config

// Run serves until ctx ends, and then drains.
func Run(ctx context.Context, cfg Config) error {
	return worker.Run(ctx, cfg, stage.Prefill, func(w *worker.Worker) worker.Role {
		return &role{worker: w, sender: kvtransfer.NewSender(w.TransferConfig(w.Guard.Accept), w.Server)}
	})
}

type role struct {
	batonv1.UnimplementedWorkerServiceServer
	worker *worker.Worker
	sender *kvtransfer.Sender
}

func (r *role) Run(ctx context.Context) error { return r.sender.Serve(ctx, r.worker.KVListener()) }

func (r *role) Prefill(req *batonv1.PrefillRequest, stream grpc.ServerStreamingServer[batonv1.PrefillResponse]) error {
	send := func(event *batonv1.AttemptEvent) error { return stream.Send(&batonv1.PrefillResponse{Event: event}) }
	return r.worker.ServeAttempt(stream.Context(), stage.Prefill, req.GetAttempt(), send, r.handOff)
}
