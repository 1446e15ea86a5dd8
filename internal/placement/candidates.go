package placement

import "slices"

// tier sorts the workers for one request, best first. Every policy chooses only among the
// eligible workers of the best tier.
type tier int

const (
	// hasSibling is the worker that prefilled another choice of the same prompt.
	hasSibling tier = iota
	ordinary
	otherArithmetic
	avoided
)

func (r *request) tierOf(w *worker) tier {
	switch {
	case slices.Contains(r.Avoid, w.ID):
		return avoided
	case r.Arithmetic != "" && r.Arithmetic != w.Arithmetic:
		return otherArithmetic
	case w.ID == r.Follows.Prefill, r.Follows.Prefill == "" && w.ID == r.Follows.Decode:
		return hasSibling
	}
	return ordinary
}

// candidates returns the workers of each role that r may go to now. Each list is of one
// tier, and is valid until the next call.
func (p *Placer) candidates(r *request, canDecode func(*worker, *request) bool) (prefills, decodes []*worker) {
	r.wantedRoom = p.wantedRoom(r)
	p.pass.prefills = r.bestTier(p.pass.prefills[:0], p.prefills, (*worker).canPrefill)
	r.splittable = len(p.pass.prefills) > 0
	p.pass.decodes = r.bestTier(p.pass.decodes[:0], p.decodes, canDecode)
	return p.pass.prefills, p.pass.decodes
}

// wantedRoom keeps an open-ended request off a worker that would cut a likely answer short,
// if another has over twice the room. Workers of about one size all remain.
func (p *Placer) wantedRoom(r *request) int {
	if !r.OpenEnded {
		return 0
	}
	most := 0
	for _, w := range p.decodes {
		if w.ready && w.fits(r) && r.tierOf(w) != avoided {
			most = max(most, w.roomAfter(r))
		}
	}
	const likelyOverMean = 4
	return min(most/2, r.MaxNewTokens, int(likelyOverMean*p.stats.answers.mean))
}

// bestTier fills an empty buffer with the eligible workers of the best tier that has any.
func (r *request) bestTier(buffer, workers []*worker, eligible func(*worker, *request) bool) []*worker {
	hasTiers := r.pinned() || len(r.Avoid) > 0 || r.Arithmetic != ""
	best := avoided
	for _, w := range workers {
		if !eligible(w, r) {
			continue
		}
		if hasTiers {
			tier := r.tierOf(w)
			if tier > best {
				continue
			}
			if tier < best {
				best = tier
				buffer = buffer[:0]
			}
		}
		buffer = append(buffer, w)
	}
	return buffer
}

// mustRunLocally returns the decode workers that are to compute r's prompt and why, or none if r
// may be split. Decodes is not empty, and the list is valid until the next call.
func (p *Placer) mustRunLocally(r *request, prefills, decodes []*worker) ([]*worker, Reason) {
	locals := p.pass.locals[:0]
	reason, local := p.reasonNotToSplit(r, prefills, decodes)
	if !local {
		return nil, ""
	}
	for _, w := range decodes {
		if w.computes(r) {
			locals = append(locals, w)
		}
	}
	p.pass.locals = locals
	return locals, reason
}

func (p *Placer) reasonNotToSplit(r *request, prefills, decodes []*worker) (Reason, bool) {
	switch {
	case r.Alone:
		return Trial, true
	case r.Unsplit:
		return Unsplit, true
	case r.tierOf(decodes[0]) == hasSibling:
		return Sibling, true
	case len(prefills) == 0 || r.tierOf(prefills[0]) == avoided:
		// A worker that has failed this request does not count as up for it.
		return NoPrefill, true
	case !p.cfg.AlwaysSplit && r.tierOf(prefills[0]) == otherArithmetic && r.tierOf(decodes[0]) == ordinary:
		return NoPrefill, true
	}
	return "", false
}
