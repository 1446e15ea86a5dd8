package fleet

import (
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/feature"
)

// benchStaleWorkers keeps new requests from workers that have missed an update: those that
// were away while the others took the wanted weights, and those of a release that cannot take
// them. While an update is still rolling, the workers that await their turn go on serving.
// The wanted weights say nothing of attached engines, whose operator gives them theirs.
func (f *Fleet) benchStaleWorkers(name string) {
	wanted := f.controls[name].Weights
	if wanted != nil && f.allHave(name, *wanted) {
		f.adopted[name] = *wanted
	} else if wanted == nil || f.adopted[name] != *wanted {
		delete(f.adopted, name)
	}
	for _, p := range f.poolsOf(name) {
		changed := false
		for _, w := range p.workers {
			stale := wanted != nil && !w.attached() && p.fingerprint.GetWeights() != wanted.Digest &&
				(f.adopted[name] == *wanted || !w.has(feature.UpdateWeights))
			changed, w.stale = changed || stale != w.stale, stale
		}
		if changed {
			p.recount()
		}
	}
}

// allHave reports that the model has a registered decode worker, and no registered worker without the weights.
func (f *Fleet) allHave(name string, weights discovery.Weights) (all bool) {
	for _, w := range f.workers {
		if w.Model != name || !w.listed || w.attached() {
			continue
		}
		if w.pool == nil || w.pool.fingerprint.GetWeights() != weights.Digest {
			return false
		}
		all = all || w.Role == discovery.Decode
	}
	return all
}
