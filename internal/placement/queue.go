package placement

import (
	"cmp"
	"container/heap"
	"math"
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

// urgent classes outrank every priority of their team.
func (c deadlineClass) urgent() bool { return c == resumed || c == overdue }

// patience is the wait after which a request is overdue.
func (s SLO) patience() float64 {
	return cmp.Or(overdueFactor*s.TTFT.Seconds(), unlimitedOverdueSeconds)
}

// setDeadlines needs the router's limits. A request's own can make it overdue later than those
// would, and never sooner, since that is a claim on the others.
func (r *request) setDeadlines(work float64, routers SLO) {
	arrived := r.Arrived.Seconds()
	patience := routers.patience()
	switch limit := r.SLO.TTFT.Seconds(); {
	case r.Offline:
		r.dueAt = arrived
		r.overdueAt = math.Inf(1)
	case limit > 0:
		r.dueAt = arrived + dueShare*limit
		r.overdueAt = arrived + max(overdueFactor*limit, patience)
	default:
		r.dueAt = arrived + min(unlimitedDueFactor*work, patience)
		r.overdueAt = arrived + patience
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

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

func compareUrgency(a, b *request) int {
	return cmp.Or(trueFirst(a.Resumed, b.Resumed), cmp.Compare(a.Priority, b.Priority), cmp.Compare(a.dueAt, b.dueAt), cmp.Compare(a.number, b.number))
}

// orderTeams puts each team's plan in the order of dispatch. A team is planned as if it had a
// smaller fleet to itself, so no other team's queue can cost it more than its share.
func (p *Placer) orderTeams(c *capacity) {
	var allSeconds, allWeight float64
	for _, t := range p.online.teams {
		for _, r := range t.plan.order {
			r.work = p.stats.work(r)
			t.plan.seconds += c.seconds(r)
		}
		if t.plan.seconds > 0 {
			allSeconds += t.plan.seconds
			allWeight += t.weight
		}
	}
	for _, t := range p.online.teams {
		stretch := 1.0
		if t.plan.seconds > 0 {
			stretch = min(allWeight/t.weight, allSeconds/t.plan.seconds)
		}
		t.plan.queueSeconds = stretch * t.plan.seconds
		p.classify(t.plan.order, c, stretch)
		slices.SortStableFunc(t.plan.order, compareDispatch)
		t.plan.decodesFull = false
	}
}

// classify sets the classes of one team's requests, which take stretch times as long as they would alone.
//
// It is the Moore-Hodgson rule, which minimizes the number of late jobs: go through them
// by deadline, and whenever one would be late, give up on the longest so far. Giving up
// on the newest instead, as a plain queue does, loses many short requests to one long one.
func (p *Placer) classify(requests []*request, c *capacity, stretch float64) {
	// ahead is the time for all that are kept so far.
	ahead := 0.0
	for _, r := range requests {
		switch {
		case r.Resumed:
			r.class = resumed
		case p.now >= r.overdueAt:
			r.class = overdue
			ahead += stretch * c.seconds(r)
		default:
			r.class = onTime
		}
	}
	kept := &p.pass.onTime
	*kept = (*kept)[:0]
	for _, r := range requests {
		earliest := p.now + c.wait(r, p.stats.chunkTokens) + p.stats.usualHandoffTime(r)
		switch {
		case r.class == overdue:
			continue // it is counted above
		case r.class == resumed || r.SLO.TTFT == 0 || !p.stats.prefill.measured():
			// It is never given up on.
		case r.misses(earliest + r.work):
			r.class = late
			continue
		case r.aside:
			// It takes no time from the others, and they need make none for it.
		default:
			heap.Push(kept, r)
			for r.class != late && ahead > minSeconds && earliest+ahead+r.work > r.dueAt {
				longest := heap.Pop(kept).(*request)
				longest.class = late
				ahead -= stretch * c.seconds(longest)
			}
		}
		ahead += stretch * c.seconds(r)
	}
}

// compareDispatch orders a team's requests once they have classes. Priority outranks lateness.
func compareDispatch(a, b *request) int {
	switch {
	case a.class == overdue && b.class == overdue:
		return cmp.Compare(a.overdueAt, b.overdueAt)
	case a.class.urgent() || b.class.urgent() || a.Priority == b.Priority:
		return cmp.Compare(a.class, b.class)
	}
	return cmp.Compare(a.Priority, b.Priority)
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
