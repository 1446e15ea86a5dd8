package discovery

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/baton-serving/baton/internal/cluster/auth"
	"github.com/baton-serving/baton/internal/cluster/auth/authtest"
	"github.com/baton-serving/baton/internal/cluster/discovery/embedded"
	"github.com/baton-serving/baton/internal/testkit/faultproxy"
)

func startTCP(t *testing.T) (address string) {
	return strings.TrimPrefix(startEtcd(t, embedded.Config{Address: "127.0.0.1:0"}).Endpoint(), "http://")
}

func at(t *testing.T, address string) *Registry {
	return newRegistry(t, Config{Endpoints: []string{address}}, "secret")
}

func client(t *testing.T, r *Registry) *clientv3.Client {
	t.Helper()
	etcd, err := r.dial(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { etcd.Close() })
	return etcd
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// plant writes a record that no process keeps alive.
func plant(t *testing.T, r *Registry, id string) {
	must(client(t, r).Put(t.Context(), r.prefix+id, must(r.encode(record{Member: member(id)}))))
}

// forbidLoss fails the test if the member is ever absent from the view.
func forbidLoss(t *testing.T, v *View, id string) {
	background(t, func(ctx context.Context) {
		for {
			_, changed := v.Snapshot()
			if _, ok := v.Lookup(id); !ok {
				t.Errorf("%s left the view", id)
				return
			}
			select {
			case <-changed:
			case <-ctx.Done():
				return
			}
		}
	})
}

func TestEmptiedEtcdKeepsTheLivingAndDropsTheDead(t *testing.T) {
	t.Parallel()
	first := startTCP(t)
	proxy := faultproxy.Start(t, first)
	r := at(t, proxy.Address())
	register(t, r, "alive")
	for range 20 { // the view's revision is then far ahead of the new etcd's
		plant(t, at(t, first), "dead")
	}
	v := watch(t, r)
	awaitMembers(t, v, "alive", "dead")
	forbidLoss(t, v, "alive")

	proxy.Retarget(startTCP(t))
	proxy.Cut()
	awaitMembers(t, v, "alive")
	register(t, r, "new")
	awaitMembers(t, v, "alive", "new")
}

func TestViewCatchesUpAfterCompactionDuringAPartition(t *testing.T) {
	t.Parallel()
	address := startTCP(t)
	direct, proxy := at(t, address), faultproxy.Start(t, address)
	stop := register(t, direct, "old")
	v := watch(t, at(t, proxy.Address()))
	awaitMembers(t, v, "old")

	proxy.Freeze()
	for v.Connected() {
		time.Sleep(10 * time.Millisecond)
	}
	stop()
	plant(t, direct, "new")
	etcd := client(t, direct)
	must(etcd.Compact(t.Context(), must(etcd.Get(t.Context(), "any")).Header.Revision))
	awaitMembers(t, v, "old")

	proxy.Release()
	awaitMembers(t, v, "new")
}

func TestLostRecordOrLeaseIsMadeAgain(t *testing.T) {
	t.Parallel()
	r := at(t, startTCP(t))
	register(t, r, "a")
	v := watch(t, r)
	awaitMembers(t, v, "a")
	forbidLoss(t, v, "a")

	etcd, key := client(t, r), r.prefix+"a"
	awaitLease := func() clientv3.LeaseID {
		for {
			if stored := must(etcd.Get(t.Context(), key)).Kvs; len(stored) == 1 {
				return clientv3.LeaseID(stored[0].Lease)
			}
			time.Sleep(10 * time.Millisecond)
		}
	}
	must(etcd.Delete(t.Context(), key))
	revoked := awaitLease()
	must(etcd.Revoke(t.Context(), revoked))
	if lease := awaitLease(); lease == revoked || lease == clientv3.NoLease {
		t.Errorf("the record is back under lease %x", lease)
	}
}

func TestViewIgnoresRecordsThatItCannotTrust(t *testing.T) {
	t.Parallel()
	address := startTCP(t)
	r := at(t, address)
	plant(t, newRegistry(t, r.cfg, "another secret"), "forged")
	plant(t, newRegistry(t, r.cfg, ""), "unsigned")
	other := newRegistry(t, Config{Endpoints: []string{address}, Cluster: "other"}, "secret")
	plant(t, other, "neighbour")
	signedBy := func(r *Registry, id string) string { return must(r.encode(record{Member: member(id)})) }
	etcd := client(t, r)
	for id, value := range map[string]string{
		"garbage":  "{",
		"copied":   signedBy(other, "copied"),
		"renamed":  signedBy(r, "original"),
		"tampered": strings.Replace(signedBy(r, "tampered"), ":1", ":2", 1),
		"future":   strings.Replace(signedBy(r, "future"), `"format":1`, `"format":2`, 1),
	} {
		must(etcd.Put(t.Context(), r.prefix+id, value))
	}
	plant(t, r, "good")
	v := watch(t, r)
	awaitMembers(t, v, "good")

	must(etcd.Delete(t.Context(), r.prefix+"garbage"))
	plant(t, r, "unsigned")
	awaitMembers(t, v, "good", "unsigned")
	if got := slices.Sorted(maps.Keys(v.Ignored())); !slices.Equal(got, []string{"copied", "forged", "future", "renamed", "tampered"}) {
		t.Errorf("the view says that it ignores %v", got)
	}
}

func TestEtcdWithTLSAndAPassword(t *testing.T) {
	t.Parallel()
	files := authtest.Certificate(t)
	server := startEtcd(t, embedded.Config{Address: "127.0.0.1:0", CertFile: files.Cert, KeyFile: files.Key, CAFile: files.CA})
	cfg := Config{Endpoints: []string{server.Endpoint()}, CAFile: files.CA, CertFile: files.Cert, KeyFile: files.Key}

	ctx, admin := t.Context(), client(t, newRegistry(t, cfg, ""))
	for _, name := range []string{"root", "baton"} {
		must(admin.UserAdd(ctx, name, name+"-password"))
		must(admin.RoleAdd(ctx, name))
		must(admin.UserGrantRole(ctx, name, name))
	}
	must(admin.RoleGrantPermission(ctx, "baton", "/baton/", clientv3.GetPrefixRangeEnd("/baton/"), clientv3.PermissionType(clientv3.PermReadWrite)))
	must(admin.AuthEnable(ctx))

	cfg.Username, cfg.Password = "baton", "baton-password"
	r := newRegistry(t, cfg, "")
	v := watch(t, r)
	stop := register(t, r, "a")
	awaitMembers(t, v, "a")
	stop()
	register(t, r, "b")
	awaitMembers(t, v, "b")

	cfg.Password = "wrong"
	if _, err := newRegistry(t, cfg, "").dial(ctx); !strings.Contains(fmt.Sprint(err), "invalid user ID or password") {
		t.Errorf("a wrong password gave %v", err)
	}
}

func TestBadConfigsNameTheFlag(t *testing.T) {
	local := []string{"http://127.0.0.1:1"}
	for want, cfg := range map[string]Config{
		"at least one URL": {Endpoints: []string{" "}},
		"the scheme":       {Endpoints: []string{"etcd://127.0.0.1:1"}},
		"not in a URL":     {Endpoints: []string{"http://user:hunter2@127.0.0.1:1"}},
		"use https":        {Endpoints: local, CAFile: "ca.crt"},
		"--cluster":        {Endpoints: local, Cluster: "a/members"},
		"go together":      {Endpoints: local, Username: "baton"},
	} {
		_, err := New(cfg, &auth.Guard{}, nil)
		if message := fmt.Sprint(err); !strings.Contains(message, want) || strings.Contains(message, "hunter2") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
