package worker

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/open"
	"github.com/baton-serving/baton/internal/cluster/auth"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/member"
	"github.com/baton-serving/baton/internal/hf/hub"
	"github.com/baton-serving/baton/internal/hf/text"
	"github.com/baton-serving/baton/internal/model"
	"github.com/baton-serving/baton/internal/model/quant"
)

// Config is a worker's settings. Each field is the flag of the same name, and its zero
// value is the flag's default. Only Model is required.
type Config struct {
	// Model is a hub id, id@revision or a folder.
	Model           string
	Revision        string
	ServedModelName string
	LoadFormat      string
	Quantization    string
	// HFOverrides is a JSON object of keys that replace those of config.json.
	HFOverrides string
	// Chat is --chat-template and --default-chat-template-kwargs.
	Chat text.Overrides
	// ToolCallParser and ReasoningParser tell routers how to read the model's answers.
	ToolCallParser, ReasoningParser string

	Device             string
	TensorParallelSize int
	Threads            int
	CUDALibraryPath    string
	KernelCacheDir     string
	EnforceEager       bool
	NoPeerAccess       bool
	// MemFractionStatic is the part of a GPU's memory, and MemoryShare the part of the
	// host's, that the weights and the KV pool may take.
	MemFractionStatic float64
	MemoryShare       float64

	ContextLength      int
	MaxTotalTokens     int
	PageSize           int
	KVCacheDType       string
	ChunkedPrefillSize int
	MaxRunningRequests int
	MaxWaitingRequests int
	SpeculativeNgram   int

	// For a model with recurrent layers: the slots of state, their memory as a multiple of
	// the KV pool's, and the tokens between snapshots.
	MaxMambaCacheSize    int
	MambaFullMemoryRatio float64
	MambaTrackInterval   int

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
	_, revisionErr := hub.AtRevision(c.Model, c.Revision)
	_, kvErr := backend.ParseKVType(c.KVCacheDType)
	_, ranksErr := c.DeviceOptions(backend.BF16).Ranks()
	if err := quant.CheckFlagValue(c.Quantization); err != nil {
		problems = append(problems, fmt.Errorf("--quantization: %w", err))
	}
	problems = append(problems,
		revisionErr,
		kvErr,
		ranksErr,
		c.Chat.Check(),
		model.Overrides(c.HFOverrides).Check(),
		member.CheckRange("threads", c.Threads, 4096),
		member.CheckRange("context-length", c.ContextLength, math.MaxInt32),
		member.CheckRange("max-total-tokens", c.MaxTotalTokens, math.MaxInt32),
		member.CheckRange("page-size", c.PageSize, 4096),
		member.CheckRange("chunked-prefill-size", c.ChunkedPrefillSize, math.MaxInt),
		member.CheckRange("max-running-requests", c.MaxRunningRequests, 1<<16),
		member.CheckRange("max-waiting-requests", c.MaxWaitingRequests, 1<<20),
		member.CheckRange("speculative-ngram", c.SpeculativeNgram, 32),
		member.CheckRange("max-mamba-cache-size", c.MaxMambaCacheSize, maxStateSlots),
		member.CheckRange("mamba-track-interval", c.MambaTrackInterval, 1<<24),
		member.CheckRange("stall-timeout", c.StallTimeout, math.MaxInt64),
		c.node("").Validate(),
	)
	if f := c.MemFractionStatic; !(f >= 0 && f <= 1) {
		problems = append(problems, fmt.Errorf("--mem-fraction-static must be between 0 and 1, got %v", f))
	}
	if f := c.MemoryShare; !(f >= 0 && f <= 1) {
		problems = append(problems, fmt.Errorf("--memory-share must be between 0 and 1, got %v", f))
	}
	if r := c.MambaFullMemoryRatio; !(r >= 0 && r <= 1000) {
		problems = append(problems, fmt.Errorf("--mamba-full-memory-ratio must be between 0 and 1000, got %v", r))
	}
	return errors.Join(problems...)
}

// Source is Model at its Revision, for a Config that is valid.
func (c Config) Source() string {
	source, _ := hub.AtRevision(c.Model, c.Revision)
	return source
}

// kvType is KVCacheDType, for a Config that is valid.
func (c Config) kvType() backend.KVType {
	kv, _ := backend.ParseKVType(c.KVCacheDType)
	return kv
}

// deviceQuantization is what the device does to 16-bit weights. Other values of Quantization only name a checkpoint's format.
func (c Config) deviceQuantization() backend.Quantization {
	if q := backend.Quantization(c.Quantization); q == backend.QuantizeInt8 {
		return q
	}
	return backend.QuantizeNone
}

// Ranks is TensorParallelSize, or the length of Device's list, for a Config that is valid.
func (c Config) Ranks() int {
	ranks, _ := c.DeviceOptions(backend.BF16).Ranks()
	return ranks
}

// ModelOptions say how the model's folder is read.
func (c Config) ModelOptions() model.Options {
	return model.Options{
		LoadFormat: model.LoadFormat(c.LoadFormat), ContextLength: c.ContextLength, Overrides: model.Overrides(c.HFOverrides), KV: c.kvType(),
		Quantization: c.Quantization,
	}
}

// withDefaults fills in what depends on neither the model nor the device.
func (c Config) withDefaults() Config {
	c.ServedModelName = cmp.Or(c.ServedModelName, c.Model)
	c.Quantization = cmp.Or(c.Quantization, "none")
	c.MemFractionStatic = cmp.Or(c.MemFractionStatic, open.DefaultMemoryFraction)
	c.MemoryShare = cmp.Or(c.MemoryShare, 1)
	c.PageSize = cmp.Or(c.PageSize, 16)
	c.MaxWaitingRequests = cmp.Or(c.MaxWaitingRequests, 4096)
	c.StallTimeout = cmp.Or(c.StallTimeout, 20*time.Second)
	return c
}

// node is the settings that any member of a cluster has.
func (c Config) node(role discovery.Role) member.Config {
	return member.Config{
		Role: role, SendsKV: role == discovery.Prefill,
		DrainTimeout: c.DrainTimeout, DrainLimit: c.DrainLimit,
		Host: c.Host, Port: c.Port, KVPort: c.KVPort, MetricsPort: c.MetricsPort,
		AdvertiseHost: c.AdvertiseHost, KVAdvertiseHost: c.KVAdvertiseHost,
		Discovery: c.Discovery, Auth: c.Auth, Log: c.Log,
	}
}
