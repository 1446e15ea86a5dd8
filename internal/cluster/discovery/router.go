package discovery

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
)

// Router says where one router process can be reached. Those of release 3e08e8c have no record.
type Router struct {
	ID  string `json:"id"`
	URL string `json:"url,omitempty"`
	// Version is the router's release.
	Version string `json:"version,omitempty"`
}

// RegisterRouter is Register for a router.
func (r *Registry) RegisterRouter(ctx context.Context, router Router) error {
	if router.ID == "" {
		return errors.New("a router needs an id")
	}
	key := r.root + routersFolder + router.ID
	value, err := r.seal(key, router)
	if err != nil {
		return err
	}
	reg := &registration{key: key, value: value}
	r.keep(ctx, "register", reg.hold)
	r.withdraw(ctx, reg.lease)
	return nil
}

// Routers returns the routers that etcd last listed, in order of id.
func (v *View) Routers() []Router {
	v.mu.Lock()
	defer v.mu.Unlock()
	byID := func(a, b Router) int { return strings.Compare(a.ID, b.ID) }
	return slices.SortedFunc(maps.Values(v.routers), byID)
}

func (v *View) putRouter(id string, router Router) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.routers[id] != router {
		v.routers[id] = router
		v.notify()
	}
}

func (v *View) dropRouter(id string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if _, ok := v.routers[id]; ok {
		delete(v.routers, id)
		v.notify()
	}
}
