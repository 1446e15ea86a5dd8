package discovery

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/baton-serving/baton/internal/testkit/faultproxy"
)

const model = "owner/<m>"

// fresh is a registry on a new etcd, which is marked so.
func fresh(t *testing.T) *Registry {
	r := at(t, startTCP(t))
	if err := r.MarkNew(t.Context()); err != nil {
		t.Fatal(err)
	}
	return r
}

// await waits on the view's channel alone, so it also checks that a change is announced.
func await(t *testing.T, v *View, what string, holds func() bool) {
	t.Helper()
	timeout := time.After(time.Minute)
	for {
		_, changed := v.Snapshot()
		if holds() {
			return
		}
		select {
		case <-changed:
		case <-timeout:
			t.Fatalf("never happened: %s", what)
		}
	}
}

func settled(t *testing.T, r *Registry) *View {
	t.Helper()
	v := watch(t, r)
	await(t, v, "the view settles", v.Settled)
	return v
}

func want(t *testing.T, v *View, version string) Control {
	return must(v.ChangeControl(t.Context(), model, func(c *Control) error {
		c.Weights = &Weights{Path: "/p", Version: version, Digest: "d"}
		return nil
	}))
}

func versionIn(v *View) string {
	if weights := v.Control(model).Weights; weights != nil {
		return weights.Version
	}
	return ""
}

func awaitStored(t *testing.T, r *Registry, holds func(Control) bool) {
	t.Helper()
	etcd, key := client(t, r), r.controlKey(model)
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		var control Control
		if kvs := must(etcd.Get(t.Context(), key)).Kvs; len(kvs) == 1 && r.unseal(key, kvs[0].Value, &control) == nil && holds(control) {
			return
		}
	}
	t.Fatal("etcd never held the record")
}

func TestConcurrentChangesAreAllKept(t *testing.T) {
	t.Parallel()
	r := fresh(t)
	views := []*View{settled(t, r), settled(t, r), settled(t, r)}
	want(t, views[0], "")
	var writers sync.WaitGroup
	for _, v := range views {
		writers.Go(func() {
			for range 4 {
				got := must(v.ChangeControl(t.Context(), model, func(c *Control) error { c.Weights.Version += "x"; return nil }))
				if shown := v.Control(model).Serial; shown < got.Serial {
					t.Errorf("the view shows serial %d after writing %d", shown, got.Serial)
				}
			}
		})
	}
	writers.Wait()
	refusal := errors.New("refused")
	if _, err := views[0].ChangeControl(t.Context(), model, func(c *Control) error { c.Weights.Version = ""; return refusal }); !errors.Is(err, refusal) {
		t.Errorf("a refused change gave %v", err)
	}
	for _, v := range views {
		await(t, v, "all twelve changes show", func() bool { return versionIn(v) == strings.Repeat("x", 12) })
	}
}

func TestLostOlderAndForgedControlRecordsAreWrittenBack(t *testing.T) {
	t.Parallel()
	r := fresh(t)
	v, etcd, key := settled(t, r), client(t, r), r.controlKey(model)
	older, newer := want(t, v, "older"), want(t, v, "newer")
	forged := Control{Model: model, Serial: newer.Serial + 1, Weights: &Weights{Version: "forged"}}
	for name, damage := range map[string]clientv3.Op{
		"deleted":     clientv3.OpDelete(key),
		"all deleted": clientv3.OpDelete("/baton/", clientv3.WithPrefix()),
		"restored":    clientv3.OpPut(key, must(r.seal(key, older))),
		"forged":      clientv3.OpPut(key, must(newRegistry(t, r.cfg, "another secret").seal(key, forged))),
		"copied":      clientv3.OpPut(key, must(r.seal(r.controlKey("other"), forged))),
		"garbage":     clientv3.OpPut(key, "{"),
	} {
		must(etcd.Do(t.Context(), damage))
		awaitStored(t, r, func(c Control) bool { return c.Serial == newer.Serial })
		if got := versionIn(v); got != "newer" {
			t.Errorf("%s: the view has %q", name, got)
		}
	}
}

func TestARecordOfALaterReleaseIsLeftAlone(t *testing.T) {
	t.Parallel()
	r := fresh(t)
	v := settled(t, r)
	want(t, v, "1")
	must(client(t, r).Put(t.Context(), r.controlKey(model), `{"format":2}`))
	v.repair(t.Context(), client(t, r))
	if _, err := v.ChangeControl(t.Context(), model, func(*Control) error { return nil }); !strings.Contains(fmt.Sprint(err), "later release") {
		t.Errorf("got %v", err)
	}
}

