package worker

import (
	"context"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/baton-serving/baton/internal/cluster/feature"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

const textFilePiece = 1 << 20

// service is the WorkerService methods that both roles have.
type service struct {
	Role
	worker *Worker
	// stop begins the worker's last drain.
	stop func()
}

func (s service) Describe(context.Context, *batonv1.DescribeRequest) (*batonv1.DescribeResponse, error) {
	m, info := s.worker.state.current(), s.worker.loaded.device.Info()
	if m == nil {
		return nil, errStarting
	}
	return &batonv1.DescribeResponse{
		WorkerId: m.ID,
		Model:    m.model,
		Capacity: s.worker.Engine.Capacity(),
		Device:   &batonv1.Device{Name: info.Name, Arithmetic: info.Arithmetic, Warning: info.Warning},
		Features: &batonv1.Features{Names: feature.Native()},
	}, nil
}

func (s service) GetTextFiles(_ *batonv1.GetTextFilesRequest, stream grpc.ServerStreamingServer[batonv1.GetTextFilesResponse]) error {
	for name, data := range s.worker.loaded.textFiles {
		for piece := range slices.Chunk(data, textFilePiece) {
			if err := stream.Send(&batonv1.GetTextFilesResponse{Name: name, Data: piece}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s service) WatchLoad(req *batonv1.WatchLoadRequest, stream grpc.ServerStreamingServer[batonv1.WatchLoadResponse]) error {
	m := s.worker.state.current()
	if m == nil {
		return errStarting
	}
	return s.worker.reportLoad(stream.Context(), m, req, func(report *batonv1.LoadReport) error {
		return stream.Send(&batonv1.WatchLoadResponse{Report: report})
	})
}

func (s service) Control(_ context.Context, req *batonv1.ControlRequest) (*batonv1.ControlResponse, error) {
	state := s.worker.state
	switch req.GetCommand() {
	case batonv1.Command_COMMAND_DRAIN:
		s.stop()
	case batonv1.Command_COMMAND_CORDON:
		state.update(func() { state.cordoned = true })
	case batonv1.Command_COMMAND_UNCORDON:
		state.update(func() { state.cordoned = false })
	case batonv1.Command_COMMAND_FLUSH_CACHE:
		s.worker.Engine.FlushCache()
	default:
		return nil, status.Errorf(codes.InvalidArgument, "unknown command %v", req.GetCommand())
	}
	s.worker.cfg.Log.Info("command carried out", "command", req.GetCommand())
	return &batonv1.ControlResponse{}, nil
}

type rolloutService struct {
	batonv1.UnimplementedRolloutServiceServer
	worker *Worker
}

func (s rolloutService) HoldDrain(ctx context.Context, req *batonv1.HoldDrainRequest) (*batonv1.HoldDrainResponse, error) {
	if err := s.worker.state.hold(ctx, req.GetWorkerId()); err != nil {
		return nil, err
	}
	return &batonv1.HoldDrainResponse{}, nil
}

func (s rolloutService) CheckWeights(ctx context.Context, req *batonv1.CheckWeightsRequest) (*batonv1.CheckWeightsResponse, error) {
	digest, err := s.worker.checkWeights(ctx, req.GetPath())
	switch {
	case ctx.Err() != nil:
		return nil, status.FromContextError(ctx.Err()).Err()
	case err != nil:
		return nil, status.Error(codes.InvalidArgument, printable(err))
	}
	return &batonv1.CheckWeightsResponse{Digest: digest}, nil
}
