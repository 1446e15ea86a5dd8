// Package tenant knows who calls a router: the keys, the team that each belongs to, and what
// each team may use. Limits are counted in this router alone.
package tenant

import (
	"context"
	"strings"
	"sync"
)

// Settings are what the tenants file says of a team. A limit of 0 is none.
type Settings struct {
	Weight          float64
	MaxConcurrent   int
	TokensPerMinute int
	BestPriority    int64
}

// Tenant is one team. It outlives reloads of the file, and so does what it has used.
// A nil Tenant is a caller in no team, who has no limits.
type Tenant struct {
	name string

	mu       sync.Mutex
	settings Settings
	usage    usage
}

type contextKey struct{}

// NewContext returns a context that names the caller's team.
func NewContext(ctx context.Context, t *Tenant) context.Context {
	return context.WithValue(ctx, contextKey{}, t)
}

// FromContext returns the caller's team, or nil.
func FromContext(ctx context.Context) *Tenant {
	t, _ := ctx.Value(contextKey{}).(*Tenant)
	return t
}

// Name is empty only for a caller in no team.
func (t *Tenant) Name() string {
	if t == nil {
		return ""
	}
	return t.name
}

// Weight is the team's share of a busy cluster, relative to the others'.
func (t *Tenant) Weight() float64 {
	if t == nil {
		return 1
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.settings.Weight
}

// Priority is what a request gets that asked for this one. Lower goes first.
func (t *Tenant) Priority(asked int64) int64 {
	if t == nil {
		return asked
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return max(asked, t.settings.BestPriority)
}

// scopeMark encloses a team's name, which cannot contain it.
const scopeMark = "\x00"

// Salt turns the client's cache salt into one that no caller outside the team can get.
// A caller in no team keeps its own, unless that could pass for a team's.
func (t *Tenant) Salt(client string) string {
	if t == nil && !strings.HasPrefix(client, scopeMark) {
		return client
	}
	return scopeMark + t.Name() + scopeMark + client
}

// RoutingKey does the same for a routing key, so that no team can move another's sessions.
func (t *Tenant) RoutingKey(client string) string {
	if client == "" {
		return ""
	}
	return t.Salt(client)
}
