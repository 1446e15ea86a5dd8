package placement

import "slices"

// placeLastResorts gives draining workers the requests that allow it and have nowhere else to go.
func (p *Placer) placeLastResorts() {
	if p.pause.on || !slices.ContainsFunc(p.decodes, func(w *worker) bool { return w.draining }) {
		return
	}
	for _, r := range p.held {
		if !r.LastResort || slices.ContainsFunc(p.decodes, func(w *worker) bool { return w.ready && w.fits(r) }) {
			continue
		}
		if workers := r.bestTier(nil, p.decodes, (*worker).isLastResortFor); len(workers) > 0 {
			w := leastLoad(r, workers)
			p.dispatch(r, localRoute(w, w.cachedTokens(r), NoPrefill))
		}
	}
	p.dropDecided()
}

func (w *worker) isLastResortFor(r *request) bool {
	return w.draining && w.fits(r) && w.onTrial == nil && len(w.requests) < w.slots()
}