func TestANewcomerToAnEmptiedEtcdWaitsForTheRecords(t *testing.T) {
	t.Parallel()
	proxy := faultproxy.Start(t, fresh(t).cfg.Endpoints[0])
	want(t, settled(t, at(t, proxy.Address())), "wanted")

	// The only process that remembers reaches the new etcd after the newcomer.
	emptied := startTCP(t)
	newcomer := watch(t, at(t, emptied))
	await(t, newcomer, "the newcomer connects", newcomer.Connected)
	if newcomer.Settled() {
		t.Fatal("the newcomer trusts an empty etcd at once")
	}
	proxy.Retarget(emptied)
	proxy.Cut()
	got := must(newcomer.ChangeControl(t.Context(), model, func(c *Control) error {
		c.Pause = &Pause{ID: "p", Limit: time.Hour}
		return nil
	}))
	if got.Weights == nil {
		t.Error("the newcomer's change has lost the wanted weights")
	}
	later := watch(t, at(t, emptied))
	if await(t, later, "a later process connects", later.Connected); !later.Settled() {
		t.Error("a later process has to wait too")
	}
}

func TestAPauseExpiresWithoutEtcdAndIsThenRemoved(t *testing.T) {
	t.Parallel()
	direct := fresh(t)
	proxy := faultproxy.Start(t, direct.cfg.Endpoints[0])
	v := settled(t, at(t, proxy.Address()))
	want(t, v, "kept")
	must(v.ChangeControl(t.Context(), model, func(c *Control) error {
		c.Pause = &Pause{ID: "p", Limit: time.Second}
		return nil
	}))
	proxy.Retarget("")
	proxy.Cut()
	await(t, v, "the pause expires", func() bool { return v.Control(model).Pause == nil })
	await(t, v, "the view loses etcd", func() bool { return !v.Connected() })
	if _, err := v.ChangeControl(t.Context(), model, func(*Control) error { return nil }); !strings.Contains(fmt.Sprint(err), "nothing was changed") {
		t.Errorf("a change without etcd gave %v", err)
	}
	proxy.Retarget(direct.cfg.Endpoints[0])
	awaitStored(t, direct, func(c Control) bool { return c.Pause == nil && c.Weights != nil })
}

func TestAnotherChangeDoesNotRestartAPause(t *testing.T) {
	t.Parallel()
	v := at(t, "127.0.0.1:1").NewView()
	pause := &Pause{ID: "first", Limit: 50 * time.Millisecond}
	v.putControl(Control{Model: model, Serial: 1, Pause: pause})
	await(t, v, "the pause expires", func() bool { return v.Control(model).Pause == nil })
	if v.putControl(Control{Model: model, Serial: 2, Pause: pause}); v.Control(model).Pause != nil {
		t.Error("the same pause began again")
	}
	if v.putControl(Control{Model: model, Serial: 3, Pause: &Pause{ID: "second", Limit: time.Hour}}); v.Control(model).Pause == nil {
		t.Error("a new pause did not begin")
	}
}

func TestRoutersAreListedAndAnotherSecretIsNoticed(t *testing.T) {
	t.Parallel()
	r := fresh(t)
	ours, theirs := settled(t, r), settled(t, newRegistry(t, r.cfg, "another secret"))
	router := Router{ID: "router-1", URL: "http://h:1", Version: "v"}
	stop := background(t, func(ctx context.Context) { _ = r.RegisterRouter(ctx, router) })
	await(t, ours, "the router is listed", func() bool { return len(ours.Routers()) == 1 && ours.Routers()[0] == router })
	await(t, theirs, "the other secret is noticed", func() bool { return theirs.SecretMismatch() != nil })
	if members, _ := ours.Snapshot(); len(members)+len(theirs.Routers()) > 0 || ours.SecretMismatch() != nil {
		t.Error("the router's record is misread")
	}
	stop()
	await(t, ours, "the router is gone", func() bool { return len(ours.Routers()) == 0 })
	await(t, theirs, "the other secret is gone", func() bool { return theirs.SecretMismatch() == nil })
}

// Later releases must read this.
func TestStoredControlRecordKeepsItsFields(t *testing.T) {
	const stored = `{"format":1,"record":{"model":"a/b","serial":7,"weights":{"path":"/p","version":"v","digest":"d"},"pause":{"id":"i","mode":"abort","limit_nanos":9}}}`
	r := newRegistry(t, Config{Endpoints: []string{"127.0.0.1:1"}}, "")
	control := Control{Model: "a/b", Serial: 7, Weights: &Weights{"/p", "v", "d"}, Pause: &Pause{"i", "abort", 9}}
	key := r.controlKey(control.Model)
	if got := must(r.seal(key, control)); got != stored || key != "/baton/default/control/a%2Fb" {
		t.Errorf("%s holds %s", key, got)
	}
}
