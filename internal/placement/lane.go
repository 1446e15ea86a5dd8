package placement

import (
	"cmp"
	"container/heap"
	"math"
	"slices"
)

// maxPlanned is the most requests of one team that a pass looks at. The choices of accepted
// requests are not bounded by Config.MaxQueued, and a pass must be.
const maxPlanned = 4096

// lane is the queue of one class of work, online or offline, which its teams share by weight.
// The team with the least lead goes next.
type lane struct {
	// teams are those that have a request, or had one within activeSeconds.
	teams []*team
	// faded is when the teams' recentPrompts were last brought up to date.
	faded float64
	turns turns
}

// join returns the team of a request, whose weight it takes on.
func (l *lane) join(now float64, req *Request) *team {
	at := slices.IndexFunc(l.teams, func(t *team) bool { return t.name == req.Tenant })
	if at < 0 {
		at = len(l.teams)
		l.teams = append(l.teams, &team{name: req.Tenant, lastWaited: math.Inf(-1)})
	}
	t := l.teams[at]
	t.weight = 1
	if req.Weight > 0 {
		t.weight = min(max(req.Weight, minWeight), maxWeight)
	}
	t.lastActive = now
	return t
}

func (l *lane) held() (count int) {
	for _, t := range l.teams {
		count += len(t.held)
	}
	return count
}

// bestPriority is the best among the most urgent requests of the teams.
func (l *lane) bestPriority() int64 {
	best := int64(math.MaxInt64)
	for _, t := range l.teams {
		if len(t.held) > 0 {
			best = min(best, t.held[0].Priority)
		}
	}
	return best
}

// waits reports that the last pass left a team waiting for capacity.
func (l *lane) waits() bool {
	return slices.ContainsFunc(l.teams, func(t *team) bool { return t.waits && len(t.held) > 0 })
}

// settle measures each lead from the least served of the teams that wait. So a team that is
// idle banks no credit, and one that was served while nobody waited owes nothing.
func (l *lane) settle(now float64) {
	l.teams = slices.DeleteFunc(l.teams, func(t *team) bool { return !t.active(now) })
	least := math.Inf(1)
	for _, t := range l.teams {
		t.waits = t.waits && len(t.held) > 0
		if t.waits {
			least = min(least, t.lead)
		}
	}
	for _, t := range l.teams {
		t.lead = max(0, t.lead-least)
	}
}

func (t *team) active(now float64) bool {
	return len(t.held)+t.placed > 0 || now-t.lastActive < activeSeconds
}

// startPass gives each team a new plan, whose order is by urgency.
func (l *lane) startPass(now float64) {
	l.settle(now)
	for _, t := range l.teams {
		t.plan = teamPlan{
			order:       append(t.plan.order[:0], t.held[:min(len(t.held), maxPlanned)]...),
			decodesFull: t.plan.decodesFull,
		}
	}
	l.weigh(now)
}

// outcome is what a pass did with a request.
type outcome int

const (
	// decided requests were dispatched or refused.
	decided outcome = iota
	// setAside requests wait for something that no other does, so they hold up nobody.
	setAside
	// waiting requests wait for capacity, and with teamWaiting so does the rest of their team.
	waiting
	teamWaiting
)

// takeTurns merges the teams' orders by weight, and has each request considered.
func (l *lane) takeTurns(now float64, consider func(*request) outcome) {
	l.turns.start(l)
	for l.turns.Len() > 0 {
		t := l.turns.teams[0]
		r := t.plan.order[t.plan.next]
		t.plan.next++
		result := consider(r)
		r.aside = result == setAside
		if result >= waiting {
			t.plan.waiting++
			t.plan.promised += r.cost()
		}
		if result == teamWaiting || t.plan.next == len(t.plan.order) {
			heap.Pop(&l.turns)
		} else {
			heap.Fix(&l.turns, 0)
		}
	}
	for _, t := range l.teams {
		if !t.waits {
			t.waitingSince = now
		}
		t.waits = t.plan.waiting > 0
		if t.waits {
			t.lastWaited = now
		}
	}
}

// turns is a heap of the teams that have requests left in a pass. Its top goes next.
type turns struct {
	teams []*team
	// bestPriority is the lane's, as of the start of the pass.
	bestPriority int64
}

func (h *turns) start(l *lane) {
	h.teams = h.teams[:0]
	h.bestPriority = l.bestPriority()
	for _, t := range l.teams {
		if len(t.plan.order) > 0 {
			h.teams = append(h.teams, t)
		}
	}
	heap.Init(h)
}

// Less compares two teams by their next requests. Being overdue makes up for a worse priority,
// and never for a lead.
func (h *turns) Less(i, j int) bool {
	a, b := h.teams[i], h.teams[j]
	nextA, nextB := a.plan.order[a.plan.next], b.plan.order[b.plan.next]
	return cmp.Or(
		trueFirst(nextA.Resumed, nextB.Resumed),
		cmp.Compare(h.priority(nextA), h.priority(nextB)),
		trueFirst(a.plan.goesFirst, b.plan.goesFirst),
		cmp.Compare(a.lead+a.plan.promised, b.lead+b.plan.promised),
		cmp.Compare(float64(a.placed)/a.weight, float64(b.placed)/b.weight),
		cmp.Compare(nextA.number, nextB.number),
	) < 0
}

func (h *turns) priority(r *request) int64 {
	if r.class == overdue {
		return min(r.Priority, h.bestPriority)
	}
	return r.Priority
}

func (h *turns) Len() int      { return len(h.teams) }
func (h *turns) Swap(i, j int) { h.teams[i], h.teams[j] = h.teams[j], h.teams[i] }
func (h *turns) Push(t any)    { h.teams = append(h.teams, t.(*team)) }

func (h *turns) Pop() any {
	last := h.teams[len(h.teams)-1]
	h.teams = h.teams[:len(h.teams)-1]
	return last
}
