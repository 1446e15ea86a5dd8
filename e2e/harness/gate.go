package harness

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/baton-serving/baton/internal/cluster/auth"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// Gate carries the routers' calls to a decode worker, and holds each answer just before a given
// token. A worker puts any number of tokens in a message, so a count of bytes could not do that.
// Heartbeats pass, and the connections break only when the worker dies.
type Gate struct {
	worker  *grpc.ClientConn
	before  int32
	holding atomic.Bool
}

// Gated starts a decode worker whose answers stop before a token. They never go on, so the
// test must kill it.
func (c *Cluster) Gated(before int32, flags ...string) (*Worker, *Gate) {
	c.t.Helper()
	w := c.Stranger(discovery.Decode, append(flags, flag("cluster", discovery.NewID(discovery.Decode)))...)
	g := &Gate{before: before}
	w.Address = g.start(c.t, w.Address, w.exited)
	c.registerWhileAlive(w, "")
	return c.admit(w), g
}

// Holding reports whether an answer has reached the token.
func (g *Gate) Holding() bool { return g.holding.Load() }

func (g *Gate) start(t testing.TB, target string, exited <-chan struct{}) (address string) {
	t.Helper()
	guard, err := auth.New(auth.Config{Secret: Secret})
	check(t, err)
	g.worker, err = grpc.NewClient("passthrough:///"+target, guard.DialOptions()...)
	check(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	server := grpc.NewServer(append(guard.ServerOptions(), grpc.UnknownServiceHandler(g.relay))...)
	go func() { _ = server.Serve(listener) }() // It ends with Stop.
	go func() {
		<-exited
		server.Stop()
		g.worker.Close()
	}()
	return listener.Addr().String()
}

// relay passes on a call with one request. An Empty keeps the fields that it does not know.
func (g *Gate) relay(_ any, router grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(router)
	headers, _ := metadata.FromIncomingContext(router.Context())
	ctx := metadata.NewOutgoingContext(router.Context(), headers)
	worker, err := g.worker.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, method)
	if err != nil {
		return err
	}
	var request emptypb.Empty
	if err := router.RecvMsg(&request); err != nil {
		return err
	}
	if err := worker.SendMsg(&request); err != nil {
		return err
	}
	for {
		var reply any = new(emptypb.Empty)
		if method == batonv1.WorkerService_Decode_FullMethodName {
			reply = new(batonv1.DecodeResponse)
		}
		if err := worker.RecvMsg(reply); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if decoded, ok := reply.(*batonv1.DecodeResponse); ok && slices.Contains(decoded.GetEvent().GetTokens(), g.before) {
			return g.hold(ctx, router, decoded.GetEvent())
		}
		if err := router.SendMsg(reply); err != nil {
			return err
		}
	}
}

// hold sends the part of an event that comes before the token, and then nothing.
func (g *Gate) hold(ctx context.Context, router grpc.ServerStream, event *batonv1.AttemptEvent) error {
	n := slices.Index(event.Tokens, g.before)
	event.Tokens, event.Logprobs = event.Tokens[:n], event.Logprobs[:min(n, len(event.Logprobs))]
	event.Result = batonv1.Result_RESULT_UNSPECIFIED
	if err := router.SendMsg(&batonv1.DecodeResponse{Event: event}); err != nil {
		return err
	}
	g.holding.Store(true)
	<-ctx.Done()
	return ctx.Err()
}
