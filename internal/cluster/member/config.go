package member

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/baton-serving/baton/internal/cluster/auth"
	"github.com/baton-serving/baton/internal/cluster/discovery"
)

// Config is a node's settings. A field that is a flag has the flag's default as its zero value.
type Config struct {
	// Role, if it is known before the first membership, gives the log an id from the start.
	Role discovery.Role
	// SendsKV opens the KV port.
	SendsKV bool

	// DrainTimeout is how long running requests may go on before they are handed over.
	DrainTimeout time.Duration
	// DrainLimit is how long routers may hold a drain. It is raised to DrainTimeout.
	DrainLimit time.Duration

	// A port of 0 is any free one.
	Host                           string
	Port, KVPort, MetricsPort      int
	AdvertiseHost, KVAdvertiseHost string

	Discovery discovery.Config
	Auth      auth.Config
	// Log may be nil.
	Log *slog.Logger
}

// Validate reports the settings that are out of range.
func (c Config) Validate() error {
	return errors.Join(
		CheckRange("port", c.Port, math.MaxUint16),
		CheckRange("kv-port", c.KVPort, math.MaxUint16),
		CheckRange("metrics-port", c.MetricsPort, math.MaxUint16),
		CheckRange("drain-timeout", c.DrainTimeout, math.MaxInt64),
		CheckRange("drain-limit", c.DrainLimit, math.MaxInt64),
	)
}

// CheckRange names a flag whose value is not from 0 to most.
func CheckRange[N int | time.Duration](flag string, value, most N) error {
	switch {
	case value < 0:
		return fmt.Errorf("--%s must not be negative, got %v", flag, value)
	case value > most:
		return fmt.Errorf("--%s must be at most %v, got %v", flag, most, value)
	}
	return nil
}

func (c Config) withDefaults() Config {
	c.DrainTimeout = cmp.Or(c.DrainTimeout, 20*time.Second)
	c.DrainLimit = max(cmp.Or(c.DrainLimit, 5*time.Minute), c.DrainTimeout)
	c.Host = cmp.Or(c.Host, "127.0.0.1")
	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	return c
}
