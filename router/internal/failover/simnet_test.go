package failover_test

import (
	"container/heap"
	"math/rand/v2"
	"time"
)

// silence is how long an end takes to notice that a connection delivers nothing.
const silence = 4 * time.Second

// clock runs events in virtual time, and of equal times in the order they were planned.
type clock struct {
	*rand.Rand
	now     time.Duration
	planned int
	events  events
}

type event struct {
	at    time.Duration
	order int
	do    func()
}

type events []event

func (e events) Len() int { return len(e) }
func (e events) Less(i, j int) bool {
	return e[i].at < e[j].at || e[i].at == e[j].at && e[i].order < e[j].order
}
func (e events) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)   { *e = append(*e, x.(event)) }
func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

func (c *clock) after(delay time.Duration, do func()) {
	c.planned++
	heap.Push(&c.events, event{c.now + delay, c.planned, do})
}

func (c *clock) upTo(most time.Duration) time.Duration { return time.Duration(c.Int64N(int64(most))) }

// run reports whether everything had happened by the deadline.
func (c *clock) run(deadline time.Duration) bool {
	for len(c.events) > 0 && c.now < deadline {
		next := heap.Pop(&c.events).(event)
		c.now = next.at
		next.do()
	}
	return len(c.events) == 0
}

// end is one side of a connection. As on TCP, messages keep their order however late they
// are, and none follows one that was dropped.
type end struct {
	clock *clock
	peer  *end
	// broken is called if the connection fails while this end is open.
	broken func()
	// leaky is a planted mistake: the end still takes messages once it is closed.
	leaky            bool
	closed, dropping bool
	lastArrival      time.Duration
}

func (c *clock) connect() (*end, *end) {
	a, b := &end{clock: c, broken: func() {}}, &end{clock: c, broken: func() {}}
	a.peer, b.peer = b, a
	return a, b
}

func (e *end) send(deliver func()) {
	if e.closed || e.dropping {
		return
	}
	c, delay := e.clock, time.Millisecond
	if c.IntN(20) == 0 {
		delay = 100 * time.Millisecond
	}
	e.lastArrival = max(e.lastArrival, c.now+c.upTo(delay))
	c.after(e.lastArrival-c.now, func() {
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
		e.clock.after(e.clock.upTo(within), side.fail)
	}
}
