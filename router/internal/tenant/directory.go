package tenant

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton-serving/baton/internal/cluster/auth"
)

// pollInterval is such that a change, which must be seen twice, takes well under a second.
const pollInterval = 250 * time.Millisecond

// Sources say where the keys come from. They have the meanings of the flags.
type Sources struct {
	APIKey, APIKeyFile     string
	AdminKey, AdminKeyFile string
	TenantsFile            string
}

// Directory holds the keys that are in force. A nil Directory asks for none.
type Directory struct {
	// A ring is nil if it has no source. One that has a source never becomes nil.
	apiKeys, adminKeys, teamKeys atomic.Pointer[ring]
	files                        []*watchedFile

	mu sync.Mutex
	// teams keeps those that have left the file too, as their requests may still be running.
	teams map[string]*Tenant
}

// ring is a set of keys, each with its team if it has one.
type ring []credential

type credential struct {
	digest [sha256.Size]byte
	team   *Tenant
}

func (r *ring) add(team *Tenant, keys ...string) *ring {
	for _, key := range keys {
		*r = append(*r, credential{sha256.Sum256([]byte(key)), team})
	}
	return r
}

// find compares digests, and all of them, so that the time taken shows nothing of any key.
func (r *ring) find(key string) (team *Tenant, found bool) {
	if r == nil {
		return nil, false
	}
	digest := sha256.Sum256([]byte(key))
	for _, known := range *r {
		if subtle.ConstantTimeCompare(digest[:], known.digest[:]) == 1 {
			team, found = known.team, true
		}
	}
	return team, found
}

// Open reads the sources. Watch then keeps up with the files.
func Open(s Sources) (*Directory, error) {
	d := &Directory{teams: map[string]*Tenant{}}
	err := errors.Join(
		d.openKeys(&d.apiKeys, "api-key", s.APIKey, s.APIKeyFile),
		d.openKeys(&d.adminKeys, "admin-key", s.AdminKey, s.AdminKeyFile),
		d.openFile("tenants-file", s.TenantsFile, d.applyTeams),
	)
	if err != nil {
		return nil, err
	}
	return d, nil
}

func (d *Directory) openKeys(keys *atomic.Pointer[ring], flag, key, path string) error {
	if key != "" && path != "" {
		return auth.BothGiven(flag)
	}
	if key != "" {
		keys.Store(new(ring).add(nil, key))
	}
	return d.openFile(flag+"-file", path, func(file []byte) error {
		parsed, err := auth.ParseKeys(file)
		if err == nil {
			keys.Store(new(ring).add(nil, parsed...))
		}
		return err
	})
}

func (d *Directory) openFile(flag, path string, apply func([]byte) error) error {
	if path == "" {
		return nil
	}
	file := &watchedFile{flag: flag, path: path, apply: apply}
	d.files = append(d.files, file)
	return file.load()
}

func (d *Directory) applyTeams(file []byte) error {
	teams, err := parseTeams(file)
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	keys := new(ring)
	for _, entry := range teams {
		if d.teams[entry.name] == nil {
			d.teams[entry.name] = &Tenant{name: entry.name}
		}
		d.teams[entry.name].configure(time.Now(), entry.settings)
		keys.add(d.teams[entry.name], entry.keys...)
	}
	d.teamKeys.Store(keys)
	return nil
}

// Watch reloads the files as they change, until ctx ends.
func (d *Directory) Watch(ctx context.Context, log *slog.Logger) {
	if len(d.files) == 0 {
		return
	}
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			d.poll(log)
		}
	}
}

func (d *Directory) poll(log *slog.Logger) {
	for _, file := range d.files {
		file.poll(log)
	}
}

// HasClientKeys reports whether client routes ask for a key.
func (d *Directory) HasClientKeys() bool {
	return d != nil && (d.apiKeys.Load() != nil || d.teamKeys.Load() != nil)
}

// HasAdminKeys reports whether admin routes ask for a key.
func (d *Directory) HasAdminKeys() bool { return d != nil && d.adminKeys.Load() != nil }

// Client finds the team of a client's key, which is nil for an API key. A key that is both
// belongs to its team, so that it cannot shed the team's limits.
func (d *Directory) Client(key string) (team *Tenant, ok bool) {
	team, inTeam := d.teamKeys.Load().find(key)
	_, isAPIKey := d.apiKeys.Load().find(key)
	return team, inTeam || isAPIKey
}

// IsAdmin reports whether a key opens the admin routes.
func (d *Directory) IsAdmin(key string) bool {
	_, ok := d.adminKeys.Load().find(key)
	return ok
}

// Names lists every team that the file has had.
func (d *Directory) Names() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Keys(d.teams))
}

// FilesInForce says, by its flag, whether each file's present contents are in force.
func (d *Directory) FilesInForce() map[string]bool {
	inForce := map[string]bool{}
	for _, file := range d.files {
		inForce[file.flag] = !file.refused.Load()
	}
	return inForce
}
