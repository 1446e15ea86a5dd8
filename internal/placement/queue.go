package placement

import (
	"cmp"
	"container/heap"
	"slices"
)

const (
	// patience is how many TTFT limits a request may be passed over for.
	patience = 3
	// With no limit, a request is due after stretch times its own prefill, so short ones go
	// first, and it may be passed over for unlimitedPatience seconds.
	stretch           = 16
	unlimitedPatience = 30
	// plannedShare is the part of a TTFT limit that plans may use. The rest absorbs their error.
	plannedShare = 0.9
)

// standing is a held request's place in the order of dispatch.
type standing int

const (
	resumed standing = iota
	overdue
	onTime
	// late requests are expected to miss their TTFT limit, so they give way to those that need not.
	late
)

func (r *request) schedule(work float64) {
	arrived, limit := r.Arrived.Seconds(), r.SLO.TTFT.Seconds()
	if limit > 0 {
		r.due, r.overdue = arrived+plannedShare*limit, arrived+patience*limit
	} else {
		r.due, r.overdue = arrived+min(stretch*work, unlimitedPatience), arrived+unlimitedPatience
	}
}

// misses reports that a first token at that time is past r's limit.
func (r *request) misses(firstToken float64) bool {
	return r.SLO.TTFT > 0 && firstToken > (r.Arrived+r.SLO.TTFT).Seconds()
}

func compareUrgency(a, b *request) int {
	if a.Resumed != b.Resumed {
		if a.Resumed {
			return -1
		}
		return 1
	}
	return cmp.Or(cmp.Compare(a.Priority, b.Priority), cmp.Compare(a.due, b.due), cmp.Compare(a.number, b.number))
}

// triage sets the standing of every held request, and returns the time that they all need.
//
// It is the Moore-Hodgson rule, which minimizes the number of late jobs: go through them
// by deadline, and whenever one would be late, give up on the longest so far. Giving up
// on the newest instead, as a plain queue does, loses many short requests to one long one.
func (p *Placer) triage(s supply) (seconds float64) {
	kept := &p.pass.kept
	*kept = (*kept)[:0]
	start := p.now + s.wait
	for _, r := range p.held {
		r.work, r.standing = p.fleet.work(r), onTime
		seconds += s.takes(r)
		if !r.Resumed && p.now >= r.overdue {
			r.standing = overdue
			start += s.takes(r)
		}
	}
	for _, r := range p.held {
		switch {
		case r.standing == overdue:
			continue
		case r.Resumed:
			r.standing = resumed
		case r.SLO.TTFT == 0 || !p.fleet.prefill.measured():
		case r.misses(p.now + s.wait + r.work):
			r.standing = late
			continue
		default:
			heap.Push(kept, r)
			for r.standing != late && start > p.now+s.wait && start+r.work > r.due {
				longest := heap.Pop(kept).(*request)
				longest.standing = late
				start -= s.takes(longest)
			}
		}
		start += s.takes(r)
	}
	return seconds
}

// inOrder lists the held requests as they may be dispatched. Priority outranks lateness.
func (p *Placer) inOrder() []*request {
	order := append(p.pass.order[:0], p.held...)
	slices.SortStableFunc(order, func(a, b *request) int {
		switch {
		case a.standing == overdue && b.standing == overdue:
			return cmp.Compare(a.overdue, b.overdue)
		case min(a.standing, b.standing) < onTime || a.Priority == b.Priority:
			return int(a.standing - b.standing)
		}
		return cmp.Compare(a.Priority, b.Priority)
	})
	p.pass.order = order
	return order
}

// expendable is a heap whose top is the longest request of the least urgent priority,
// and among equals the newest.
type expendable []*request

func (h expendable) Len() int      { return len(h) }
func (h expendable) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *expendable) Push(r any)   { *h = append(*h, r.(*request)) }

func (h expendable) Less(i, j int) bool {
	a, b := h[i], h[j]
	return cmp.Or(cmp.Compare(a.Priority, b.Priority), cmp.Compare(a.work, b.work), cmp.Compare(a.number, b.number)) > 0
}

func (h *expendable) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
