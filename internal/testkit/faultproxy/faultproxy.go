// Package faultproxy is a loopback TCP proxy for tests, which holds, damages, slows or
// cuts what passes through it. Byte counts are of replies, the bytes from the target, over
// all connections together.
package faultproxy

import (
	"net"
	"sync"
	"testing"
	"time"
)

const never = -1

// Proxy forwards connections to one target until the test ends.
type Proxy struct {
	listener net.Listener
	wg       sync.WaitGroup

	mu       sync.Mutex
	wake     *sync.Cond
	target   string
	links    map[*link]struct{}
	accepted int
	replied  int
	holdAt   int
	flipAt   int
	holding  bool
	frozen   bool
	closed   bool
	rate     int
	nextSend time.Time
}

type link struct {
	client, server net.Conn
	cut            bool
}

// Start listens on a free loopback port.
func Start(t testing.TB, target string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &Proxy{listener: listener, target: target, links: map[*link]struct{}{}, holdAt: never, flipAt: never}
	p.wake = sync.NewCond(&p.mu)
	p.wg.Go(p.accept)
	t.Cleanup(func() {
		listener.Close()
		p.change(func() { p.closed = true })
		p.Cut()
		p.wg.Wait()
	})
	return p
}

// Address is the host and port to dial in place of the target.
func (p *Proxy) Address() string { return p.listener.Addr().String() }

// Retarget sends new connections elsewhere. An empty target hangs up on them.
func (p *Proxy) Retarget(target string) { p.change(func() { p.target = target }) }

// HoldAfter lets n more bytes through and keeps the rest until Release.
func (p *Proxy) HoldAfter(n int) { p.change(func() { p.holdAt = p.replied + n }) }

// Freeze stops both directions of every connection, new ones too, and closes none.
func (p *Proxy) Freeze() { p.change(func() { p.frozen = true }) }

// Release ends HoldAfter and Freeze, and delivers what they kept.
func (p *Proxy) Release() { p.change(func() { p.holdAt, p.holding, p.frozen = never, false, false }) }

// FlipAfter lets n more bytes through and inverts the next one.
func (p *Proxy) FlipAfter(n int) { p.change(func() { p.flipAt = p.replied + n }) }

// Limit caps the speed of replies; 0 lifts the cap.
func (p *Proxy) Limit(bytesPerSecond int) { p.change(func() { p.rate = bytesPerSecond }) }

// Cut closes the open connections.
func (p *Proxy) Cut() {
	p.change(func() {
		for l := range p.links {
			p.drop(l)
		}
	})
}

// Stats describe a proxy at one moment.
type Stats struct {
	// Accepted counts all connections so far.
	Accepted int
	Replied  int
	// Holding reports that HoldAfter is keeping bytes back.
	Holding bool
}

// Stats returns the present counts.
func (p *Proxy) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	return Stats{Accepted: p.accepted, Replied: p.replied, Holding: p.holding}
}

func (p *Proxy) change(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
	p.wake.Broadcast()
}

func (p *Proxy) drop(l *link) {
	l.cut = true
	l.client.Close()
	l.server.Close()
	delete(p.links, l)
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		var target string
		p.change(func() { target = p.target })
		server, err := net.Dial("tcp", target)
		if err != nil {
			client.Close()
			continue
		}
		l := &link{client: client, server: server}
		p.change(func() {
			p.accepted++
			p.links[l] = struct{}{}
			if p.closed {
				p.drop(l)
			}
		})
		p.wg.Go(func() { p.pump(l, client, server, false) })
		p.wg.Go(func() { p.pump(l, server, client, true) })
	}
}

func (p *Proxy) pump(l *link, from, to net.Conn, reply bool) {
	defer p.change(func() {
		for p.frozen && !l.cut { // a partition hides a close, too
			p.wake.Wait()
		}
		p.drop(l)
	})
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		for data := buffer[:n]; len(data) > 0; {
			size, delay := p.admit(l, data, reply)
			time.Sleep(delay)
			if _, err := to.Write(data[:size]); err != nil || size == 0 {
				return
			}
			data = data[size:]
		}
		if err != nil {
			return
		}
	}
}

// admit waits until some of data may pass, and says how much and how soon. Once the link
// is cut, that is nothing.
func (p *Proxy) admit(l *link, data []byte, reply bool) (size int, delay time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for !l.cut && (p.frozen || reply && p.replied == p.holdAt) {
		p.holding = p.holding || !p.frozen
		p.wake.Wait()
	}
	if l.cut {
		return 0, 0
	}
	size = len(data)
	if !reply {
		return size, 0
	}
	if p.holdAt != never {
		size = min(size, p.holdAt-p.replied)
	}
	if at := p.flipAt - p.replied; at >= 0 && at < size {
		data[at] ^= 0xff
	}
	p.replied += size
	return size, p.pace(size)
}

// pace lets the schedule lag a little, so that oversleeping does not lower the rate.
func (p *Proxy) pace(size int) time.Duration {
	if p.rate == 0 {
		return 0
	}
	if time.Since(p.nextSend) > 20*time.Millisecond {
		p.nextSend = time.Now()
	}
	p.nextSend = p.nextSend.Add(time.Duration(size) * time.Second / time.Duration(p.rate))
	return time.Until(p.nextSend)
}
