// Package up runs a whole cluster on one machine: etcd in this process, and a router
// and each worker or sidecar as a child process that cannot outlive it.
package up

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton-serving/baton/internal/cluster/auth"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/discovery/embedded"
)

// Config describes a cluster by the command lines of its processes.
type Config struct {
	// Executable is the baton binary.
	Executable string
	Router     Command
	Workers    []Command
	// Secret is the cluster secret. If it is empty, one is made up: other users of the
	// machine can reach the workers' loopback ports.
	Secret string
	// StopTimeout is how long a process may drain before it is killed.
	StopTimeout time.Duration
	// TargetsFile, if set, lists the workers' metrics pages for Prometheus.
	TargetsFile string
	// Prepare, if set, runs when the router has its port and before any worker starts.
	Prepare func(context.Context) error
	// Ready is called once, when every worker has joined.
	Ready func(url, adminURL string)
	// Stderr receives the children's logs.
	Stderr io.Writer
	Log    *slog.Logger
}

// Command starts one process.
type Command struct {
	// Name labels its log lines, and passes to the processes that replace it.
	Name string
	// Args can be read by every user of the machine, so secrets belong in Env.
	Args []string
	Env  []string
	// Attached marks a sidecar. Whether it can start is up to its engine, which others may restart.
	Attached bool
}

type cluster struct {
	Config
	etcd  string
	view  *discovery.View
	ready atomic.Bool
	// names has the Name of each running process, by its pid.
	names sync.Map
	// fail ends the cluster with an error.
	fail context.CancelCauseFunc
}

// Run serves until ctx ends or a process fails to start, and returns when all have exited.
func Run(ctx context.Context, cfg Config) error {
	if cfg.Secret == "" {
		cfg.Secret = rand.Text()
	}
	embedded.RemoveAbandoned()
	etcd, err := embedded.Start(embedded.Config{})
	if err != nil {
		return err
	}
	defer etcd.Close()

	running, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	c := &cluster{Config: cfg, etcd: etcd.Endpoint(), fail: fail}
	if c.view, err = c.newView(ctx); err != nil {
		return err
	}

	// The router stops first, so that the workers are there for its last streams.
	workers, router := newCrew(), newCrew()
	defer workers.stop()
	defer router.stop()
	workers.start(c.view.Run)

	if err := c.start(running, router, workers); err != nil {
		fail(err)
	}
	<-running.Done()
	if ctx.Err() != nil {
		c.Log.Info("stopping when running requests have finished; Ctrl-C stops at once")
		return nil
	}
	return context.Cause(running)
}

func (c *cluster) newView(ctx context.Context) (*discovery.View, error) {
	guard, err := auth.New(auth.Config{Secret: c.Secret})
	if err != nil {
		return nil, err
	}
	registry, err := discovery.New(discovery.Config{Endpoints: []string{c.etcd}}, guard, c.Log)
	if err != nil {
		return nil, err
	}
	// The etcd is our own and new, so the workers need not wait for records that it has lost.
	if err := registry.MarkNew(context.WithoutCancel(ctx)); err != nil {
		return nil, err
	}
	return registry.NewView(), nil
}

func (c *cluster) start(ctx context.Context, router, workers *crew) error {
	listening := make(chan status, 1)
	router.start(func(stop context.Context) { c.superviseRouter(ctx, stop, listening) })
	var addresses status
	select {
	case addresses = <-listening:
	case <-ctx.Done():
		return ctx.Err()
	}
	if c.TargetsFile != "" {
		if err := c.writeTargets(nil); err != nil {
			return err
		}
		workers.start(c.publishTargets)
	}
	if c.Prepare != nil {
		if err := c.Prepare(ctx); err != nil {
			return err
		}
	}
	for _, worker := range c.Workers {
		workers.start(func(stop context.Context) { c.superviseWorker(ctx, stop, worker) })
	}
	if err := c.awaitReady(ctx, addresses.URL); err != nil {
		return err
	}
	c.ready.Store(true)
	c.Ready(addresses.URL, addresses.AdminURL)
	return nil
}

// joined waits until the process has registered as a worker.
func (c *cluster) joined(p *process) bool {
	for {
		members, changed := c.view.Snapshot()
		if slices.ContainsFunc(members, func(m discovery.Member) bool { return m.PID == p.pid }) {
			return true
		}
		select {
		case <-changed:
		case <-p.exited:
			return false
		}
	}
}

// awaitReady says from time to time what the router still lacks.
func (c *cluster) awaitReady(ctx context.Context, url string) error {
	reminders := time.NewTicker(15 * time.Second)
	defer reminders.Stop()
	var refusal struct{ Error struct{ Message string } }
	// The router is our own child, and its certificate need not name this address.
	client := &http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{
		DisableKeepAlives: true,
		TLSClientConfig:   &tls.Config{InsecureSkipVerify: true},
	}}
	for {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url+"/ready", nil)
		if err != nil {
			return fmt.Errorf("the router's address: %w", err)
		}
		if response, err := client.Do(request); err == nil {
			_ = json.NewDecoder(response.Body).Decode(&refusal) // it is only for the log
			response.Body.Close()
			if response.StatusCode == http.StatusOK {
				return nil
			}
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-reminders.C:
			c.Log.Info("not ready yet", "reason", refusal.Error.Message)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// A crew is a set of goroutines that are stopped together.
type crew struct {
	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup
}

func newCrew() *crew {
	ctx, cancel := context.WithCancel(context.Background())
	return &crew{ctx: ctx, cancel: cancel}
}

func (c *crew) start(f func(context.Context)) { c.wg.Go(func() { f(c.ctx) }) }

func (c *crew) stop() {
	c.cancel()
	c.wg.Wait()
}
