package server

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"syscall"
)

// Listener returns one whose connections streams can write to without blocking. It goes
// beneath TLS, and its server needs ConnContext.
func Listener(tcp *net.TCPListener) net.Listener { return listener{tcp} }

type listener struct{ *net.TCPListener }

func (l listener) Accept() (net.Conn, error) {
	conn, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	s := &socket{TCPConn: conn}
	s.raw, _ = conn.SyscallConn() // it fails only for a nil connection
	s.writeOnce = s.tryWrite
	return s, nil
}

type socketKey struct{}

// ConnContext lets handlers find the connections of Listener.
func ConnContext(ctx context.Context, conn net.Conn) context.Context {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return context.WithValue(ctx, socketKey{}, conn)
}

func socketOf(ctx context.Context) *socket { return ctx.Value(socketKey{}).(*socket) }

// socket is a client's connection. While it is buffering, a write keeps what the kernel will
// not take at once, where net/http's writes would block or else fail for good.
type socket struct {
	*net.TCPConn
	raw syscall.RawConn
	// writeOnce is tryWrite, bound once so that a write allocates nothing.
	writeOnce func(fd uintptr) bool

	mu        sync.Mutex
	buffering bool
	unsent    []byte
	// offered and failure are the argument and the results of tryWrite.
	offered []byte
	failure error
}

func (s *socket) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.buffering {
		return s.TCPConn.Write(data)
	}
	s.offered = data
	if len(s.unsent) == 0 {
		if err := s.raw.Write(s.writeOnce); err != nil || s.failure != nil {
			return 0, errors.Join(err, s.failure)
		}
	}
	s.unsent, s.offered = append(s.unsent, s.offered...), nil
	return len(data), nil
}

func (s *socket) tryWrite(fd uintptr) (done bool) {
	switch n, err := syscall.Write(int(fd), s.offered); {
	case err == nil:
		s.offered = s.offered[n:]
	case !errors.Is(err, syscall.EAGAIN) && !errors.Is(err, syscall.EINTR):
		s.failure = err
	}
	return true
}

// buffer makes writes return at once.
func (s *socket) buffer() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.buffering = true
}

// drain waits until the kernel has taken all that was kept, and makes writes block again.
func (s *socket) drain() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.unsent) > 0 {
		_, err = s.TCPConn.Write(s.unsent)
	}
	s.buffering, s.unsent = false, nil
	return err
}

// clogged reports whether anything is kept.
func (s *socket) clogged() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.unsent) > 0
}
