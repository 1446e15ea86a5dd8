package fleet

import (
	"slices"
	"strings"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/internal/placement"
)

// demand is what a sequence needs of its decode worker. A prefill worker is not needed, since
// a decode worker can compute the prompt itself.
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
	return w.Role == discovery.Decode && limitsOf(w.description).Sequence >= d.room && feature.Of(w.description).Covers(d.features)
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
		if w.state() == adminapi.Ready && w.meets(d) {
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
	return noWorker("no ready decode worker of the model %q has the features that this request needs: %s",
		p.name, strings.Join(d.features, ", "))
}
