package kvtransfer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

var errClosed = errors.New("the transfer was closed")

// Outgoing is one attempt's transfer at the prefill worker. One goroutine calls
// AwaitHandshake, Send for each piece of KV as it is computed, Finish and Close.
type Outgoing struct {
	sender  *Sender
	attempt string
	ticket  [ticketBytes]byte
	ctx     context.Context
	fail    context.CancelCauseFunc

	handshake chan struct{}
	wanted    []*batonv1.PageRange
	// frames is shared by the stripes, so a faster one carries more.
	frames  chan pageFrame
	trailer []byte // set before frames is closed
	ended   chan struct{}
	flight  flight
	stripes sync.WaitGroup

	mu            sync.Mutex
	attached      []bool
	missing       int
	attachTimeout *time.Timer
}

type pageFrame struct {
	header
	ids []int32
}

func newOutgoing(ctx context.Context, sender *Sender, attempt string) *Outgoing {
	o := &Outgoing{
		sender:    sender,
		attempt:   attempt,
		handshake: make(chan struct{}),
		frames:    make(chan pageFrame, 2*maxStripes),
		ended:     make(chan struct{}, maxStripes),
		flight:    flight{landed: make(chan struct{}, 1)},
	}
	o.ctx, o.fail = context.WithCancelCause(ctx)
	return o
}

// Context ends, with the reason as its cause, when the transfer can no longer succeed.
func (o *Outgoing) Context() context.Context { return o.ctx }

// AwaitHandshake waits until the decode worker has reserved its pages.
func (o *Outgoing) AwaitHandshake() error { return o.await(o.handshake) }

// Send queues those of the pages that the decode worker lacks. They, and their ids, must
// stay unchanged until Close returns. No page of a layer may be given twice.
func (o *Outgoing) Send(group, layer int, pages Pages) error {
	shape, wanted := o.sender.cfg.Groups[group], o.wanted[group]
	end := min(pages.First+len(pages.IDs), int(wanted.GetFirst())+int(wanted.GetCount()))
	perFrame := max(1, targetFrameBytes/shape.PageBytes)
	for first := max(pages.First, int(wanted.GetFirst())); first < end; first += perFrame {
		count := min(perFrame, end-first)
		frame := pageFrame{
			header: header{
				kind: framePages, group: uint16(group), layer: uint16(layer), heads: uint16(shape.KVHeads),
				firstPage: uint32(first), pages: uint32(count), length: uint32(count * shape.PageBytes),
			},
			ids: pages.IDs[first-pages.First:][:count],
		}
		o.flight.depart(int(frame.length))
		select {
		case o.frames <- frame:
		case <-o.ctx.Done():
			return context.Cause(o.ctx)
		}
	}
	return nil
}

// Finish sends the first token after the last page, and returns when the decode worker
// has checked everything.
func (o *Outgoing) Finish(first *batonv1.AttemptEvent) (*batonv1.Transfer, error) {
	summary, landed := o.flight.summary()
	for ; !landed; summary, landed = o.flight.summary() {
		if err := o.await(o.flight.landed); err != nil {
			return nil, err
		}
	}
	var err error
	if o.trailer, err = proto.Marshal(&batonv1.TransferTrailer{First: first, Transfer: summary}); err != nil {
		return nil, err
	}
	close(o.frames)
	for range len(o.attached) {
		if err := o.await(o.ended); err != nil {
			return nil, err
		}
	}
	return summary, nil
}

// Close aborts the transfer if it has not finished, and returns when nothing reads its
// pages any more. It does not wait for the peer.
func (o *Outgoing) Close() {
	o.sender.forget(o)
	o.mu.Lock()
	o.fail(errClosed)
	if o.attachTimeout != nil {
		o.attachTimeout.Stop()
	}
	o.mu.Unlock()
	o.stripes.Wait()
}

func (o *Outgoing) await(event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-o.ctx.Done():
		return context.Cause(o.ctx)
	}
}

// start takes the handshake, unless the transfer has one or is over.
func (o *Outgoing) start(req *batonv1.BootstrapRequest) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.attached != nil || o.ctx.Err() != nil {
		return false
	}
	o.wanted = req.GetWanted()
	o.missing = int(req.GetStripes())
	o.attached = make([]bool, o.missing)
	// The receiver may spend one silence on a stale connection before it dials again.
	limit := 2 * o.sender.cfg.Silence
	o.attachTimeout = time.AfterFunc(limit, func() {
		o.fail(fmt.Errorf("the decode worker did not connect to the KV port within %v", limit))
	})
	close(o.handshake)
	return true
}

// claim admits each stripe once, and none after Close has begun to wait.
func (o *Outgoing) claim(stripe int) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.ctx.Err() != nil || stripe >= len(o.attached) || o.attached[stripe] {
		return false
	}
	o.attached[stripe] = true
	if o.missing--; o.missing == 0 {
		o.attachTimeout.Stop()
	}
	o.stripes.Add(1)
	return true
}

// flight times the stretches in which any frame is unacknowledged. A socket buffer or a
// proxy takes bytes long before they arrive, so the time spent writing says too little.
type flight struct {
	landed chan struct{}

	mu     sync.Mutex
	frames int
	since  time.Time
	active time.Duration
	bytes  uint64
}

func (f *flight) depart(bytes int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.frames++; f.frames == 1 {
		f.since = time.Now()
	}
	f.bytes += uint64(bytes)
}

func (f *flight) land() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.frames == 0 {
		return errors.New("the decode worker acknowledged a frame that was not sent")
	}
	if f.frames--; f.frames == 0 {
		f.active += time.Since(f.since)
		select {
		case f.landed <- struct{}{}:
		default:
		}
	}
	return nil
}

func (f *flight) summary() (summary *batonv1.Transfer, landed bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return &batonv1.Transfer{Bytes: f.bytes, ActiveNanos: int64(f.active)}, f.frames == 0
}
