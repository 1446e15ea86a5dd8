package kvtransfer

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// idleConnectionLife is how long an unused connection is kept.
const idleConnectionLife = 20 * time.Second

// Peer is a prefill worker. Connections are pooled by all three fields, so a new process on
// an old address starts afresh.
type Peer struct {
	ID string
	// Address is for gRPC, and KVAddress for pages.
	Address, KVAddress string
}

// Receiver is the decode worker's end.
type Receiver struct {
	cfg         Config
	dialOptions []grpc.DialOption

	mu    sync.Mutex
	links map[Peer]*link
}

// link is the connections to one peer.
type link struct {
	peer    Peer
	control *grpc.ClientConn

	// Guarded by Receiver.mu.
	users    int
	lastUsed time.Time
	idle     []connection // oldest first
}

type connection struct {
	net.Conn
	// raw is what gets closed, since closing a TLS connection can wait for the peer.
	raw       net.Conn
	idleSince time.Time
}

// NewReceiver returns a receiver, which must be Run.
func NewReceiver(cfg Config, dialOptions ...grpc.DialOption) *Receiver {
	return &Receiver{cfg: cfg.withDefaults(), dialOptions: dialOptions, links: map[Peer]*link{}}
}

// Run closes connections as they fall out of use, and all unused ones when ctx ends.
func (r *Receiver) Run(ctx context.Context) {
	sweep := time.NewTicker(idleConnectionLife / 4)
	defer sweep.Stop()
	for {
		select {
		case now := <-sweep.C:
			r.closeIdle(now.Add(-idleConnectionLife))
		case <-ctx.Done():
			r.closeIdle(time.Now().Add(time.Second))
			return
		}
	}
}

func (r *Receiver) closeIdle(before time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for peer, l := range r.links {
		for len(l.idle) > 0 && l.idle[0].idleSince.Before(before) {
			_ = l.idle[0].raw.Close()
			l.idle = l.idle[1:]
		}
		if l.users == 0 && l.lastUsed.Before(before) {
			_ = l.control.Close()
			delete(r.links, peer)
		}
	}
}

// Bootstrap asks peer for an attempt's KV. grant has, for each group, the pages that the
// receiver lacks. The caller must call Receive on the result.
func (r *Receiver) Bootstrap(ctx context.Context, peer Peer, attempt string, grant []Pages) (*Incoming, error) {
	l, err := r.acquire(peer)
	if err != nil {
		return nil, err
	}
	in := newIncoming(r, l, attempt, grant)
	req := &batonv1.BootstrapRequest{AttemptId: attempt, Fingerprint: r.cfg.CurrentFingerprint(), Stripes: uint32(in.stripes)}
	for _, pages := range grant {
		req.Wanted = append(req.Wanted, &batonv1.PageRange{First: uint32(pages.First), Count: uint32(len(pages.IDs))})
	}
	ctx, cancel := context.WithTimeout(ctx, (parkSilences+1)*r.cfg.Silence)
	defer cancel()
	reply, err := batonv1.NewTransferServiceClient(l.control).Bootstrap(ctx, req)
	if err != nil {
		r.release(l)
		return nil, fmt.Errorf("handshake with %s: %s", peer.ID, status.Convert(err).Message())
	}
	copy(in.ticket[:], reply.GetTicket())
	return in, nil
}

func (r *Receiver) acquire(peer Peer) (*link, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	l := r.links[peer]
	if l == nil {
		control, err := grpc.NewClient(peer.Address, r.dialOptions...)
		if err != nil {
			return nil, err
		}
		l = &link{peer: peer, control: control}
		r.links[peer] = l
	}
	l.users++
	return l, nil
}

func (r *Receiver) release(l *link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	l.users--
	l.lastUsed = time.Now()
}

// attach binds a connection to one stripe of an attempt, reusing an idle one if it is alive.
func (r *Receiver) attach(ctx context.Context, l *link, ticket [ticketBytes]byte, stripe int) (connection, error) {
	message := slices.Concat([]byte(attachMagic), ticket[:], []byte{byte(stripe)})
	if conn, ok := r.takeIdle(l); ok && conn.attach(ctx, message, r.cfg.Silence) == nil {
		return conn, nil
	}
	dialer := net.Dialer{Timeout: r.cfg.Silence}
	raw, err := dialer.DialContext(ctx, "tcp", l.peer.KVAddress)
	if err != nil {
		return connection{}, err
	}
	conn := connection{raw: raw}
	if conn.Conn, err = r.cfg.secure(ctx, raw); err != nil {
		return connection{}, err
	}
	return conn, conn.attach(ctx, message, r.cfg.Silence)
}

// takeIdle takes the newest connection, so that surplus ones age out.
func (r *Receiver) takeIdle(l *link) (connection, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(l.idle) == 0 {
		return connection{}, false
	}
	conn := l.idle[len(l.idle)-1]
	l.idle = l.idle[:len(l.idle)-1]
	return conn, true
}

func (r *Receiver) putIdle(l *link, conn connection) {
	r.mu.Lock()
	defer r.mu.Unlock()
	conn.idleSince = time.Now()
	l.idle = append(l.idle, conn)
}

// attach closes the connection if it fails.
func (c connection) attach(ctx context.Context, message []byte, limit time.Duration) error {
	defer context.AfterFunc(ctx, func() { _ = c.raw.Close() })()
	var reply [1]byte
	err := c.SetDeadline(time.Now().Add(limit))
	if err == nil {
		_, err = c.Write(message)
	}
	if err == nil {
		_, err = io.ReadFull(c, reply[:])
	}
	if err == nil && reply[0] != replyAttached {
		err = fmt.Errorf("unknown reply %#x", reply[0])
	}
	if err != nil {
		_ = c.raw.Close()
		return fmt.Errorf("attach to %s: %w", c.RemoteAddr(), err)
	}
	return nil
}
