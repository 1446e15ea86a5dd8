package workertest

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/baton-serving/baton/internal/cluster/discovery"
)

// Members stands in for etcd. The zero value is empty.
type Members struct {
	mu       sync.Mutex
	members  []discovery.Member
	controls map[string]discovery.Control
	changed  chan struct{}
}

// Add registers a member.
func (m *Members) Add(member discovery.Member) {
	m.edit(func() { m.members = append(m.members, member) })
}

// Remove deregisters a member.
func (m *Members) Remove(id string) {
	m.edit(func() {
		m.members = slices.DeleteFunc(m.members, func(member discovery.Member) bool { return member.ID == id })
	})
}

func (m *Members) edit(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	if m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}

// Snapshot returns the members, and a channel that is closed at the next change.
func (m *Members) Snapshot() ([]discovery.Member, <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.changed == nil {
		m.changed = make(chan struct{})
	}
	return slices.Clone(m.members), m.changed
}

// Connected is always true.
func (m *Members) Connected() bool { return true }

// Ignored is always empty.
func (m *Members) Ignored() map[string]string { return nil }

// Control returns a model's record. Its pause never expires.
func (m *Members) Control(model string) discovery.Control {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.controls[model]
}

// Controlled lists the models that have a record.
func (m *Members) Controlled() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Sorted(maps.Keys(m.controls))
}

// ChangeControl changes a model's record, unless change fails.
func (m *Members) ChangeControl(_ context.Context, model string, change func(*discovery.Control) error) (control discovery.Control, err error) {
	m.edit(func() {
		if m.controls == nil {
			m.controls = map[string]discovery.Control{}
		}
		control = m.controls[model]
		control.Model, control.Serial = model, control.Serial+1
		if err = change(&control); err == nil {
			m.controls[model] = control
		}
	})
	return control, err
}
