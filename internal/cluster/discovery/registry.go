// Package discovery keeps a cluster's state in etcd: its workers and routers, each under a
// lease, and a Control record for each model. Every process holds a View of them.
//
// etcd may be away, emptied or compacted at any time. Both sides therefore work in
// sessions: a session is one connection, any fault ends it, and the next one assumes
// nothing of what etcd holds.
package discovery

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/baton-serving/baton/internal/cluster/auth"
)

const (
	leaseTTL = 4 * time.Second
	// beatInterval is how often a session renews its lease or checks its connection.
	beatInterval = time.Second
	callTimeout  = 2 * time.Second
	retryDelay   = 250 * time.Millisecond
	// grace is how long a view waits for a member that went missing without a farewell.
	// A live worker needs at most callTimeout + retryDelay to reach an etcd that is back.
	grace = 3 * time.Second
)

// The keys of a cluster, under /baton/CLUSTER/. Release 3e08e8c reads only the members.
const (
	membersFolder = "members/"
	routersFolder = "routers/"
	controlFolder = "control/"
	turnsFolder   = "turns/"
	settledKey    = "settled"
)

// Config says which etcd to use, and which cluster in it.
type Config struct {
	// Endpoints are http://, https:// or unix:// URLs.
	Endpoints []string
	// Cluster keeps clusters that share an etcd apart. Empty means "default".
	Cluster string
	// CAFile verifies etcd; CertFile and KeyFile identify this process to it.
	CAFile   string
	CertFile string
	KeyFile  string
	// Username goes with Password or PasswordFile.
	Username     string
	Password     string
	PasswordFile string
}

// Registry is one cluster's part of an etcd. It holds no connection of its own.
type Registry struct {
	cfg Config
	// root begins all of the cluster's keys, and prefix those of its members.
	root, prefix string
	guard        *auth.Guard
	log          *slog.Logger
}

// New checks cfg, without contacting etcd. The guard signs and verifies records.
func New(cfg Config, guard *auth.Guard, log *slog.Logger) (*Registry, error) {
	cluster := cmp.Or(cfg.Cluster, "default")
	if !regexp.MustCompile(`^[A-Za-z0-9._-]+$`).MatchString(cluster) {
		return nil, fmt.Errorf("--cluster %q: use only letters, digits, '.', '_' and '-'", cluster)
	}
	var err error
	if cfg.Endpoints, err = cfg.endpoints(); err != nil {
		return nil, err
	}
	if cfg.Password, err = auth.ReadSecret("etcd-password", cfg.Password, cfg.PasswordFile); err != nil {
		return nil, err
	}
	if (cfg.Username == "") != (cfg.Password == "") {
		return nil, errors.New("--etcd-user and --etcd-password go together")
	}
	if _, err := cfg.tls(); err != nil {
		return nil, err
	}
	root := "/baton/" + cluster + "/"
	return &Registry{cfg: cfg, root: root, prefix: root + membersFolder, guard: guard, log: log}, nil
}

func (c Config) usesTLS() bool { return c.CAFile != "" || c.CertFile != "" || c.KeyFile != "" }

func (c Config) endpoints() ([]string, error) {
	var endpoints []string
	for _, endpoint := range c.Endpoints {
		endpoint = strings.TrimRight(strings.TrimSpace(endpoint), "/")
		scheme, _, hasScheme := strings.Cut(endpoint, "://")
		switch {
		case endpoint == "":
			continue
		case scheme != "unix" && strings.Contains(endpoint, "@"):
			return nil, errors.New("--etcd: give credentials with --etcd-user and --etcd-password, not in a URL")
		case hasScheme && !slices.Contains([]string{"http", "https", "unix"}, scheme):
			return nil, fmt.Errorf("--etcd %q: the scheme must be http, https or unix", endpoint)
		case scheme == "http" && c.usesTLS():
			return nil, fmt.Errorf("--etcd %q would ignore the --etcd-tls-* files: use https", endpoint)
		}
		endpoints = append(endpoints, endpoint)
	}
	if len(endpoints) == 0 {
		return nil, errors.New("--etcd needs at least one URL")
	}
	return endpoints, nil
}

// tls reads the files anew, so each session picks up renewed certificates.
func (c Config) tls() (*tls.Config, error) {
	if !c.usesTLS() {
		return nil, nil
	}
	cfg := &tls.Config{MinVersion: tls.VersionTLS12}
	if c.CAFile != "" {
		var err error
		if cfg.RootCAs, err = auth.ReadAuthority(c.CAFile); err != nil {
			return nil, fmt.Errorf("--etcd-tls-ca: %w", err)
		}
	}
	if c.CertFile != "" || c.KeyFile != "" {
		cert, err := tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("--etcd-tls-cert and --etcd-tls-key: %w", err)
		}
		cfg.Certificates = []tls.Certificate{cert}
	}
	return cfg, nil
}

func (r *Registry) dial(ctx context.Context) (*clientv3.Client, error) {
	tlsConfig, err := r.cfg.tls()
	if err != nil {
		return nil, err
	}
	return clientv3.New(clientv3.Config{
		Context:     ctx,
		Endpoints:   r.cfg.Endpoints,
		TLS:         tlsConfig,
		Username:    r.cfg.Username,
		Password:    r.cfg.Password,
		DialTimeout: callTimeout,
		Logger:      zap.NewNop(),
		// With a fixed window, gRPC does not follow every answer with a ping.
		DialOptions: []grpc.DialOption{grpc.WithStaticConnWindowSize(1 << 20)},
	})
}

// A session calls established once it works, and returns when it no longer does.
type session func(ctx context.Context, etcd *clientv3.Client, established func()) error

// keep runs sessions until ctx ends. It logs an outage when it starts, each minute that
// it lasts, and when it ends.
func (r *Registry) keep(ctx context.Context, job string, run session) {
	log := r.log.With("job", job, "etcd", strings.Join(r.cfg.Endpoints, ","))
	var warned time.Time
	established := func() {
		if !warned.IsZero() {
			log.Info("etcd is back")
			warned = time.Time{}
		}
	}
	for {
		etcd, err := r.dial(ctx)
		if err == nil {
			err = run(ctx, etcd, established)
			etcd.Close()
		}
		if ctx.Err() == nil && time.Since(warned) > time.Minute {
			log.Warn("cannot use etcd; retrying", "error", err)
			warned = time.Now()
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(retryDelay):
		}
	}
}
