package placement

import (
	"slices"
	"time"
)

// pause is the operator's present or last pause.
type pause struct {
	on bool
	// from <= until, and they are equal while it is on.
	from, until float64
}

// since is how much of a pause that has ended came after a time.
func (p pause) since(start float64) float64 { return max(0, p.until-max(p.from, start)) }

// touches reports that a pause has been on at some time since start.
func (p pause) touches(start float64) bool { return p.on || p.since(start) > 0 }

// Hold begins or ends a pause, in which nothing is dispatched and only a full queue refuses.
// The pause does not count against any request's limit, nor as demand.
func (p *Placer) Hold(now time.Duration, held bool) {
	switch {
	case held == p.pause.on:
	case held:
		p.pause = pause{on: true, from: now.Seconds(), until: now.Seconds()}
	default:
		p.pause.on = false
		p.pause.until = now.Seconds()
		p.refusingSince = 0
		p.demand.updated += p.pause.until - p.pause.from
		for _, t := range p.online.teams {
			for _, r := range t.held {
				r.excuse(p.pause.since(r.Arrived.Seconds()))
			}
			slices.SortFunc(t.held, compareUrgency)
			t.lastActive = now.Seconds()
			t.waitingSince = now.Seconds()
		}
	}
}

// excuse moves r's deadlines back by the time that it spent in a pause.
func (r *request) excuse(seconds float64) {
	r.pausedFor += seconds
	r.dueAt += seconds
	r.overdueAt += seconds
}
