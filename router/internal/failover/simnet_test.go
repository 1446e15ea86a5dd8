package failover_test

import (
	"math/rand/v2"
	"time"

	"github.com/baton-serving/baton/internal/testkit/clock"
)

// silence is how long an end takes to notice that a connection delivers nothing.
const silence = 4 * time.Second

// network is virtual time, and the chance that decides what happens in it.
type network struct {
	clock.Virtual
	*rand.Rand
}

func (n *network) upTo(most time.Duration) time.Duration { return time.Duration(n.Int64N(int64(most))) }

// run reports whether everything had happened by the deadline.
func (n *network) run(deadline time.Duration) bool {
	for n.Advance() {
		if n.Now() >= deadline {
			return false
		}
	}
	return true
}

// end is one side of a connection. As on TCP, messages keep their order however late they
// are, and none follows one that was dropped.
type end struct {
	network *network
	peer    *end
	// broken is called if the connection fails while this end is open.
	broken func()
	// leaky is a planted mistake: the end still takes messages once it is closed.
	leaky            bool
	closed, dropping bool
	lastArrival      time.Duration
}

func (n *network) connect() (*end, *end) {
	a, b := &end{network: n, broken: func() {}}, &end{network: n, broken: func() {}}
	a.peer, b.peer = b, a
	return a, b
}

func (e *end) send(deliver func()) {
	if e.closed || e.dropping {
		return
	}
	n, delay := e.network, time.Millisecond
	if n.IntN(20) == 0 {
		delay = 100 * time.Millisecond
	}
	e.lastArrival = max(e.lastArrival, n.Now()+n.upTo(delay))
	n.After(e.lastArrival-n.Now(), func() {
		if !e.peer.closed || e.peer.leaky {
			deliver()
		}
	})
}

// close tells the peer after all that was sent before.
func (e *end) close() {
	e.send(e.peer.fail)
	e.closed = true
}

func (e *end) fail() {
	if !e.closed {
		e.closed = true
		e.broken()
	}
}

// sever drops all later messages. The two ends notice apart, each within the given time.
func (e *end) sever(within time.Duration) {
	for _, side := range []*end{e, e.peer} {
		side.dropping = true
		e.network.After(e.network.upTo(within), side.fail)
	}
}
