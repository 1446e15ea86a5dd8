package discovery

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/cluster/auth"
	"github.com/baton-serving/baton/internal/cluster/discovery/embedded"
)

func startEtcd(t *testing.T, cfg embedded.Config) *embedded.Server {
	t.Helper()
	s, err := embedded.Start(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

func newRegistry(t *testing.T, cfg Config, secret string) *Registry {
	t.Helper()
	guard, err := auth.New(auth.Config{Secret: secret})
	if err != nil {
		t.Fatal(err)
	}
	r, err := New(cfg, guard, slog.New(slog.NewTextHandler(t.Output(), nil)))
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// background runs f until stop is called or the test ends.
func background(t *testing.T, f func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() { f(ctx) })
	stop = func() { cancel(); wg.Wait() }
	t.Cleanup(stop)
	return stop
}

func member(id string) Member { return Member{ID: id, Role: Decode, Model: "<m>", Address: id + ":1"} }

func register(t *testing.T, r *Registry, id string) (stop func()) {
	return background(t, func(ctx context.Context) {
		if err := r.Register(ctx, member(id)); err != nil {
			t.Error(err)
		}
	})
}

func watch(t *testing.T, r *Registry) *View {
	v := r.NewView()
	background(t, v.Run)
	return v
}

func awaitMembers(t *testing.T, v *View, ids ...string) {
	t.Helper()
	timeout := time.After(time.Minute)
	for {
		members, changed := v.Snapshot()
		if slices.EqualFunc(members, ids, func(m Member, id string) bool { return m == member(id) }) {
			return
		}
		select {
		case <-changed:
		case <-timeout:
			t.Fatalf("the view holds %v, want %v", members, ids)
		}
	}
}

func TestViewFollowsJoinsAndFarewells(t *testing.T) {
	t.Parallel()
	r := newRegistry(t, Config{Endpoints: []string{startEtcd(t, embedded.Config{}).Endpoint()}}, "secret")
	stopA := register(t, r, "a")
	v := watch(t, r)
	awaitMembers(t, v, "a")

	register(t, r, "b")
	if m, err := v.Await(t.Context(), "b"); err != nil || m != member("b") {
		t.Fatalf("Await = %v, %v", m, err)
	}
	stopA()
	awaitMembers(t, v, "b")
}
