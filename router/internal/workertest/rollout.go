package workertest

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// Holds counts the open calls of HoldDrain.
func (w *Worker) Holds() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.holds
}

// ReachDrainLimit answers every call of HoldDrain, now and later.
func (w *Worker) ReachDrainLimit() { close(w.drainLimit) }

// EndReports ends every load stream, now and later, as a worker does when it leaves.
func (w *Worker) EndReports() { close(w.leaving) }

func (w *Worker) HoldDrain(ctx context.Context, _ *batonv1.HoldDrainRequest) (*batonv1.HoldDrainResponse, error) {
	count := func(change int) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.holds += change
	}
	count(+1)
	defer count(-1)
	select {
	case <-w.drainLimit:
		return &batonv1.HoldDrainResponse{}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (w *Worker) CheckWeights(_ context.Context, req *batonv1.CheckWeightsRequest) (*batonv1.CheckWeightsResponse, error) {
	digest, ok := w.Checkpoints[req.GetPath()]
	if !ok {
		return nil, status.Errorf(codes.InvalidArgument, "%s: no such folder", req.GetPath())
	}
	return &batonv1.CheckWeightsResponse{Digest: digest}, nil
}
