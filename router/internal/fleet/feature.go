package fleet

import (
	"strings"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/observe/adminapi"
)

// lacks reports that the pool has ready decode workers, and that none has all of the features.
// A prefill worker is not needed, since a decode worker can compute the prompt itself.
func (p *Pool) lacks(needs feature.Set) bool {
	if len(needs) == 0 || p.readyDecode == 0 {
		return false
	}
	for _, w := range p.workers {
		if w.Role == discovery.Decode && w.state() == adminapi.Ready && feature.Of(w.description).Covers(needs) {
			return false
		}
	}
	return true
}

// offers reports whether some ready decode worker has all the needed features.
func (p *Pool) offers(needs feature.Set) bool { return p.readyDecode > 0 && !p.lacks(needs) }

func (p *Pool) featureUnavailable(needs feature.Set) error {
	return noWorker("no ready decode worker of the model %q has the features that this request needs: %s",
		p.Model.GetName(), strings.Join(needs, ", "))
}
