package sim

import (
	"container/heap"
	"time"
)

// clock runs events in the order of their times, and equal ones in the order of their making.
type clock struct {
	now    time.Duration
	events events
	made   uint64
	spare  []*event
}

type event struct {
	at    time.Duration
	order uint64
	run   func()
}

func (c *clock) at(when time.Duration, run func()) {
	var e *event
	if last := len(c.spare) - 1; last >= 0 {
		e, c.spare = c.spare[last], c.spare[:last]
	} else {
		e = new(event)
	}
	c.made++
	*e = event{max(when, c.now), c.made, run}
	heap.Push(&c.events, e)
}

func (c *clock) after(delay time.Duration, run func()) { c.at(c.now+delay, run) }

// advance runs the next event, if there is one.
func (c *clock) advance() bool {
	if len(c.events) == 0 {
		return false
	}
	e := heap.Pop(&c.events).(*event)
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

func seconds(s float64) time.Duration { return time.Duration(min(s, 1e8) * float64(time.Second)) }
