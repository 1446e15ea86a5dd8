package harness

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/baton-serving/baton/internal/cluster/auth"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/testkit/faultproxy"
)

// Secret is the cluster secret of every Cluster.
const Secret = "the tests' cluster secret"

// Cluster is an etcd and the processes that a test joins to it. Flags given to its methods
// override the harness's own.
type Cluster struct {
	// Binary is the baton that new processes run. Empty means the one under test.
	Binary string
	// Model is the folder that new workers serve.
	Model string
	// Env is added to the environment of new processes.
	Env []string
	// Etcd carries the processes' connections to etcd.
	Etcd *faultproxy.Proxy

	t       testing.TB
	routers []*Router
	workers []*Worker
}

// Router is a router process and a client for it.
type Router struct {
	*Process
	*Client
}

// Worker is a worker process.
type Worker struct {
	*Process
	discovery.Member
	// Control and KV carry a proxied worker's gRPC and KV connections.
	Control, KV *faultproxy.Proxy

	cluster string
}

// New starts an empty cluster.
func New(t testing.TB) *Cluster {
	t.Helper()
	c := &Cluster{t: t, Model: Model(t, nil), Etcd: faultproxy.Start(t, "")}
	c.EmptyEtcd()
	check(t, c.Registry().MarkNew(t.Context())) // or the first workers would wait for routers to refill it
	return c
}

// EmptyEtcd puts a new etcd in the place of the present one.
func (c *Cluster) EmptyEtcd() {
	c.t.Helper()
	endpoint := startEtcd(c.t)
	c.t.Cleanup(func() {
		c.Etcd.Retarget("") // etcd waits for its clients
		c.Etcd.Cut()
	})
	c.Etcd.Retarget(strings.TrimPrefix(endpoint, "http://"))
	c.Etcd.Cut()
}

func (c *Cluster) start(command string, flags ...[]string) *Process {
	c.t.Helper()
	env := append([]string{"BATON_ETCD=" + c.Etcd.Address(), "BATON_CLUSTER_SECRET=" + Secret}, c.Env...)
	return StartBinary(c.t, c.Binary, env, append([]string{command, "--supervised=" + command, "--port=0"}, slices.Concat(flags...)...)...)
}

// Router starts a router, which splits every request while a prefill worker is up. It
// returns when the router has all of the cluster's workers.
func (c *Cluster) Router(flags ...string) *Router {
	c.t.Helper()
	p := c.start("router", []string{"--local-prefill=never"}, flags)
	r := &Router{Process: p, Client: &Client{t: c.t}}
	p.await("it listens", func() bool {
		var status struct {
			URL      string `json:"url"`
			AdminURL string `json:"admin_url"`
		}
		_ = json.Unmarshal([]byte(p.Stdout()), &status) // fails until the line is whole
		r.URL, r.AdminURL = status.URL, status.AdminURL
		return r.URL != ""
	})
	r.Key, r.AdminKey = flagValue(flags, "api-key"), flagValue(flags, "admin-key")
	c.routers = append(c.routers, r)
	for _, w := range c.workers {
		if !w.Exited() {
			r.AwaitState(w.ID, "ready")
		}
	}
	return r
}

// Prefill starts a prefill worker, and returns when every router can use it.
func (c *Cluster) Prefill(flags ...string) *Worker {
	c.t.Helper()
	return c.admit(c.Stranger(discovery.Prefill, flags...))
}

// Decode starts a decode worker, and returns when every router can use it.
func (c *Cluster) Decode(flags ...string) *Worker {
	c.t.Helper()
	return c.admit(c.Stranger(discovery.Decode, flags...))
}

// Start starts a worker, and does not wait for it.
func (c *Cluster) Start(role discovery.Role, flags ...string) *Process {
	c.t.Helper()
	if cluster := flagValue(flags, "cluster"); cluster != "" {
		check(c.t, c.registry(cluster, Secret).MarkNew(c.t.Context()))
	}
	return c.start(string(role), WorkerFlags(c.Model), []string{"--kv-port=0", "--metrics-port=0"}, flags)
}

// Stranger starts a worker that routers may refuse, and returns when it has registered.
func (c *Cluster) Stranger(role discovery.Role, flags ...string) *Worker {
	c.t.Helper()
	return c.awaitMember(c.Start(role, flags...), "", flags)
}

// awaitMember returns when a process has registered under any id but the earlier one.
func (c *Cluster) awaitMember(p *Process, earlier string, flags []string) *Worker {
	c.t.Helper()
	w := &Worker{Process: p, cluster: flagValue(flags, "cluster")}
	view := c.registry(w.cluster, cmp.Or(flagValue(flags, "cluster-secret"), Secret)).NewView()
	defer c.background(view.Run)()
	w.await("it registers", func() bool {
		members, _ := view.Snapshot()
		i := slices.IndexFunc(members, func(m discovery.Member) bool { return m.PID == p.PID() && m.ID != earlier })
		if i >= 0 {
			w.Member = members[i]
		}
		return i >= 0
	})
	return w
}

