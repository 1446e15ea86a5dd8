package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/router/internal/api"
)

// Serving returns the revisions that a new request may be planned against, in the order to
// try them. An empty name stands for the only model. Each revision that has the needed
// features comes first in proportion to its ready decode workers.
func (f *Fleet) Serving(name string, needs feature.Set) ([]*Revision, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	pools, err := f.named(name)
	if err != nil {
		return nil, err
	}
	if revisions := drawRevisions(pools, demand{features: needs}); len(revisions) > 0 {
		return revisions, nil
	}
	// Place holds the request, or refuses it, which is then counted and logged like any other.
	for _, suits := range []func(*pool) bool{
		func(p *pool) bool { return p.readyDecode > 0 || p.expectsDecode(f.now()) },
		func(p *pool) bool { return p.served },
	} {
		if at := slices.IndexFunc(pools, suits); at >= 0 {
			return []*Revision{pools[at].prevailing()}, nil
		}
	}
	return nil, pools[0].unavailable()
}

// drawRevisions lists the revisions whose ready workers meet the demand, with that of a random worker first.
func drawRevisions(pools []*pool, d demand) []*Revision {
	var revisions []*Revision
	seen := 0
	for _, p := range pools {
		for _, w := range p.workers {
			if !w.takes(d) {
				continue
			}
			at := slices.IndexFunc(revisions, func(r *Revision) bool { return r.ID == w.revision.ID })
			if at < 0 {
				at, revisions = len(revisions), append(revisions, w.revision)
			}
			if seen++; rand.N(seen) == 0 {
				revisions[0], revisions[at] = revisions[at], revisions[0]
			}
		}
	}
	return revisions
}

// prevailing is the revision that most of the pool's ready decode workers have.
func (p *pool) prevailing() *Revision {
	best, counts := p.latest, map[string]int{}
	for _, id := range slices.Sorted(maps.Keys(p.workers)) {
		if w := p.workers[id]; w.Role == discovery.Decode && w.state() == adminapi.Ready {
			if counts[w.revision.ID]++; counts[w.revision.ID] > counts[best.ID] {
				best = w.revision
			}
		}
	}
	return best
}

// expectsDecode reports whether a pool with no ready decode worker is worth waiting for.
func (p *pool) expectsDecode(now time.Duration) bool {
	if p.pausedDecode > 0 || p.fleet.paused(p.name) {
		return true
	}
	return p.served && p.cordonedDecode == 0 && p.bareFor(now) < p.fleet.cfg.ArrivalGrace
}

// Lookup returns a model's main revision, for a call that needs no worker.
func (f *Fleet) Lookup(name string) (*Revision, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	pools, err := f.named(name)
	if err != nil {
		return nil, err
	}
	return pools[0].prevailing(), nil
}

func (f *Fleet) names() []string {
	var names []string
	for _, pool := range f.pools {
		if len(pool.workers) > 0 {
			names = append(names, pool.name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// named returns at least one pool, the largest first.
func (f *Fleet) named(name string) ([]*pool, error) {
	if name == "" {
		switch names := f.names(); {
		case len(names) > 1:
			return nil, api.Invalid("model", "model is required, because several are served: %s", strings.Join(names, ", "))
		case len(names) == 1:
			name = names[0]
		case len(f.pools) > 0:
			name = f.pools[len(f.pools)-1].name
		}
	}
	pools := f.poolsOf(f.resolve(name).Model)
	if len(pools) == 0 {
		return nil, f.unknown(name)
	}
	slices.SortStableFunc(pools, func(a, b *pool) int {
		return cmp.Or(b.readyDecode-a.readyDecode, b.pausedDecode-a.pausedDecode, len(b.workers)-len(a.workers))
	})
	return pools, nil
}

func (f *Fleet) unknown(name string) error {
	for _, w := range f.workers {
		if w.Model == name || name == "" {
			return noWorker("no worker for the model %q is ready: %s is %s", w.Model, w.ID, strings.TrimSuffix(string(w.state())+": "+w.problem, ": "))
		}
	}
	names := f.names()
	if len(names) == 0 {
		return noWorker("no model is served: no decode worker has joined the cluster")
	}
	for _, p := range f.pools {
		names = slices.Concat(names, p.aliases, p.adapters)
	}
	slices.Sort(names)
	names = slices.Compact(names)
	err := api.Errorf(http.StatusNotFound, "model_not_found", "the model %q is not served; those served are: %s", api.Clip(name), strings.Join(names, ", "))
	err.Param = "model"
	return err
}

// unavailable says what the pool lacks.
func (p *pool) unavailable() error {
	if p.unfedDecode > 0 {
		return noWorker("no prefill worker is ready for the model %q, and its decode engines cannot compute a prompt themselves", p.name)
	}
	why := ""
	if p.cordonedDecode > 0 {
		why = fmt.Sprintf(" (%d cordoned)", p.cordonedDecode)
	} else if len(p.workers) == 0 && p.fleet.controls[p.name].Weights != nil {
		why = " (a worker joins only once it has read the wanted weights: see its /ready)"
	} else if fields := p.mismatch(); len(fields) > 0 {
		why = fmt.Sprintf(" (other workers with that name differ in %s)", strings.Join(fields, ", "))
	}
	return noWorker("no decode worker is ready for the model %q%s", p.name, why)
}

// mismatch names the fields in which other workers with the same model name differ.
func (p *pool) mismatch() []string {
	var fields []string
	for _, other := range p.fleet.pools {
		if other != p && len(other.workers) > 0 && other.name == p.name {
			fields = append(fields, p.differences(other.fingerprint, other.pageSize)...)
		}
	}
	slices.Sort(fields)
	return slices.Compact(fields)
}

func noWorker(format string, args ...any) error {
	err := api.Errorf(http.StatusServiceUnavailable, "no_worker", format, args...)
	err.RetryAfter = time.Second
	return err
}

// Ready returns nil when at least so many workers of each role take requests. Those that are
// paused or are taking new weights count, since requests wait for them, and since the operator
// must be able to reach a router in order to continue.
func (f *Fleet) Ready(minPrefill, minDecode int) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	prefill, decode, unfed := 0, 0, 0
	for _, w := range f.workers {
		detail := w.report.GetStateDetail()
		switch {
		case w.state() != adminapi.Ready && detail != feature.StatePaused && detail != feature.StateUpdating:
		case w.Role == discovery.Prefill:
			prefill++
		case w.unfed():
			unfed++
		default:
			decode++
		}
	}
	if minDecode = max(1, minDecode); prefill < minPrefill || decode < minDecode {
		why := ""
		if unfed > 0 {
			why = fmt.Sprintf(" (%d more cannot compute a prompt, and wait for a prefill worker)", unfed)
		}
		return noWorker("%d of %d prefill workers and %d of %d decode workers are ready%s", prefill, minPrefill, decode, minDecode, why)
	}
	return nil
}
