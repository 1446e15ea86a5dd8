// Package clock runs events in virtual time, for the simulator and for seeded tests.
package clock

import (
	"container/heap"
	"time"
)

// Virtual runs events in the order of their times, and equal ones in the order in which
// they were scheduled. The zero value stands at time 0 with no events.
type Virtual struct {
	now       time.Duration
	pending   events
	scheduled uint64
	// spare holds events that have run, since a simulation schedules millions.
	spare []*event
}

type event struct {
	at    time.Duration
	order uint64
	run   func()
}

// Now is the time of the event that is running, or that ran last.
func (c *Virtual) Now() time.Duration { return c.now }

// Scheduled counts the events so far, run or not.
func (c *Virtual) Scheduled() uint64 { return c.scheduled }

// At schedules an event. A time in the past stands for now.
func (c *Virtual) At(when time.Duration, run func()) {
	var e *event
	if last := len(c.spare) - 1; last >= 0 {
		e, c.spare = c.spare[last], c.spare[:last]
	} else {
		e = new(event)
	}
	c.scheduled++
	*e = event{at: max(when, c.now), order: c.scheduled, run: run}
	heap.Push(&c.pending, e)
}

// After schedules an event for a delay from now.
func (c *Virtual) After(delay time.Duration, run func()) { c.At(c.now+delay, run) }

// Advance runs the next event, and reports whether there was one.
func (c *Virtual) Advance() bool {
	if len(c.pending) == 0 {
		return false
	}
	e := heap.Pop(&c.pending).(*event)
	c.now = e.at
	e.run()
	c.spare = append(c.spare, e)
	return true
}

type events []*event

func (h events) Len() int      { return len(h) }
func (h events) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *events) Push(e any)   { *h = append(*h, e.(*event)) }

func (h events) Less(i, j int) bool {
	return h[i].at < h[j].at || h[i].at == h[j].at && h[i].order < h[j].order
}

func (h *events) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
