package router

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/baton-serving/baton/internal/cluster/auth"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/observe/metrics"
	"github.com/baton-serving/baton/router/internal/format"
	"github.com/baton-serving/baton/router/internal/server"
	"github.com/baton-serving/baton/router/internal/tenant"
)

// Membership says how to reach the cluster's etcd.
type Membership = discovery.Config

// Credentials are what the router shows to workers.
type Credentials = auth.Config

// Config sets up a router. A zero field takes the default of the flag with the same name.
type Config struct {
	// Address is the host and port to listen on; the default is 127.0.0.1:8000.
	Address string
	// AdminAddress, if set, takes metrics, admin routes and the status page off Address.
	AdminAddress string
	// TLSCertFile and TLSKeyFile turn on HTTPS at both addresses.
	TLSCertFile, TLSKeyFile string
	// APIKey guards client routes and AdminKey admin routes. With only an APIKey, admin routes refuse.
	APIKey, AdminKey string
	// APIKeyFile and AdminKeyFile hold any number of such keys instead, one a line. TenantsFile
	// gives teams keys of their own, beside the API keys. All three are read again when they change.
	APIKeyFile, AdminKeyFile, TenantsFile string
	// AllowedHosts are public names under which admin routes answer when there is no key.
	AllowedHosts []string
	// AllowedOrigins are those of the web pages that may call client routes; "*" is any.
	AllowedOrigins []string

	Membership  Membership
	Credentials Credentials

	// Policy names the placement rule. Empty is "latency".
	Policy string
	// AlwaysSplit rules out a local prefill while a prefill worker is up.
	AlwaysSplit bool
	// EnforceSLO refuses requests that cannot meet their limits.
	EnforceSLO bool
	// SLOTTFT and SLOTPOT are the limits of requests that bring none; zero is no limit.
	SLOTTFT, SLOTPOT time.Duration
	// MaxQueuedRequests bounds the requests held for each model. A negative value holds none.
	MaxQueuedRequests int
	MaxBodyBytes      int64
	// MaxMemoryBytes is shared out among the budgets for bodies, queued requests and replies.
	MaxMemoryBytes int64

	// QueueTimeout bounds the time that a request is held.
	QueueTimeout time.Duration
	// FailoverTimeout is how long an accepted request waits for a worker to return.
	FailoverTimeout time.Duration
	// PauseTimeout is the longest that a pause of generation lasts.
	PauseTimeout time.Duration
	// When the context ends, the router reports itself not ready for ShutdownDelay, then stops
	// listening and gives its requests ShutdownTimeout to finish.
	ShutdownDelay, ShutdownTimeout time.Duration
	// MinPrefill and MinDecode are how many workers must take requests for /ready to succeed.
	MinPrefill, MinDecode int

	Metrics MetricsConfig
	// OnListen, if set, is called with the router's URLs once it listens. The second is
	// empty without an AdminAddress.
	OnListen func(url, adminURL string)
	// Log is slog.Default() if nil.
	Log *slog.Logger

	// id names the router in etcd and to its workers.
	id string
}

// MetricsConfig shapes the metrics pages.
type MetricsConfig struct {
	// Dialect is what /metrics speaks: baton, sglang, vllm or vllm-omni.
	Dialect string
	// Pprof serves Go's profiles as admin routes.
	Pprof bool
	// The buckets are ascending upper bounds in seconds.
	TTFTBuckets, InterTokenBuckets, E2EBuckets []float64
	// CustomLabels are the names that callers may set in the x-custom-labels header, and
	// MaxCustomValues caps the combinations of their values, for each team.
	CustomLabels    []string
	MaxCustomValues int
}

func (m MetricsConfig) options() metrics.Options {
	return metrics.Options{Dialect: m.Dialect, Pprof: m.Pprof}
}

func (c Config) keySources() tenant.Sources {
	return tenant.Sources{
		APIKey: c.APIKey, APIKeyFile: c.APIKeyFile, AdminKey: c.AdminKey, AdminKeyFile: c.AdminKeyFile, TenantsFile: c.TenantsFile,
	}
}

// CheckParsers refuses a name for --tool-call-parser or --reasoning-parser that routers do not know.
func CheckParsers(toolCallParser, reasoningParser string) error {
	_, err := format.Named(toolCallParser, reasoningParser)
	return err
}

// complete checks the configuration and fills in its defaults.
func (c Config) complete() (Config, error) {
	for flag, value := range map[string]time.Duration{
		"slo-ttft": c.SLOTTFT, "slo-tpot": c.SLOTPOT, "queue-timeout": c.QueueTimeout,
		"failover-timeout": c.FailoverTimeout, "shutdown-delay": c.ShutdownDelay, "shutdown-timeout": c.ShutdownTimeout,
		"pause-timeout": c.PauseTimeout,
	} {
		if value < 0 {
			return c, fmt.Errorf("--%s is %v, and must not be negative", flag, value)
		}
	}
	switch {
	case c.MaxBodyBytes < 0 || c.MaxBodyBytes > 1<<32:
		return c, fmt.Errorf("--max-body-bytes is %d, and must be from 1 to %d", c.MaxBodyBytes, int64(1<<32))
	case c.MaxMemoryBytes < 0:
		return c, fmt.Errorf("--max-memory-bytes is %d, and must not be negative", c.MaxMemoryBytes)
	case (c.TLSCertFile == "") != (c.TLSKeyFile == ""):
		return c, errors.New("--tls-cert and --tls-key go together")
	case c.EnforceSLO && c.SLOTTFT == 0 && c.SLOTPOT == 0 && c.Log != nil:
		c.Log.Warn("--admission enforce without --slo-ttft or --slo-tpot applies only to requests with SLO headers")
	}
	var err error
	if c.AllowedOrigins, err = server.ParseOrigins(c.AllowedOrigins); err != nil {
		return c, err
	}
	c.id = discovery.NewID("router")
	c.Address = cmp.Or(c.Address, "127.0.0.1:8000")
	c.MaxQueuedRequests = max(0, cmp.Or(c.MaxQueuedRequests, 1024))
	c.MaxBodyBytes = cmp.Or(c.MaxBodyBytes, 32<<20)
	c.MaxMemoryBytes = cmp.Or(c.MaxMemoryBytes, 512<<20)
	c.QueueTimeout = cmp.Or(c.QueueTimeout, 5*time.Minute)
	c.FailoverTimeout = cmp.Or(c.FailoverTimeout, time.Minute)
	c.PauseTimeout = cmp.Or(c.PauseTimeout, 10*time.Minute)
	c.ShutdownTimeout = cmp.Or(c.ShutdownTimeout, 2*time.Minute)
	c.Log = cmp.Or(c.Log, slog.Default())
	return c, nil
}
