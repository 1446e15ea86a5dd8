package member

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

const textFilePiece = 1 << 20

// service is the WorkerService methods that all workers have.
type service struct {
	batonv1.WorkerServiceServer
	node  *Node
	flush func(context.Context) error
	// stop begins the worker's last drain.
	stop func()
}

func (s service) Describe(context.Context, *batonv1.DescribeRequest) (*batonv1.DescribeResponse, error) {
	m := s.node.state.current()
	if m == nil {
		return nil, ErrStarting
	}
	// A router takes an answer as proof that the worker has survived its requests.
	if s.node.state.isLost(m) {
		return nil, errLost
	}
	return m.offer.Description, nil
}

func (s service) GetTextFiles(_ *batonv1.GetTextFilesRequest, stream grpc.ServerStreamingServer[batonv1.GetTextFilesResponse]) error {
	m := s.node.state.current()
	if m == nil {
		return ErrStarting
	}
	for name, data := range m.offer.TextFiles {
		pieces := slices.Collect(slices.Chunk(data, textFilePiece))
		if len(data) == 0 {
			pieces = [][]byte{nil} // an empty template is not an absent one
		}
		for _, piece := range pieces {
			if err := stream.Send(&batonv1.GetTextFilesResponse{Name: name, Data: piece}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s service) WatchLoad(req *batonv1.WatchLoadRequest, stream grpc.ServerStreamingServer[batonv1.WatchLoadResponse]) error {
	m := s.node.state.current()
	if m == nil {
		return ErrStarting
	}
	return s.node.reportLoad(stream.Context(), m, req, func(report *batonv1.LoadReport) error {
		return stream.Send(&batonv1.WatchLoadResponse{Report: report})
	})
}

func (s service) Control(ctx context.Context, req *batonv1.ControlRequest) (*batonv1.ControlResponse, error) {
	state := s.node.state
	switch req.GetCommand() {
	case batonv1.Command_COMMAND_DRAIN:
		s.stop()
	case batonv1.Command_COMMAND_CORDON:
		state.update(func() { state.cordoned = true })
	case batonv1.Command_COMMAND_UNCORDON:
		state.update(func() { state.cordoned = false })
	case batonv1.Command_COMMAND_FLUSH_CACHE:
		if err := s.flush(ctx); err != nil {
			return nil, status.Error(codes.Internal, Printable(err))
		}
	default:
		return nil, status.Errorf(codes.InvalidArgument, "unknown command %v", req.GetCommand())
	}
	s.node.Log.Info("command carried out", "command", req.GetCommand())
	return &batonv1.ControlResponse{}, nil
}

type rolloutService struct {
	batonv1.UnimplementedRolloutServiceServer
	node  *Node
	check func(ctx context.Context, path string) (digest string, err error)
}

func (s rolloutService) HoldDrain(ctx context.Context, req *batonv1.HoldDrainRequest) (*batonv1.HoldDrainResponse, error) {
	if err := s.node.state.hold(ctx, req.GetWorkerId()); err != nil {
		return nil, err
	}
	return &batonv1.HoldDrainResponse{}, nil
}

func (s rolloutService) CheckWeights(ctx context.Context, req *batonv1.CheckWeightsRequest) (*batonv1.CheckWeightsResponse, error) {
	if s.check == nil {
		return nil, status.Error(codes.Unimplemented, "the worker cannot replace its weights")
	}
	digest, err := s.check(ctx, req.GetPath())
	switch {
	case ctx.Err() != nil:
		return nil, status.FromContextError(ctx.Err()).Err()
	case err != nil:
		return nil, status.Error(codes.InvalidArgument, Printable(err))
	}
	return &batonv1.CheckWeightsResponse{Digest: digest}, nil
}

// Printable makes a message fit for a protobuf string. It may quote the bytes of a damaged file.
func Printable(err error) string { return strings.ToValidUTF8(err.Error(), "\uFFFD") }
