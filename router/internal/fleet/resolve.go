package fleet

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/router/internal/api"
)

// Serving returns the pool for a new request. An empty name stands for the only model.
// When several fingerprints serve the name, those that have the needed features get
// requests in proportion to their decode workers.
func (f *Fleet) Serving(name string, needs feature.Set) (*Pool, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	pools, err := f.named(name)
	if err != nil {
		return nil, err
	}
	if able := slices.DeleteFunc(slices.Clone(pools), func(p *Pool) bool { return !p.offers(needs) }); len(able) > 0 {
		pools = able
	}
	var chosen *Pool
	seen := 0
	for _, pool := range pools {
		if seen += pool.readyDecode; pool.readyDecode > 0 && rand.N(seen) < pool.readyDecode {
			chosen = pool
		}
	}
	if chosen != nil {
		return chosen, nil
	}
	for _, pool := range pools {
		if pool.expectsDecode(f.now()) {
			return pool, nil
		}
	}
	// Place refuses the request, which is then counted and logged like any other.
	if at := slices.IndexFunc(pools, func(p *Pool) bool { return p.served }); at >= 0 {
		return pools[at], nil
	}
	return nil, pools[0].unavailable()
}

// expectsDecode reports whether a pool with no ready decode worker is worth waiting for.
func (p *Pool) expectsDecode(now time.Duration) bool {
	return p.served && p.cordonedDecode == 0 && p.bareFor(now) < p.fleet.cfg.ArrivalGrace
}

// Lookup is Serving for a call that needs no worker.
func (f *Fleet) Lookup(name string) (*Pool, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	pools, err := f.named(name)
	if err != nil {
		return nil, err
	}
	return pools[0], nil
}

// Models returns a pool for each model that has workers, in order of name.
func (f *Fleet) Models() []*Pool {
	f.mu.Lock()
	defer f.mu.Unlock()
	var models []*Pool
	for _, name := range f.names() {
		if pools, err := f.named(name); err == nil {
			models = append(models, pools[0])
		}
	}
	return models
}

func (f *Fleet) names() []string {
	var names []string
	for _, pool := range f.pools {
		if len(pool.workers) > 0 {
			names = append(names, pool.Model.GetName())
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// named returns at least one pool, the largest first.
func (f *Fleet) named(name string) ([]*Pool, error) {
	if name == "" {
		switch names := f.names(); {
		case len(names) > 1:
			return nil, api.Invalid("model", "model is required, because several are served: %s", strings.Join(names, ", "))
		case len(names) == 1:
			name = names[0]
		case len(f.pools) > 0:
			name = f.pools[len(f.pools)-1].Model.GetName()
		}
	}
	var pools []*Pool
	for _, pool := range f.pools {
		if pool.Model.GetName() == name {
			pools = append(pools, pool)
		}
	}
	if len(pools) == 0 {
		return nil, f.unknown(name)
	}
	slices.SortStableFunc(pools, func(a, b *Pool) int {
		return cmp.Or(b.readyDecode-a.readyDecode, len(b.workers)-len(a.workers))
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
	err := api.Errorf(http.StatusNotFound, "model_not_found", "the model %q is not served; those served are: %s", api.Clip(name), strings.Join(names, ", "))
	err.Param = "model"
	return err
}

// unavailable says what the pool lacks.
func (p *Pool) unavailable() error {
	why := ""
	if p.cordonedDecode > 0 {
		why = fmt.Sprintf(" (%d cordoned)", p.cordonedDecode)
	} else if fields := p.mismatch(); len(fields) > 0 {
		why = fmt.Sprintf(" (other workers with that name differ in %s)", strings.Join(fields, ", "))
	}
	return noWorker("no decode worker is ready for the model %q%s", p.Model.GetName(), why)
}

// mismatch names the fields in which other workers with the same model name differ.
func (p *Pool) mismatch() []string {
	var fields []string
	for _, other := range p.fleet.pools {
		if other != p && len(other.workers) > 0 && other.Model.GetName() == p.Model.GetName() {
			fields = append(fields, p.differences(other.Model, other.PageSize)...)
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

// Ready returns nil when a request could be answered, and at least so many workers of
// each role take requests.
func (f *Fleet) Ready(minPrefill, minDecode int) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	prefill, decode := 0, 0
	for _, pool := range f.pools {
		prefill, decode = prefill+pool.readyPrefill, decode+pool.readyDecode
	}
	if minDecode = max(1, minDecode); prefill < minPrefill || decode < minDecode {
		return noWorker("%d of %d prefill workers and %d of %d decode workers are ready", prefill, minPrefill, decode, minDecode)
	}
	return nil
}
