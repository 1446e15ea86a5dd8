package fleet

import (
	"slices"
	"strings"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/internal/placement"
)

// demand is what a sequence needs of its decode worker, and of a prefill worker too if that
// decode worker cannot compute the prompt itself.
type demand struct {
	features feature.Set
	// room is the length that the worker must be able to hold.
	room int
}

func demandOf(req placement.Request) demand {
	if req.OpenEnded {
		return demand{features: req.Needs, room: req.Tokens + max(1, req.MinNewTokens)}
	}
	return demand{features: req.Needs, room: req.Tokens + req.MaxNewTokens}
}

func (w *worker) meets(d demand) bool {
	return w.Role == discovery.Decode && limitsOf(w.description).Sequence >= d.room && w.features.Covers(d.features)
}

// takes reports whether the worker could be given such a sequence now.
func (w *worker) takes(d demand) bool {
	return w.state() == adminapi.Ready && w.meets(d) && (!w.needsPrefill() || w.pool.prefills(d))
}

func (w *worker) needsPrefill() bool { return w.description.GetEngine().GetNeedsPrefill() }

// unfed reports that the worker needs a prefill worker, and that its pool has none ready.
func (w *worker) unfed() bool { return w.needsPrefill() && w.pool.readyPrefill == 0 }

// prefills reports whether some ready prefill worker has the features of the demand.
func (p *pool) prefills(d demand) bool {
	for _, w := range p.workers {
		if w.Role == discovery.Prefill && w.state() == adminapi.Ready && w.features.Covers(d.features) {
			return true
		}
	}
	return false
}

// offers reports whether some ready decode worker meets the demand.
func (p *pool) offers(d demand) bool {
	if p.readyDecode == 0 || d.room > p.limits.Sequence {
		return false
	}
	if len(d.features) == 0 {
		return true
	}
	for _, w := range p.workers {
		if w.takes(d) {
			return true
		}
	}
	return false
}

// lacks reports that the pool has ready decode workers, and that none meets the demand.
func (p *pool) lacks(d demand) bool { return p.readyDecode > 0 && !p.offers(d) }

// offered reports whether any pool of the model has a ready decode worker that meets the demand.
func (f *Fleet) offered(name string, d demand) bool {
	return slices.ContainsFunc(f.pools, func(p *pool) bool { return p.name == name && p.offers(d) })
}

func (p *pool) demandUnmet(d demand) error {
	if d.room > p.limits.Sequence {
		return noWorker("no ready decode worker of the model %q has room for this request's %d tokens (--max-total-tokens)", p.name, d.room)
	}
	for _, w := range p.workers {
		if w.state() == adminapi.Ready && w.meets(d) {
			return noWorker("no ready prefill worker of the model %q has the features that this request needs: %s", p.name, strings.Join(d.features, ", "))
		}
	}
	return noWorker("no ready decode worker of the model %q has the features that this request needs: %s",
		p.name, strings.Join(d.features, ", "))
}
