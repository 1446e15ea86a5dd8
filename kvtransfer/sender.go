package kvtransfer

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/baton-serving/baton/internal/cluster/fingerprint"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

const (
	// A handshake that comes before its attempt parks, for at most this many silences.
	parkSilences = 3
	maxParked    = 4096
)

// Sender is the prefill worker's end.
type Sender struct {
	cfg Config

	mu       sync.Mutex
	attempts map[string]*Outgoing
	parked   map[string]chan *Outgoing
	tickets  map[[ticketBytes]byte]*Outgoing
}

// NewSender returns a sender that takes handshakes on server.
func NewSender(cfg Config, server grpc.ServiceRegistrar) *Sender {
	s := &Sender{
		cfg:      cfg.withDefaults(),
		attempts: map[string]*Outgoing{},
		parked:   map[string]chan *Outgoing{},
		tickets:  map[[ticketBytes]byte]*Outgoing{},
	}
	batonv1.RegisterTransferServiceServer(server, transferService{sender: s})
	return s
}

// Expect opens the transfer of an attempt, which lasts until ctx ends. The caller must Close it.
func (s *Sender) Expect(ctx context.Context, attempt string) (*Outgoing, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.attempts[attempt] != nil {
		return nil, fmt.Errorf("attempt %q is already here", attempt)
	}
	out := newOutgoing(ctx, s, attempt)
	_, _ = rand.Read(out.ticket[:]) // never fails
	s.attempts[attempt] = out
	s.tickets[out.ticket] = out
	if early := s.parked[attempt]; early != nil {
		early <- out
		delete(s.parked, attempt)
	}
	return out, nil
}

func (s *Sender) forget(out *Outgoing) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.attempts, out.attempt)
	delete(s.tickets, out.ticket)
}

// await returns the attempt's transfer, parking until it is expected.
func (s *Sender) await(ctx context.Context, attempt string) (*Outgoing, error) {
	s.mu.Lock()
	if out := s.attempts[attempt]; out != nil {
		s.mu.Unlock()
		return out, nil
	}
	if len(s.parked) >= maxParked || s.parked[attempt] != nil {
		s.mu.Unlock()
		return nil, status.Error(codes.ResourceExhausted, "too many handshakes are waiting for their attempts")
	}
	arrived := make(chan *Outgoing, 1)
	s.parked[attempt] = arrived
	s.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, parkSilences*s.cfg.Silence)
	defer cancel()
	select {
	case out := <-arrived:
		return out, nil
	case <-ctx.Done():
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.parked[attempt] == arrived {
			delete(s.parked, attempt)
		}
		return nil, status.Errorf(codes.NotFound, "attempt %q never reached the prefill worker", attempt)
	}
}

type transferService struct {
	batonv1.UnimplementedTransferServiceServer
	sender *Sender
}

func (t transferService) Bootstrap(ctx context.Context, req *batonv1.BootstrapRequest) (*batonv1.BootstrapResponse, error) {
	cfg := t.sender.cfg
	if err := cfg.checkPair(req.GetFingerprint()); err != nil {
		return nil, err
	}
	if got := len(req.GetWanted()); got != len(cfg.Groups) {
		return nil, status.Errorf(codes.InvalidArgument, "the handshake has %d layer groups and the model %d", got, len(cfg.Groups))
	}
	if n := req.GetStripes(); n < 1 || n > maxStripes {
		return nil, status.Errorf(codes.InvalidArgument, "stripes must be from 1 to %d, got %d", maxStripes, n)
	}
	out, err := t.sender.await(ctx, req.GetAttemptId())
	if err != nil {
		return nil, err
	}
	// The weights may have changed while the handshake was parked.
	if err := cfg.checkPair(req.GetFingerprint()); err != nil {
		return nil, err
	}
	if !out.start(req) {
		return nil, status.Errorf(codes.Aborted, "attempt %q is over or has its decode worker", req.GetAttemptId())
	}
	return &batonv1.BootstrapResponse{Ticket: out.ticket[:]}, nil
}

func (c Config) checkPair(theirs *batonv1.Fingerprint) error {
	if fields := fingerprint.Differences(c.CurrentFingerprint(), theirs); len(fields) > 0 {
		return status.Errorf(codes.FailedPrecondition, "the two workers differ in %s", strings.Join(fields, ", "))
	}
	return nil
}

// Serve takes the receivers' connections until ctx ends, and then closes them and the listener.
func (s *Sender) Serve(ctx context.Context, listener net.Listener) error {
	var connections sync.WaitGroup
	defer connections.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			connections.Go(func() { s.serveConnection(ctx, conn) })
		case errors.Is(err, net.ErrClosed):
			return nil
		default:
			// Out of descriptors, most likely; those in use will come back.
			time.Sleep(s.cfg.heartbeat())
		}
	}
}

// serveConnection lends the connection to one attempt after another.
func (s *Sender) serveConnection(ctx context.Context, raw net.Conn) {
	defer raw.Close()
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()
	conn, err := s.cfg.secure(ctx, raw)
	if err != nil {
		return
	}
	var attach [attachBytes]byte
	for {
		if err := conn.SetDeadline(time.Now().Add(4 * idleConnectionLife)); err != nil {
			return
		}
		if _, err := io.ReadFull(conn, attach[:]); err != nil || string(attach[:len(attachMagic)]) != attachMagic {
			return
		}
		s.mu.Lock()
		out := s.tickets[[ticketBytes]byte(attach[len(attachMagic):])]
		s.mu.Unlock()
		if out == nil || !out.carry(conn, raw, int(attach[attachBytes-1])) {
			return
		}
	}
}
