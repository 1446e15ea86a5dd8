package placement

import (
	"cmp"
	"math"
)

// compareClaim orders a team's requests by their claim to a place in a full queue, strongest first.
func compareClaim(a, b *request) int {
	return cmp.Or(cmp.Compare(a.Priority, b.Priority), cmp.Compare(a.number, b.number))
}

// boundQueue refuses the requests that have no place in the queue. The places go to online work
// first, to its teams by weight, and within a team by compareClaim. A request that may not be
// refused stays without a place, so it never takes that of one with a stronger claim.
func (p *Placer) boundQueue() {
	if len(p.arrived) == 0 || p.Held() <= p.cfg.MaxQueued {
		return
	}
	p.shed(&p.offline, max(0, p.cfg.MaxQueued-p.online.held()))
	p.shed(&p.online, max(0, p.cfg.MaxQueued))
	p.dropDecided()
}

func (p *Placer) shed(l *lane, places int) {
	for i, kept := range l.sharePlaces(places) {
		t := l.teams[i]
		for _, r := range t.byClaim[kept:] {
			if r.refusable() {
				p.refuse(r, QueueFull, t.plan.queueSeconds)
			}
		}
	}
}

// sharePlaces returns how many requests each team keeps. Places are taken from the team that
// has the most for its weight, and among equals from the one whose last request has the weakest claim.
func (l *lane) sharePlaces(places int) []int {
	kept := make([]int, len(l.teams))
	excess := -places
	for i, t := range l.teams {
		kept[i] = min(len(t.byClaim), places)
		excess += kept[i]
	}
	share := func(i int) float64 { return float64(kept[i]) / l.teams[i].weight }
	last := func(i int) *request { return l.teams[i].byClaim[kept[i]-1] }
	for excess > 0 {
		most, secondShare := -1, 0.0
		for i := range kept {
			switch {
			case kept[i] == 0:
			case most < 0:
				most = i
			case cmp.Or(cmp.Compare(share(i), share(most)), compareClaim(last(i), last(most))) > 0:
				secondShare = share(most)
				most = i
			default:
				secondShare = max(secondShare, share(i))
			}
		}
		overSecond := kept[most] - int(math.Ceil(secondShare*l.teams[most].weight))
		taken := min(max(overSecond, 1), excess)
		kept[most] -= taken
		excess -= taken
	}
	return kept
}
