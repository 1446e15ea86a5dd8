package main

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/baton-serving/baton/internal/attach"
	"github.com/baton-serving/baton/internal/cluster/auth"
	"github.com/baton-serving/baton/internal/cluster/member"
	"github.com/baton-serving/baton/internal/observe/metrics"
	"github.com/baton-serving/baton/internal/observe/stage"
)

// engineFlags are those of a sidecar that a worker does not have.
type engineFlags struct {
	Engine           string        `group:"Attached engine" enum:"auto,vllm,sglang" default:"auto" help:"Kind of engine: ${enum}."`
	EngineAPIKey     string        `group:"Attached engine" name:"engine-api-key" placeholder:"KEY" help:"The engine's --api-key (default: VLLM_API_KEY)."`
	EngineAPIKeyFile string        `group:"Attached engine" name:"engine-api-key-file" placeholder:"FILE" help:"File that holds that key."`
	EngineWait       time.Duration `group:"Attached engine" placeholder:"DURATION" help:"How long to wait for the engine's first answer (default: for ever)."`
	KVConnector      string        `group:"Attached engine" name:"kv-connector" enum:"auto,nixl,mooncake" default:"auto" help:"vLLM's KV connector, if the engine does not show it: ${enum}. nixl also suits any other that hands over by kv_transfer_params alone."`
	BootstrapHost    string        `group:"Attached engine" placeholder:"HOST" help:"Address at which decode engines reach this prefill engine's bootstrap server, with SGLang or Mooncake (default: that of --url, or the advertised one)."`
	WeightsName      string        `group:"Attached engine" placeholder:"NAME" help:"Engines pair only if this is equal (default: the last part of the engine's model path)."`
}

type attachCmd struct {
	// The other commands read a router's address from BATON_URL.
	URL    string      `group:"Attached engine" aliases:"engine-url" env:"BATON_ENGINE_URL,BATON_URL" placeholder:"URL" help:"Address of a vLLM or SGLang server."`
	Role   string      `group:"Attached engine" placeholder:"ROLE" help:"prefill, or decode, which also serves unsplit (default: the engine's)."`
	Engine engineFlags `embed:""`
	// That of up is a list.
	BootstrapPort uint16 `group:"Attached engine" placeholder:"PORT" help:"A Mooncake prefill engine's VLLM_MOONCAKE_BOOTSTRAP_PORT (default: what it tells, or 8998)."`

	Model           string        `group:"Model" placeholder:"MODEL" help:"Hub id or folder of the tokenizer and chat template (default: the engine's)."`
	Revision        string        `group:"Model" placeholder:"REVISION" help:"Their branch, tag or commit on the hub."`
	ServedModelName string        `group:"Model" placeholder:"NAME" help:"Name that clients ask for (default: the engine's)."`
	Template        templateFlags `embed:"" group:"Model"`
	Parsers         parserFlags   `embed:"" group:"Model"`

	MaxTotalTokens     size          `group:"Engine" placeholder:"N" help:"Size of the engine's KV pool (default: what it tells)."`
	ChunkedPrefillSize size          `group:"Engine" aliases:"max-num-batched-tokens" placeholder:"N" help:"Most prompt tokens in its steps (default: what it tells, or 8192)."`
	MaxRunningRequests size          `group:"Engine" aliases:"max-num-seqs" placeholder:"N" help:"Most sequences in its steps (default: what it tells, or 256)."`
	DrainTimeout       time.Duration `group:"Engine" default:"20s" help:"How long a draining sidecar goes on before it hands its streams over."`
	DrainLimit         time.Duration `group:"Engine" default:"5m" help:"How long a draining sidecar goes on with streams that no other worker could take; at least --drain-timeout."`
	StallTimeout       time.Duration `group:"Engine" default:"20s" help:"How long a step of the engine may take before it counts as frozen."`

	Listen  listenFlags  `embed:"" group:"Network"`
	Cluster clusterFlags `embed:""`
}

func (c *attachCmd) Run(ctx context.Context, log *slog.Logger) error {
	engine, listen := c.Engine, c.Listen
	key, err := auth.ReadSecret("engine-api-key", engine.EngineAPIKey, engine.EngineAPIKeyFile)
	if err != nil {
		return err
	}
	return attach.Run(ctx, attach.Config{
		URL: c.URL, Role: stage.Role(c.Role), Engine: engine.Engine, EngineKey: cmp.Or(key, os.Getenv("VLLM_API_KEY")),
		EngineWait: engine.EngineWait, StallTimeout: c.StallTimeout,
		KVConnector: engine.KVConnector, BootstrapHost: engine.BootstrapHost, BootstrapPort: c.BootstrapPort,
		Model: c.Model, Revision: c.Revision, ServedModelName: c.ServedModelName, WeightsName: engine.WeightsName,
		Chat: c.Template.overrides(), ToolCallParser: c.Parsers.ToolCallParser, ReasoningParser: c.Parsers.ReasoningParser,
		MaxTotalTokens: int(c.MaxTotalTokens), ChunkedPrefillSize: int(c.ChunkedPrefillSize), MaxRunningRequests: int(c.MaxRunningRequests),
		Metrics: metrics.Options{Dialect: listen.MetricsDialect, Pprof: listen.Pprof},
		Node: member.Config{
			DrainTimeout: c.DrainTimeout, DrainLimit: c.DrainLimit,
			Host: listen.Host, Port: listen.Port, MetricsPort: listen.MetricsPort, AdvertiseHost: listen.AdvertiseHost,
			Discovery: c.Cluster.discovery(), Auth: c.Cluster.auth(), Log: log,
		},
	})
}
