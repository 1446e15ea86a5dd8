package placement

import "slices"

// placeLastResorts gives draining workers the requests that allow it and have nowhere else to go.
func (p *Placer) placeLastResorts() {
	if p.pause.on || !slices.ContainsFunc(p.decodes, func(w *worker) bool { return w.draining }) {
		return
	}
	for _, l := range []*lane{&p.online, &p.offline} {
		for _, t := range l.teams {
			for _, r := range t.held[:min(len(t.held), maxPlanned)] {
				p.considerLastResort(r)
			}
		}
	}
	p.dropDecided()
}

func (p *Placer) considerLastResort(r *request) {
	if !r.LastResort || slices.ContainsFunc(p.decodes, func(w *worker) bool { return w.ready && w.fits(r) }) {
		return
	}
	prefills, decodes := p.candidates(r, (*worker).isLastResortFor)
	if len(decodes) == 0 {
		return
	}
	w := leastLoad(r, decodes)
	to := route{prefiller: w, decode: w, reason: NoPrefill}
	if !w.computes(r) {
		to.prefiller, to.reason = leastLoad(r, prefills), Rule
	}
	to.cached = to.prefiller.cachedTokens(r)
	p.dispatch(r, to)
}

func (w *worker) isLastResortFor(r *request) bool {
	return w.draining && w.fits(r) && w.hasSlot(r) && (r.splittable || w.computes(r))
}
