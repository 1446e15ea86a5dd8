package attach

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/cluster/member"
	"github.com/baton-serving/baton/internal/hf/text"
	"github.com/baton-serving/baton/internal/observe/metrics"
	"github.com/baton-serving/baton/internal/observe/stage"
)

// Config is a sidecar's settings. Each field is the flag of the same name, and its zero value is
// the flag's default, or else leaves the matter to the engine. Only URL is required.
type Config struct {
	URL       string
	Role      stage.Role
	Engine    string
	EngineKey string
	// EngineWait is how long to wait for the engine's first answer. 0 is for ever.
	EngineWait    time.Duration
	KVConnector   string
	BootstrapHost string
	BootstrapPort uint16
	// StallTimeout is how long a step of the engine may take.
	StallTimeout time.Duration

	// Model and Revision say where the tokenizer and the chat template are.
	Model, Revision string
	ServedModelName string
	// Chat is --chat-template and --default-chat-template-kwargs.
	Chat text.Overrides
	// ToolCallParser and ReasoningParser tell routers how to read answers that are not forwarded.
	ToolCallParser, ReasoningParser string
	WeightsName                     string

	MaxTotalTokens, ChunkedPrefillSize, MaxRunningRequests int

	Node    member.Config
	Metrics metrics.Options
}

// Validate reports the settings that are out of range.
func (c Config) Validate() error {
	var problems []error
	if c.URL == "" {
		problems = append(problems, errors.New("--url is required: the engine's address, such as http://127.0.0.1:8000"))
	}
	if c.Role != "" && c.Role != stage.Prefill && c.Role != stage.Decode {
		problems = append(problems, fmt.Errorf("--role must be prefill or decode, got %q; decode also serves unsplit requests", c.Role))
	}
	if len(kindsFor(c.Engine)) == 0 {
		problems = append(problems, fmt.Errorf("--engine must be auto, vllm or sglang, got %q", c.Engine))
	}
	if !slices.Contains([]driver.Connector{"", driver.NIXL, driver.Mooncake}, c.connector()) {
		problems = append(problems, fmt.Errorf("--kv-connector must be auto, nixl or mooncake, got %q", c.KVConnector))
	}
	return errors.Join(append(problems,
		member.CheckRange("engine-wait", c.EngineWait, math.MaxInt64),
		member.CheckRange("stall-timeout", c.StallTimeout, math.MaxInt64),
		member.CheckRange("max-total-tokens", c.MaxTotalTokens, math.MaxInt32),
		member.CheckRange("chunked-prefill-size", c.ChunkedPrefillSize, math.MaxInt32),
		member.CheckRange("max-running-requests", c.MaxRunningRequests, 1<<16),
		c.Chat.Check(),
		c.Node.Validate(),
	)...)
}

// connector is empty if it is to be found.
func (c Config) connector() driver.Connector {
	if c.KVConnector == "auto" {
		return ""
	}
	return driver.Connector(c.KVConnector)
}

func (c Config) withDefaults() Config {
	c.StallTimeout = cmp.Or(c.StallTimeout, 20*time.Second)
	return c
}
