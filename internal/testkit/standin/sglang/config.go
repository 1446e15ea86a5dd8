package sglang

import (
	"cmp"
	"time"

	"github.com/baton-serving/baton/internal/testkit/standin"
)

// The values of --disaggregation-mode.
const (
	unsplit = "null"
	prefill = "prefill"
	decode  = "decode"
)

// Config has SGLang's own flags and variables. A zero is SGLang's default, or the profile's limit.
type Config struct {
	standin.Config

	Host               string `help:"Address of the bootstrap port. Default: 127.0.0.1."`
	ServedModelName    string `help:"Default: the model's folder."`
	WeightVersion      string
	ContextLength      int
	PageSize           int `help:"Default: 1."`
	MaxTotalTokens     int
	ChunkedPrefillSize int
	MaxRunningRequests int
	MaxQueuedRequests  int
	EnableMixedChunk   bool `help:"Decode in the steps that compute prompts."`
	DisableRadixCache  bool

	EnablePriorityScheduling       bool
	ScheduleLowPriorityValuesFirst bool
	AbortOnPriorityWhenDisabled    bool

	APIKey                     string
	EnableMetrics              bool
	EnableCacheReport          bool
	IncrementalStreamingOutput bool
	StreamInterval             int `help:"Tokens in each chunk after the first. Default: 1."`
	ToolCallParser             string
	LoraPaths                  map[string]string `placeholder:"NAME=PATH"`
	EnableLora                 bool
	EnableMultimodal           bool `help:"The model takes images."`
	IsEmbedding                bool

	DisaggregationMode                   string `enum:"null,prefill,decode" default:"null"`
	DisaggregationTransferBackend        string
	DisaggregationBootstrapPort          int `help:"Default: a free port, where SGLang has 8998."`
	DisaggregationDecodeEnableRadixCache bool

	BootstrapTimeout  Seconds `env:"SGLANG_DISAGGREGATION_BOOTSTRAP_TIMEOUT" help:"How long prefill waits for decode."`
	WaitingTimeout    Seconds `env:"SGLANG_DISAGGREGATION_WAITING_TIMEOUT" help:"How long decode waits for KV."`
	HeartbeatInterval Seconds `env:"SGLANG_DISAGGREGATION_HEARTBEAT_INTERVAL" help:"How often decode checks that prefill lives."`
	DisconnectPoll    Seconds `env:"SGLANG_REQUEST_STATE_WAIT_TIMEOUT" help:"How often a reply that has not begun checks for its client."`
	HealthTimeout     Seconds `env:"SGLANG_HEALTH_CHECK_TIMEOUT" help:"How long /health waits for a step."`
}

// Seconds is a time as SGLang's variables give it.
type Seconds float64

func (s Seconds) duration() time.Duration { return time.Duration(float64(s) * float64(time.Second)) }

func (c Config) orDefaults() Config {
	c.Host = cmp.Or(c.Host, "127.0.0.1")
	c.ServedModelName = cmp.Or(c.ServedModelName, c.Model)
	c.WeightVersion = cmp.Or(c.WeightVersion, "default")
	c.PageSize = cmp.Or(c.PageSize, 1)
	c.StreamInterval = max(c.StreamInterval, 1)
	c.EnableLora = c.EnableLora || len(c.LoraPaths) > 0
	c.DisaggregationMode = cmp.Or(c.DisaggregationMode, unsplit)
	c.DisaggregationTransferBackend = cmp.Or(c.DisaggregationTransferBackend, "mooncake")
	if c.DisaggregationMode == decode {
		c.DisableRadixCache = !c.DisaggregationDecodeEnableRadixCache
	}
	c.BootstrapTimeout = cmp.Or(c.BootstrapTimeout, 300)
	c.WaitingTimeout = cmp.Or(c.WaitingTimeout, 300)
	c.HeartbeatInterval = cmp.Or(c.HeartbeatInterval, 5)
	c.DisconnectPoll = cmp.Or(c.DisconnectPoll, 4)
	c.HealthTimeout = cmp.Or(c.HealthTimeout, 20)
	return c
}

func (c Config) limits() standin.Limits {
	return standin.Limits{
		PageSize: c.PageSize, Pages: c.MaxTotalTokens / c.PageSize, Context: c.ContextLength,
		PrefillTokens: c.ChunkedPrefillSize, MaxRunning: c.MaxRunningRequests,
		NoPrefixCache: c.DisableRadixCache, Unmixed: !c.EnableMixedChunk,
	}
}
