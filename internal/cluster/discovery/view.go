package discovery

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// View is a local copy of the cluster's state. Reading it never touches etcd, and it stays
// as it is while etcd is away.
type View struct {
	registry    *Registry
	repairAsked chan struct{}

	mu        sync.Mutex
	members   map[string]Member
	changed   chan struct{}
	connected bool
	// marked says that this session has found the mark of a settled etcd, or has outlasted the wait for it.
	marked   bool
	routers  map[string]Router
	controls map[string]heldControl
	// missing holds the time at which to drop each member whose record went without a
	// farewell. That may mean a dead worker, or only an etcd that was emptied or paused.
	missing map[string]time.Time
	// ignored is keyed by what follows the registry's root.
	ignored map[string]error
}

// NewView returns an empty view, which Run fills.
func (r *Registry) NewView() *View {
	return &View{
		registry:    r,
		members:     map[string]Member{},
		changed:     make(chan struct{}),
		missing:     map[string]time.Time{},
		ignored:     map[string]error{},
		routers:     map[string]Router{},
		controls:    map[string]heldControl{},
		repairAsked: make(chan struct{}, 1),
	}
}

// Snapshot returns the members in order of id, and a channel that is closed at the next change
// of anything that the view shows, the expiry of a pause included.
func (v *View) Snapshot() ([]Member, <-chan struct{}) {
	v.mu.Lock()
	defer v.mu.Unlock()
	byID := func(a, b Member) int { return strings.Compare(a.ID, b.ID) }
	return slices.SortedFunc(maps.Values(v.members), byID), v.changed
}

// Lookup finds a member by its id.
func (v *View) Lookup(id string) (Member, bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	m, ok := v.members[id]
	return m, ok
}

// Await is Lookup for an id that came from a peer, whose view may be ahead of this one.
func (v *View) Await(ctx context.Context, id string) (Member, error) {
	for {
		v.mu.Lock()
		m, ok := v.members[id]
		changed := v.changed
		v.mu.Unlock()
		if ok {
			return m, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return Member{}, fmt.Errorf("worker %q is not a member of this cluster: %w", id, ctx.Err())
		}
	}
}

// Connected reports whether the view is following etcd at present.
func (v *View) Connected() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.connected
}

// Ignored says, by id, why records that are in etcd now are not trusted. A record that is
// not a worker's goes by its folder and name, as in routers/ID.
func (v *View) Ignored() map[string]string {
	v.mu.Lock()
	defer v.mu.Unlock()
	reasons := map[string]string{}
	for name, reason := range v.ignored {
		reasons[strings.TrimPrefix(name, membersFolder)] = reason.Error()
	}
	return reasons
}

// SecretMismatch describes a record in etcd that was written under another cluster secret.
// It is nil if there is none.
func (v *View) SecretMismatch() error {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(v.ignored)) {
		if reason := v.ignored[name]; errors.As(reason, &signatureError{}) {
			return fmt.Errorf("etcd has the record %q, and %w", name, reason)
		}
	}
	return nil
}

// setIgnored records why a record is not trusted; nil means that it is, or is gone.
func (v *View) setIgnored(name string, reason error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if reason != nil {
		v.ignored[name] = reason
		v.notify()
	} else if v.ignored[name] != nil {
		delete(v.ignored, name)
		v.notify()
	}
}

func (v *View) setConnected(connected bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.connected = connected
	v.notify()
}

// startListing starts every member's grace period afresh, and forgets what else the listing replaces.
func (v *View) startListing(now time.Time) {
	v.mu.Lock()
	defer v.mu.Unlock()
	clear(v.ignored)
	clear(v.routers)
	v.marked = false
	for id := range v.members {
		v.missing[id] = now.Add(grace)
	}
}

func (v *View) doubt(id string, now time.Time) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if _, ok := v.members[id]; ok {
		v.missing[id] = now.Add(grace)
	}
}

func (v *View) put(rec record) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.missing, rec.ID)
	old, known := v.members[rec.ID]
	switch {
	case rec.Left && known:
		delete(v.members, rec.ID)
		v.notify()
	case !rec.Left && old != rec.Member:
		v.members[rec.ID] = rec.Member
		v.notify()
	}
}

// expire drops the members whose grace period is over.
func (v *View) expire(now time.Time) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for id, deadline := range v.missing {
		if now.After(deadline) {
			delete(v.missing, id)
			delete(v.members, id)
			v.notify()
		}
	}
}

func (v *View) notify() {
	close(v.changed)
	v.changed = make(chan struct{})
}
