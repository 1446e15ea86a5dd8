package attach

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/cluster/fingerprint"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// A Join that comes before its attempt waits for it, within these bounds.
const (
	earlyJoinTimeout = 12 * time.Second
	maxEarlyJoins    = 4096
)

// guest is a decode worker's Join. Once an attempt has taken it, that sends on its stream, and must end it.
type guest struct {
	grpc.ServerStreamingServer[batonv1.JoinResponse]
	fingerprint *batonv1.Fingerprint
	ended       chan error
}

func (g *guest) end(status error) { g.ended <- status }

// meetings brings each prefill attempt and its Join together, whichever comes first.
type meetings struct {
	mu    sync.Mutex
	rooms map[string]*room
	// guests counts the Joins that wait.
	guests int
}

type room struct {
	door  chan *guest
	users int
}

// enter returns the room of an attempt, which lasts while anyone is in it.
func (m *meetings) enter(attempt string, guests int) (door chan *guest, leave func(), err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.guests+guests > maxEarlyJoins {
		return nil, nil, status.Error(codes.ResourceExhausted, "too many decode workers are waiting for their attempts")
	}
	if m.rooms == nil {
		m.rooms = map[string]*room{}
	}
	r := m.rooms[attempt]
	if r == nil {
		r = &room{door: make(chan *guest)}
		m.rooms[attempt] = r
	}
	r.users++
	m.guests += guests
	return r.door, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.guests -= guests
		if r.users--; r.users == 0 {
			delete(m.rooms, attempt)
		}
	}, nil
}

// host waits for an attempt's decode worker, which must serve the same model.
func (m *meetings) host(ctx context.Context, attempt string, ours *batonv1.Fingerprint) (*guest, error) {
	door, leave, err := m.enter(attempt, 0)
	if err != nil {
		return nil, err
	}
	defer leave()
	select {
	case g := <-door:
		if fields := fingerprint.Differences(ours, g.fingerprint); len(fields) > 0 {
			mismatch := "the two workers differ in " + strings.Join(fields, ", ")
			g.end(status.Error(codes.FailedPrecondition, mismatch))
			return nil, fmt.Errorf("%w: %s", driver.ErrTransfer, mismatch)
		}
		return g, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// visit returns when an attempt has taken the guest.
func (m *meetings) visit(ctx context.Context, attempt string, g *guest) error {
	door, leave, err := m.enter(attempt, 1)
	if err != nil {
		return err
	}
	defer leave()
	ctx, cancel := context.WithTimeout(ctx, earlyJoinTimeout)
	defer cancel()
	select {
	case door <- g:
		return nil
	case <-ctx.Done():
		return status.Errorf(codes.NotFound, "attempt %q never reached the prefill worker", attempt)
	}
}

func (s *sidecar) Join(req *batonv1.JoinRequest, stream grpc.ServerStreamingServer[batonv1.JoinResponse]) error {
	g := &guest{ServerStreamingServer: stream, fingerprint: req.GetFingerprint(), ended: make(chan error, 1)}
	if err := s.meetings.visit(stream.Context(), req.GetAttemptId(), g); err != nil {
		return err
	}
	return <-g.ended
}
