package worker

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/baton-serving/baton/internal/backend/open"
	"github.com/baton-serving/baton/internal/cluster/auth"
	"github.com/baton-serving/baton/internal/cluster/discovery"
)

// Config is a worker's settings. Each field is the flag of the same name, and its zero
// value is the flag's default. Only Model is required.
type Config struct {
	// Model is a hub id, id@revision or a folder.
	Model           string
	ServedModelName string
	LoadFormat      string
	Quantization    string

	Device          string
	Threads         int
	CUDALibraryPath string
	KernelCacheDir  string
	// MemFractionStatic is the part of a GPU's memory, and MemoryShare the part of the
	// host's, that the weights and the KV pool may take.
	MemFractionStatic float64
	MemoryShare       float64

	ContextLength      int
	MaxTotalTokens     int
	PageSize           int
	ChunkedPrefillSize int
	MaxRunningRequests int
	MaxWaitingRequests int
	SpeculativeNgram   int

	// DrainTimeout is how long running requests may go on before they are handed over.
	DrainTimeout time.Duration
	// DrainLimit is how long routers may hold a drain. It is raised to DrainTimeout.
	DrainLimit time.Duration
	// StallTimeout is how long the engine may have work and finish no layer.
	StallTimeout time.Duration

	// A port of 0 is any free one.
	Host                           string
	Port, KVPort, MetricsPort      int
	AdvertiseHost, KVAdvertiseHost string
	MetricsDialect                 string
	Pprof                          bool

	Discovery discovery.Config
	Auth      auth.Config

	// Log is where the worker logs; nil discards.
	Log *slog.Logger
}

// Validate reports the settings that are out of range.
func (c Config) Validate() error {
	var problems []error
	if c.Model == "" {
		problems = append(problems, errors.New("--model is required: a hub id, id@revision or a folder"))
	}
	for _, setting := range []struct {
		flag        string
		value, most int
	}{
		{"threads", c.Threads, 4096},
		{"context-length", c.ContextLength, math.MaxInt32},
		{"max-total-tokens", c.MaxTotalTokens, math.MaxInt32},
		{"page-size", c.PageSize, 4096},
		{"chunked-prefill-size", c.ChunkedPrefillSize, math.MaxInt},
		{"max-running-requests", c.MaxRunningRequests, 1 << 16},
		{"max-waiting-requests", c.MaxWaitingRequests, 1 << 20},
		{"speculative-ngram", c.SpeculativeNgram, 32},
		{"port", c.Port, math.MaxUint16},
		{"kv-port", c.KVPort, math.MaxUint16},
		{"metrics-port", c.MetricsPort, math.MaxUint16},
	} {
		if setting.value < 0 {
			problems = append(problems, fmt.Errorf("--%s must not be negative, got %d", setting.flag, setting.value))
		} else if setting.value > setting.most {
			problems = append(problems, fmt.Errorf("--%s must be at most %d, got %d", setting.flag, setting.most, setting.value))
		}
	}
	if f := c.MemFractionStatic; !(f >= 0 && f <= 1) {
		problems = append(problems, fmt.Errorf("--mem-fraction-static must be between 0 and 1, got %v", f))
	}
	if f := c.MemoryShare; !(f >= 0 && f <= 1) {
		problems = append(problems, fmt.Errorf("--memory-share must be between 0 and 1, got %v", f))
	}
	if c.DrainTimeout < 0 || c.StallTimeout < 0 {
		problems = append(problems, fmt.Errorf("--drain-timeout and --stall-timeout must not be negative, got %v and %v", c.DrainTimeout, c.StallTimeout))
	}
	if c.DrainLimit < 0 {
		problems = append(problems, fmt.Errorf("--drain-limit must not be negative, got %v", c.DrainLimit))
	}
	return errors.Join(problems...)
}

// withDefaults fills in what depends on neither the model nor the device.
func (c Config) withDefaults() Config {
	c.ServedModelName = cmp.Or(c.ServedModelName, c.Model)
	c.Quantization = cmp.Or(c.Quantization, "none")
	c.MemFractionStatic = cmp.Or(c.MemFractionStatic, open.DefaultMemoryFraction)
	c.MemoryShare = cmp.Or(c.MemoryShare, 1)
	c.PageSize = cmp.Or(c.PageSize, 16)
	c.MaxWaitingRequests = cmp.Or(c.MaxWaitingRequests, 4096)
	c.DrainTimeout = cmp.Or(c.DrainTimeout, 20*time.Second)
	c.DrainLimit = max(cmp.Or(c.DrainLimit, 5*time.Minute), c.DrainTimeout)
	c.StallTimeout = cmp.Or(c.StallTimeout, 20*time.Second)
	c.Host = cmp.Or(c.Host, "127.0.0.1")
	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	return c
}
