package placement

import (
	"cmp"
	"container/heap"
	"slices"
)

const (
	// dueShare is the part of a TTFT limit that plans may use. The rest absorbs their error.
	dueShare = 0.9
	// overdueFactor is how many TTFT limits a request may be passed over for.
	overdueFactor = 3
	// With no limit, a request is due after unlimitedDueFactor times its own prefill, so short
	// ones go first, and it is overdue after unlimitedOverdueSeconds.
	unlimitedDueFactor      = 16
	unlimitedOverdueSeconds = 30
)

// deadlineClass is a held request's place in the order of dispatch, first to last.
type deadlineClass int

const (
	// resumed requests are failovers, whose clients are in the middle of an answer.
	resumed deadlineClass = iota
	// overdue requests may be passed over no longer.
	overdue
	onTime
	// late requests are expected to miss their TTFT limit, so they give way to those that need not.
	late
)

// urgent classes outrank every priority.
func (c deadlineClass) urgent() bool { return c == resumed || c == overdue }

func (r *request) setDeadlines(work float64) {
	arrived := r.Arrived.Seconds()
	if limit := r.SLO.TTFT.Seconds(); limit > 0 {
		r.dueAt = arrived + dueShare*limit
		r.overdueAt = arrived + overdueFactor*limit
	} else {
		r.dueAt = arrived + min(unlimitedDueFactor*work, unlimitedOverdueSeconds)
		r.overdueAt = arrived + unlimitedOverdueSeconds
	}
}

// misses reports that a first token at that time is past r's limit.
func (r *request) misses(firstToken float64) bool {
	return r.SLO.TTFT > 0 && firstToken > r.Arrived.Seconds()+r.pausedFor+r.SLO.TTFT.Seconds()
}

// becomesLate reports that r can still be on time, and that a first token at that time is not.
func (r *request) becomesLate(firstToken float64) bool {
	return r.class == onTime && r.misses(firstToken)
}

func compareUrgency(a, b *request) int {
	if a.Resumed != b.Resumed {
		if a.Resumed {
			return -1
		}
		return 1
	}
	return cmp.Or(cmp.Compare(a.Priority, b.Priority), cmp.Compare(a.dueAt, b.dueAt), cmp.Compare(a.number, b.number))
}

// estimateWork sets the work of every held request, and returns the time that they all need.
func (p *Placer) estimateWork(c capacity) (seconds float64) {
	for _, r := range p.held {
		r.work = p.stats.work(r)
		seconds += c.seconds(r)
	}
	return seconds
}

// classify sets the class of every held request.
//
// It is the Moore-Hodgson rule, which minimizes the number of late jobs: go through them
// by deadline, and whenever one would be late, give up on the longest so far. Giving up
// on the newest instead, as a plain queue does, loses many short requests to one long one.
func (p *Placer) classify(c capacity) {
	earliest := p.now + c.wait
	// start is when the next request would start, behind all that are kept so far.
	start := earliest
	for _, r := range p.held {
		switch {
		case r.Resumed:
			r.class = resumed
		case p.now >= r.overdueAt:
			r.class = overdue
			start += c.seconds(r)
		default:
			r.class = onTime
		}
	}
	kept := &p.pass.onTime
	*kept = (*kept)[:0]
	for _, r := range p.held {
		switch {
		case r.class == overdue:
			continue // it is counted above
		case r.class == resumed || r.SLO.TTFT == 0 || !p.stats.prefill.measured():
			// It is never given up on.
		case r.misses(earliest + r.work):
			r.class = late
			continue
		default:
			heap.Push(kept, r)
			for r.class != late && start > earliest && start+r.work > r.dueAt {
				longest := heap.Pop(kept).(*request)
				longest.class = late
				start -= c.seconds(longest)
			}
		}
		start += c.seconds(r)
	}
}

// dispatchOrder lists the held requests as they may be dispatched. Priority outranks lateness.
func (p *Placer) dispatchOrder() []*request {
	p.pass.order = append(p.pass.order[:0], p.held...)
	slices.SortStableFunc(p.pass.order, func(a, b *request) int {
		switch {
		case a.class == overdue && b.class == overdue:
			return cmp.Compare(a.overdueAt, b.overdueAt)
		case a.class.urgent() || b.class.urgent() || a.Priority == b.Priority:
			return cmp.Compare(a.class, b.class)
		}
		return cmp.Compare(a.Priority, b.Priority)
	})
	return p.pass.order
}

// longestFirst is a heap whose top is the longest request of the least urgent priority,
// and among equals the newest.
type longestFirst []*request

func (h longestFirst) Len() int      { return len(h) }
func (h longestFirst) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *longestFirst) Push(r any)   { *h = append(*h, r.(*request)) }

func (h longestFirst) Less(i, j int) bool {
	a, b := h[i], h[j]
	return cmp.Or(cmp.Compare(a.Priority, b.Priority), cmp.Compare(a.work, b.work), cmp.Compare(a.number, b.number)) > 0
}

func (h *longestFirst) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
