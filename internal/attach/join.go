package attach

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/baton-serving/baton/internal/attach/driver"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// cleanUpTimeout is how long a Join may outlive its attempt, and how long a release may take.
const cleanUpTimeout = 3 * time.Second

// prefill is a decode attempt's Join. It outlives the attempt, because a handoff may be on its way
// whose KV only this engine can free.
type prefill struct {
	engine driver.Driver
	// fail ends the attempt, and leave the Join.
	fail  context.CancelCauseFunc
	leave context.CancelFunc

	// offered is closed once handoff is set, computed once logprobs and cached are, and ended with the Join.
	offered, computed, ended chan struct{}
	handoff                  driver.Handoff
	logprobs                 []*batonv1.Logprobs
	cached                   uint32
	// used says that the engine has been given the handoff. It belongs to the attempt, and then to cleanUp.
	used bool

	mu sync.Mutex
	// unneeded says that the attempt can do without the prefill worker from now on.
	unneeded bool
}

// joinPrefill lets a prefill worker begin. If that fails while it is needed, it ends ctx through fail.
func (s *sidecar) joinPrefill(ctx context.Context, a *attempt, id string, fail context.CancelCauseFunc) (*prefill, error) {
	member, err := s.FindPrefill(ctx, id)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", driver.ErrTransfer, err)
	}
	client, err := s.peers.client(member, s.Guard.DialOptions)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", driver.ErrTransfer, err)
	}
	p := &prefill{engine: a.engine, fail: fail, offered: make(chan struct{}), computed: make(chan struct{}), ended: make(chan struct{})}
	ctx, p.leave = context.WithCancel(context.WithoutCancel(ctx))
	// Nothing shows when the KV of a whole answer has come, so its prefill worker is not kept waiting.
	leaveEarly := a.course.answer != streamed
	request := &batonv1.JoinRequest{AttemptId: a.spec.GetId(), Fingerprint: a.fingerprint()}
	go func() {
		defer close(p.ended)
		stream, err := client.Join(ctx, request)
		if err == nil {
			err = p.follow(stream, leaveEarly)
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		if err != nil && !p.unneeded {
			p.fail(joinError(err))
		}
	}()
	return p, nil
}

func (p *prefill) follow(stream grpc.ServerStreamingClient[batonv1.JoinResponse], leaveEarly bool) error {
	for !isClosed(p.computed) {
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		p.logprobs = append(p.logprobs, response.GetPromptLogprobs()...)
		if response.GetComputed() {
			p.cached = response.GetCachedTokens()
			close(p.computed)
		}
		if handoff := response.GetHandoff(); len(handoff) > 0 && p.handoff == nil {
			p.handoff = handoff
			close(p.offered)
		}
	}
	if p.handoff == nil {
		return errors.New("it sent no handoff")
	}
	p.mu.Lock()
	done := p.unneeded || leaveEarly
	p.mu.Unlock()
	if done {
		p.leave()
		return nil
	}
	if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// joinError blames the transfer, unless the prefill engine has refused a forwarded request.
func joinError(err error) error {
	ended := status.Convert(err)
	for _, detail := range ended.Details() {
		if reply, ok := detail.(*batonv1.Reply); ok {
			return &driver.StatusError{Status: int(reply.GetStatus()), ContentType: reply.GetContentType(), Body: reply.GetData(), Message: ended.Message()}
		}
	}
	return fmt.Errorf("%w: the prefill worker: %s", driver.ErrTransfer, ended.Message())
}

// awaitHandoff returns a handoff that the caller must give to the engine.
func (p *prefill) awaitHandoff(ctx context.Context) (driver.Handoff, error) {
	select {
	case <-p.offered:
		p.used = true
		return p.handoff, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (p *prefill) awaitLogprobs(ctx context.Context) ([]*batonv1.Logprobs, error) {
	select {
	case <-p.computed:
		return p.logprobs, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// cachedTokens is 0 until the prefill engine has answered.
func (p *prefill) cachedTokens() uint32 {
	if !isClosed(p.computed) {
		return 0
	}
	return p.cached
}

// acknowledge lets the prefill worker go. Leaving before its engine has answered would abort that call.
func (p *prefill) acknowledge() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unneeded = true
	if isClosed(p.computed) {
		p.leave()
	}
}

// cleanUp follows the attempt. A router closes both streams of an attempt together, so the prefill
// worker soon ends the Join by itself.
func (p *prefill) cleanUp() {
	p.acknowledge()
	defer time.AfterFunc(cleanUpTimeout, p.leave).Stop()
	<-p.ended
	p.leave()
	if p.handoff != nil && !p.used {
		ctx, cancel := context.WithTimeout(context.Background(), cleanUpTimeout)
		defer cancel()
		_ = p.engine.Release(ctx, p.handoff) // the KV is also freed when its lease runs out
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