// Proxied starts a worker that its peers reach only through Control and KV. The worker
// registers in a cluster of its own, and the harness registers the proxies in its name.
func (c *Cluster) Proxied(role discovery.Role, flags ...string) *Worker {
	c.t.Helper()
	w := c.Stranger(role, append(flags, flag("cluster", discovery.NewID(role)))...)
	w.Control, w.KV = faultproxy.Start(c.t, w.Address), faultproxy.Start(c.t, w.KVAddress)
	w.Address, w.KVAddress = w.Control.Address(), w.KV.Address()
	c.registerWhileAlive(w, "")
	return c.admit(w)
}

// Standby starts a worker that routers learn of only when join is called, so that a slow start races no timeout.
func (c *Cluster) Standby(role discovery.Role, flags ...string) (join func() *Worker) {
	c.t.Helper()
	w := c.Stranger(role, append(flags, flag("cluster", discovery.NewID(role)))...)
	return func() *Worker {
		c.registerWhileAlive(w, "")
		return c.admit(w)
	}
}

// Restart kills a proxied prefill worker and puts another behind the same proxies. The old
// record stays, as it would for the rest of its lease.
func (c *Cluster) Restart(old *Worker) *Worker {
	c.t.Helper()
	old.Kill()
	w := c.Stranger(old.Role, flag("cluster", discovery.NewID(old.Role)))
	old.Control.Retarget(w.Address)
	old.KV.Retarget(w.KVAddress)
	w.Control, w.KV, w.Address, w.KVAddress = old.Control, old.KV, old.Address, old.KVAddress
	c.register(old.Member, "")
	c.register(w.Member, "")
	return c.admit(w)
}

func (c *Cluster) register(m discovery.Member, cluster string) (stop func()) {
	registry := c.registry(cluster, Secret)
	return c.background(func(ctx context.Context) {
		if err := registry.Register(ctx, m); err != nil {
			c.t.Error(err)
		}
	})
}

func (c *Cluster) registerWhileAlive(w *Worker, cluster string) {
	stop := c.register(w.Member, cluster)
	c.background(func(ctx context.Context) {
		select {
		case <-w.exited:
			stop()
		case <-ctx.Done():
		}
	})
}

// introduce registers a prefill worker where a proxied decode worker looks for it.
func (c *Cluster) introduce(p, d *Worker) {
	if p.Role == discovery.Prefill && d.Role == discovery.Decode && d.cluster != "" && !p.Exited() {
		c.registerWhileAlive(p, d.cluster)
	}
}

func (c *Cluster) admit(w *Worker) *Worker {
	c.t.Helper()
	for _, peer := range c.workers {
		c.introduce(w, peer)
		c.introduce(peer, w)
	}
	c.workers = append(c.workers, w)
	for _, r := range c.routers {
		if !r.Exited() {
			r.AwaitState(w.ID, "ready")
		}
	}
	return w
}

// Registry is a client of the cluster's etcd, with its secret.
func (c *Cluster) Registry() *discovery.Registry { return c.registry("", Secret) }

func (c *Cluster) registry(cluster, secret string) *discovery.Registry {
	c.t.Helper()
	guard, err := auth.New(auth.Config{Secret: secret})
	check(c.t, err)
	cfg := discovery.Config{Endpoints: []string{c.Etcd.Address()}, Cluster: cluster}
	registry, err := discovery.New(cfg, guard, slog.New(slog.DiscardHandler))
	check(c.t, err)
	return registry
}

// background runs f until stop is called or the test ends.
func (c *Cluster) background(f func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() { f(ctx) })
	stop = func() { cancel(); wg.Wait() }
	c.t.Cleanup(stop)
	return stop
}

// AwaitClean waits until no living process holds a page or a request.
func (c *Cluster) AwaitClean() {
	c.t.Helper()
	for _, w := range c.workers {
		if !w.Exited() {
			Eventually(c.t, func() error { return w.Metrics().WorkerClean() })
		}
	}
	for _, r := range c.routers {
		if !r.Exited() {
			Eventually(c.t, func() error { return r.Metrics().RouterClean() })
		}
	}
}

// Metrics scrapes the worker.
func (w *Worker) Metrics() Metrics {
	w.t.Helper()
	return Scrape(w.t, w.MetricsURL)
}

func flag(name string, value any) string { return fmt.Sprintf("--%s=%v", name, value) }

// flagValue finds --name=value.
func flagValue(flags []string, name string) string {
	for _, f := range flags {
		if value, ok := strings.CutPrefix(f, "--"+name+"="); ok {
			return value
		}
	}
	return ""
}
