package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"time"

	"github.com/baton-serving/baton/internal/cli/up"
	"github.com/baton-serving/baton/internal/cluster/auth"
	"github.com/baton-serving/baton/internal/observe/metrics"
	"github.com/baton-serving/baton/router"
)

type routerCmd struct {
	Router     routerFlags  `embed:""`
	MinPrefill int          `group:"Router" placeholder:"N" help:"Prefill workers that /ready waits for."`
	MinDecode  int          `group:"Router" default:"1" help:"Decode workers that /ready waits for."`
	Cluster    clusterFlags `embed:""`
}

// routerFlags are those that `baton up` takes too.
type routerFlags struct {
	Host            string        `group:"Router" default:"127.0.0.1" help:"Address to listen on."`
	Port            uint16        `group:"Router" default:"8000" help:"Port to listen on; 0 is any free one."`
	AdminPort       *uint16       `group:"Router" placeholder:"PORT" help:"Move metrics, admin routes and the status page to this port."`
	MaxBodyBytes    int64         `group:"Router" default:"33554432" help:"Largest request body."`
	MaxMemoryBytes  int64         `group:"Router" default:"536870912" help:"Memory that the router aims to stay within. Its budgets for bodies, queued requests and replies are shares of it."`
	FailoverTimeout time.Duration `group:"Router" default:"1m" help:"How long an accepted request waits for a worker to return."`
	PauseTimeout    time.Duration `group:"Router" default:"10m" help:"Longest time that /pause_generation holds requests."`
	ShutdownDelay   time.Duration `group:"Router" default:"0s" help:"How long to go on listening after SIGTERM, with /ready failing."`
	ShutdownTimeout time.Duration `group:"Router" default:"2m" help:"How long requests then get to finish."`

	Policy            string        `group:"Placement" enum:"${policies}" default:"latency" help:"Placement rule: ${enum}."`
	LocalPrefill      string        `group:"Placement" enum:"auto,never" default:"auto" help:"auto, or never to split whenever a prefill worker is up."`
	SLOTTFT           time.Duration `group:"Placement" name:"slo-ttft" placeholder:"DURATION" help:"Limit on the time to first token, such as 2s."`
	SLOTPOT           time.Duration `group:"Placement" name:"slo-tpot" placeholder:"DURATION" help:"Limit on the time per output token, such as 40ms."`
	Admission         string        `group:"Placement" enum:"observe,enforce" default:"observe" help:"observe, or enforce to refuse requests that cannot meet the limits."`
	MaxQueuedRequests int           `group:"Placement" default:"1024" help:"Most requests held in the router for each model."`
	QueueTimeout      time.Duration `group:"Placement" default:"5m" help:"Longest time that a request is held."`

	APIKey         string   `group:"Access to the router" name:"api-key" placeholder:"KEY" help:"Key that client routes ask for."`
	APIKeyFile     string   `group:"Access to the router" name:"api-key-file" placeholder:"FILE" help:"File of such keys, one a line. It is read again when it changes."`
	AdminKey       string   `group:"Access to the router" aliases:"admin-api-key" placeholder:"KEY" help:"Key that admin routes ask for. With only an API key, they refuse."`
	AdminKeyFile   string   `group:"Access to the router" placeholder:"FILE" help:"File of such keys, one a line. It is read again when it changes."`
	TenantsFile    string   `group:"Access to the router" placeholder:"FILE" help:"YAML file of teams, with their keys, weights and limits. It is read again when it changes."`
	AllowedHosts   []string `group:"Access to the router" placeholder:"NAME" help:"Public names under which admin routes answer when there is no key."`
	AllowedOrigins list     `group:"Access to the router" placeholder:"ORIGIN" help:"Origins of the web pages that may call client routes, or * for any (default: none)."`
	TLSCert        string   `group:"Access to the router" name:"tls-cert" aliases:"ssl-certfile" placeholder:"FILE" help:"Certificate for HTTPS."`
	TLSKey         string   `group:"Access to the router" name:"tls-key" aliases:"ssl-keyfile" placeholder:"FILE" help:"Key of that certificate."`

	MetricsDialect          string   `group:"Metrics" enum:"baton,sglang,vllm,vllm-omni" default:"baton" help:"Names that /metrics uses: ${enum}."`
	BucketTimeToFirstToken  string   `group:"Metrics" default:"default" placeholder:"RULE" help:"Histogram bounds: 'default', 'custom V1 V2 …' or 'tse MIDDLE BASE COUNT'."`
	BucketInterTokenLatency string   `group:"Metrics" default:"default" placeholder:"RULE" help:"The same, for the time between tokens."`
	BucketE2ERequestLatency string   `group:"Metrics" default:"default" name:"bucket-e2e-request-latency" env:"BATON_BUCKET_E2E_REQUEST_LATENCY" placeholder:"RULE" help:"The same, for whole requests."`
	CustomLabels            []string `group:"Metrics" placeholder:"NAME" help:"Labels that callers may set in the x-custom-labels header."`
	MaxCustomLabelValues    int      `group:"Metrics" default:"100" help:"Most combinations of their values, for each team."`
	Pprof                   bool     `group:"Metrics" help:"Serve Go's profiles under /debug/pprof/."`
}

