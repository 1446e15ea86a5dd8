package fleet

import (
	"maps"
	"slices"
	"strings"
)

// Target is what a name that clients use stands for.
type Target struct {
	Model string
	// Adapter is empty for the base model.
	Adapter string
}

// Resolve reads a model's name, an alias, an adapter's name, or "model:adapter". Any other name
// comes back as it is, for Serving to refuse.
func (f *Fleet) Resolve(name string) Target {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.resolve(name)
}

func (f *Fleet) resolve(name string) Target {
	if name == "" || slices.ContainsFunc(f.pools, func(p *pool) bool { return p.name == name }) {
		return Target{Model: name}
	}
	// Pools that have workers go first, and then the order is one that all routers share.
	pools := slices.SortedFunc(slices.Values(f.pools), func(a, b *pool) int {
		if byWorkers := min(1, len(b.workers)) - min(1, len(a.workers)); byWorkers != 0 {
			return byWorkers
		}
		return strings.Compare(a.name, b.name)
	})
	for _, p := range pools {
		if slices.Contains(p.aliases, name) {
			return Target{Model: p.name}
		}
	}
	for _, p := range pools {
		if slices.Contains(p.adapters, name) {
			return Target{Model: p.name, Adapter: name}
		}
		for _, base := range slices.Concat([]string{p.name}, p.aliases) {
			if adapter, ok := strings.CutPrefix(name, base+":"); ok && slices.Contains(p.adapters, adapter) {
				return Target{Model: p.name, Adapter: adapter}
			}
		}
	}
	return Target{Model: name}
}

// gatherNames lists the aliases and adapters of the pool's workers. The last worker's outlive
// it, so that requests wait for its replacement as they would under the model's own name.
func (p *pool) gatherNames() {
	if len(p.workers) == 0 {
		return
	}
	var aliases, adapters []string
	for _, w := range p.workers {
		aliases = append(aliases, w.revision.Model.GetAliases()...)
		adapters = append(adapters, w.adapters...)
	}
	slices.Sort(aliases)
	slices.Sort(adapters)
	p.aliases, p.adapters = slices.Compact(aliases), slices.Compact(adapters)
}

// Listing is a name that clients can ask for.
type Listing struct {
	Name string
	Target
	Revision *Revision
}

// Listings returns each model that has workers, in order of name, followed by its aliases and adapters.
func (f *Fleet) Listings() []Listing {
	f.mu.Lock()
	defer f.mu.Unlock()
	var listings []Listing
	for _, model := range f.names() {
		pools, _ := f.named(model) // it has workers
		main := pools[0].prevailing()
		others := map[string]Target{}
		for _, p := range pools {
			for _, alias := range p.aliases {
				others[alias] = Target{Model: model}
			}
			for _, adapter := range p.adapters {
				name, target := adapter, Target{Model: model, Adapter: adapter}
				if f.resolve(name) != target { // another model has the short name
					name = model + ":" + adapter
				}
				others[name] = target
			}
		}
		listings = append(listings, Listing{Name: model, Target: Target{Model: model}, Revision: main})
		for _, name := range slices.Sorted(maps.Keys(others)) {
			if name != model && f.resolve(name) == others[name] {
				listings = append(listings, Listing{Name: name, Target: others[name], Revision: main})
			}
		}
	}
	return listings
}

// Forwards reports whether a request for that name is an attached engine's to judge. A name
// that stands for no model is, if any model has such engines: its own error then comes first.
func (f *Fleet) Forwards(name string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	attached := func(p *pool) bool { return p.latest.Attached() }
	if !slices.ContainsFunc(f.pools, attached) {
		return false
	}
	pools, err := f.named(name)
	return err != nil || slices.ContainsFunc(pools, attached)
}