func (c *routerCmd) Run(ctx context.Context, log *slog.Logger, parent *up.Parent) error {
	cfg, err := c.Router.config()
	if err != nil {
		return err
	}
	cfg.Membership, cfg.Credentials = c.Cluster.discovery(), c.Cluster.auth()
	cfg.MinPrefill, cfg.MinDecode = c.MinPrefill, c.MinDecode
	cfg.OnListen, cfg.Log = parent.Listening, log
	go limitMemory(ctx, cfg.MaxMemoryBytes)
	return router.Run(ctx, cfg)
}

func (f routerFlags) config() (router.Config, error) {
	address := func(port uint16) string { return net.JoinHostPort(f.Host, strconv.Itoa(int(port))) }
	cfg := router.Config{
		Address: address(f.Port), TLSCertFile: f.TLSCert, TLSKeyFile: f.TLSKey, AllowedHosts: f.AllowedHosts, AllowedOrigins: f.AllowedOrigins,
		APIKeyFile: f.APIKeyFile, AdminKeyFile: f.AdminKeyFile, TenantsFile: f.TenantsFile,
		Policy: f.Policy, AlwaysSplit: f.LocalPrefill == "never", EnforceSLO: f.Admission == "enforce",
		SLOTTFT: f.SLOTTFT, SLOTPOT: f.SLOTPOT, MaxBodyBytes: f.MaxBodyBytes, MaxMemoryBytes: f.MaxMemoryBytes,
		MaxQueuedRequests: cmp.Or(f.MaxQueuedRequests, -1), // there, zero means the default
		QueueTimeout:      f.QueueTimeout, FailoverTimeout: f.FailoverTimeout, PauseTimeout: f.PauseTimeout,
		ShutdownDelay: f.ShutdownDelay, ShutdownTimeout: f.ShutdownTimeout,
	}
	if f.AdminPort != nil {
		cfg.AdminAddress = address(*f.AdminPort)
	}
	var apiErr, adminErr, metricsErr error
	cfg.APIKey, apiErr = auth.ReadSecret("api-key", f.APIKey, "")
	cfg.AdminKey, adminErr = auth.ReadSecret("admin-key", f.AdminKey, "")
	cfg.Metrics, metricsErr = f.metrics()
	return cfg, cmp.Or( //nolint:gocritic // each only compares a number
		apiErr, adminErr, metricsErr,
		atLeast("max-queued-requests", f.MaxQueuedRequests, 0),
		atLeast("max-body-bytes", f.MaxBodyBytes, 1),
		atLeast("max-memory-bytes", f.MaxMemoryBytes, 128<<20),
		atLeast("max-custom-label-values", f.MaxCustomLabelValues, 1),
		atLeast("queue-timeout", f.QueueTimeout, time.Millisecond),
		atLeast("failover-timeout", f.FailoverTimeout, time.Millisecond),
		atLeast("pause-timeout", f.PauseTimeout, time.Millisecond),
		atLeast("shutdown-timeout", f.ShutdownTimeout, time.Millisecond),
	)
}

func (f routerFlags) metrics() (router.MetricsConfig, error) {
	var failed error
	buckets := func(flag, rule string) []float64 {
		bounds, err := metrics.ParseBuckets(rule)
		if err != nil {
			failed = fmt.Errorf("--%s: %w", flag, err)
		}
		return bounds
	}
	cfg := router.MetricsConfig{
		Dialect: f.MetricsDialect, Pprof: f.Pprof, CustomLabels: f.CustomLabels, MaxCustomValues: f.MaxCustomLabelValues,
		TTFTBuckets:       buckets("bucket-time-to-first-token", f.BucketTimeToFirstToken),
		InterTokenBuckets: buckets("bucket-inter-token-latency", f.BucketInterTokenLatency),
		E2EBuckets:        buckets("bucket-e2e-request-latency", f.BucketE2ERequestLatency),
	}
	return cfg, failed
}

func atLeast[T cmp.Ordered](flag string, value, least T) error {
	if value < least {
		return fmt.Errorf("--%s is %v, and must be at least %v", flag, value, least)
	}
	return nil
}
