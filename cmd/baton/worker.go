package main

import (
	"cmp"
	"context"
	"log/slog"
	"runtime"
	"time"

	"github.com/baton-serving/baton/decode"
	"github.com/baton-serving/baton/internal/backend/host"
	"github.com/baton-serving/baton/internal/hf/text"
	"github.com/baton-serving/baton/internal/worker"
	"github.com/baton-serving/baton/prefill"
	"github.com/baton-serving/baton/router"
)

// workerFlags are those that `baton up` passes on to its workers.
type workerFlags struct {
	Model           string        `group:"Model" aliases:"model-path" placeholder:"MODEL" help:"Hub id, id@revision or folder."`
	Revision        string        `group:"Model" placeholder:"REVISION" help:"Branch, tag or commit of a hub model."`
	ServedModelName string        `group:"Model" placeholder:"NAME" help:"Name that clients ask for (default: --model)."`
	LoadFormat      string        `group:"Model" enum:"safetensors,dummy" default:"safetensors" help:"safetensors, or dummy for seeded random weights."`
	Quantization    string        `group:"Model" enum:"${quantizations}" default:"none" help:"int8 quantizes a 16-bit checkpoint while loading. A quantized checkpoint needs no flag."`
	ContextLength   size          `group:"Model" aliases:"max-model-len" placeholder:"N" help:"Most tokens in a sequence (default: the model's)."`
	HFOverrides     object        `group:"Model" name:"hf-overrides" aliases:"json-model-override-args" placeholder:"JSON" help:"Keys that replace those of the model's config.json."`
	Template        templateFlags `embed:"" group:"Model"`
	Parsers         parserFlags   `embed:"" group:"Model"`

	Device             string  `group:"Device" default:"auto" help:"auto, cpu, cuda, cuda:N, or each rank's card, as in cuda:0,1."`
	TensorParallelSize int     `group:"Device" aliases:"tp-size,tp" placeholder:"N" help:"Ranks that share the model: GPUs, or groups of a CPU's cores (default: 1, or the cards that --device lists)."`
	Threads            int     `group:"Device" placeholder:"N" help:"CPU threads for each worker (default: its share of the cores)."`
	MemoryShare        float64 `group:"Device" placeholder:"F" help:"Part of the host's available memory that a CPU worker plans for (default: its share)."`
	MemFractionStatic  float64 `group:"Device" aliases:"gpu-memory-utilization" default:"0.88" help:"Part of a GPU's memory for weights and KV."`
	CUDALibraryPath    string  `group:"Device" name:"cuda-library-path" placeholder:"DIRS" help:"Folders to search first for NVIDIA's libraries."`
	KernelCacheDir     string  `group:"Device" placeholder:"DIR" help:"Where compiled GPU kernels are kept (default: the user's cache)."`
	EnforceEager       bool    `group:"Device" aliases:"disable-cuda-graph" help:"Record no CUDA graphs, which makes decode steps slower."`
	NoPeerAccess       bool    `group:"Device" help:"Pass the ranks' results through host memory, for hosts whose peer access is slow or broken."`

	MaxTotalTokens     size          `group:"Engine" placeholder:"N" help:"Size of the KV pool (default: what fits a GPU; up to four contexts on a CPU)."`
	PageSize           size          `group:"Engine" aliases:"block-size" default:"16" help:"Tokens in a KV page."`
	KVCacheDType       string        `group:"Engine" name:"kv-cache-dtype" default:"auto" help:"auto for 16 bits, or fp8 to halve the KV pool's and the transfer's bytes."`
	ChunkedPrefillSize size          `group:"Engine" aliases:"max-num-batched-tokens" placeholder:"N" help:"Most prompt tokens in a step (default: 512 on a CPU, 8192 on a GPU)."`
	MaxRunningRequests size          `group:"Engine" aliases:"max-num-seqs" placeholder:"N" help:"Most sequences in a step (default: 64 on a CPU, 256 on a GPU)."`
	MaxWaitingRequests size          `group:"Engine" default:"4096" help:"Most requests in a worker's queue."`
	SpeculativeNgram   int           `group:"Engine" placeholder:"N" help:"Guess up to N tokens a step by n-gram lookup (default: off)."`
	DrainTimeout       time.Duration `group:"Engine" default:"20s" help:"How long a draining worker goes on before it hands its streams over."`
	DrainLimit         time.Duration `group:"Engine" default:"5m" help:"How long a draining worker goes on with streams that no other worker could take; at least --drain-timeout."`
	StallTimeout       time.Duration `group:"Engine" default:"20s" help:"How long an engine may finish no layer before it counts as unhealthy."`

	MaxMambaCacheSize    size    `group:"Recurrent layers" placeholder:"N" help:"Slots of recurrent state: one for each request, and the rest for snapshots (default: what fits, up to --max-running-requests and 64 more on a CPU or 1024 on a GPU)."`
	MambaFullMemoryRatio float64 `group:"Recurrent layers" placeholder:"F" help:"Memory of those slots, as a multiple of the KV pool's (default: 0.9 if memory is short)."`
	MambaTrackInterval   size    `group:"Recurrent layers" default:"256" help:"Tokens between the snapshots from which a cached prefix can go on."`
}

// templateFlags belong to workers and sidecars, which give routers the model's template.
type templateFlags struct {
	ChatTemplate              string `placeholder:"FILE" help:"Jinja file, or the template itself, that replaces the model's chat template."`
	DefaultChatTemplateKwargs object `placeholder:"JSON" help:"Variables for the chat template. A request's chat_template_kwargs replace them one by one."`
}

func (f templateFlags) overrides() text.Overrides {
	return text.Overrides{Template: f.ChatTemplate, Kwargs: string(f.DefaultChatTemplateKwargs)}
}

// parserFlags belong to workers and sidecars, although routers do the parsing: one router serves many models.
type parserFlags struct {
	ToolCallParser  string `placeholder:"NAME" help:"Format of the model's tool calls, by vLLM's or SGLang's name (default: found from its chat template)."`
	ReasoningParser string `placeholder:"NAME" help:"The same, for its reasoning."`
}

// AfterApply is the parser's hook.
func (f parserFlags) AfterApply() error {
	return router.CheckParsers(f.ToolCallParser, f.ReasoningParser)
}

func (f workerFlags) config() worker.Config {
	return worker.Config{
		Model: f.Model, Revision: f.Revision, ServedModelName: f.ServedModelName, LoadFormat: f.LoadFormat,
		Quantization: f.Quantization, ContextLength: int(f.ContextLength), HFOverrides: string(f.HFOverrides),
		ToolCallParser: f.Parsers.ToolCallParser, ReasoningParser: f.Parsers.ReasoningParser,
		Chat:   f.Template.overrides(),
		Device: f.Device, TensorParallelSize: f.TensorParallelSize,
		Threads: f.Threads, MemoryShare: f.MemoryShare, MemFractionStatic: f.MemFractionStatic,
		CUDALibraryPath: f.CUDALibraryPath, KernelCacheDir: f.KernelCacheDir, EnforceEager: f.EnforceEager, NoPeerAccess: f.NoPeerAccess,
		MaxTotalTokens: int(f.MaxTotalTokens), PageSize: int(f.PageSize), ChunkedPrefillSize: int(f.ChunkedPrefillSize),
		KVCacheDType: f.KVCacheDType, MaxRunningRequests: int(f.MaxRunningRequests), MaxWaitingRequests: int(f.MaxWaitingRequests),
		SpeculativeNgram: f.SpeculativeNgram, DrainTimeout: f.DrainTimeout, DrainLimit: f.DrainLimit, StallTimeout: f.StallTimeout,
		MaxMambaCacheSize: int(f.MaxMambaCacheSize), MambaFullMemoryRatio: f.MambaFullMemoryRatio, MambaTrackInterval: int(f.MambaTrackInterval),
	}
}

// listenFlags are those of workers and sidecars.
type listenFlags struct {
	Host           string `default:"127.0.0.1" help:"Address to listen on."`
	Port           int    `placeholder:"PORT" help:"gRPC port (default: any free one)."`
	MetricsPort    int    `placeholder:"PORT" help:"Port of /metrics, /health and /ready (default: any free one)."`
	AdvertiseHost  string `placeholder:"HOST" help:"Address that peers use (default: --host, or this machine's)."`
	MetricsDialect string `enum:"baton,sglang,vllm,vllm-omni" default:"baton" help:"Names that /metrics uses: ${enum}."`
	Pprof          bool   `help:"Serve Go's profiles under /debug/pprof/ on the metrics port."`
}

type kvFlags struct {
	KVPort          int    `name:"kv-port" placeholder:"PORT" help:"Port that a prefill worker sends KV from (default: any free one)."`
	KVAdvertiseHost string `name:"kv-advertise-host" placeholder:"HOST" help:"Address that peers use for KV, on a second network."`
}

// workerCmd is what the prefill and decode commands share.
type workerCmd struct {
	Worker  workerFlags  `embed:""`
	Listen  listenFlags  `embed:"" group:"Network"`
	KV      kvFlags      `embed:"" group:"Network"`
	Cluster clusterFlags `embed:""`
}

func (c *workerCmd) run(ctx context.Context, log *slog.Logger, serve func(context.Context, worker.Config) error) error {
	cfg, listen := c.Worker.config(), c.Listen
	cfg.Host, cfg.Port, cfg.KVPort, cfg.MetricsPort = listen.Host, listen.Port, c.KV.KVPort, listen.MetricsPort
	cfg.AdvertiseHost, cfg.KVAdvertiseHost = listen.AdvertiseHost, c.KV.KVAdvertiseHost
	cfg.MetricsDialect, cfg.Pprof = listen.MetricsDialect, listen.Pprof
	cfg.Discovery, cfg.Auth, cfg.Log = c.Cluster.discovery(), c.Cluster.auth(), log
	if err := cfg.Validate(); err != nil {
		return err
	}
	// Compute threads stay busy through a step. Without a spare P, tokens and KV would wait for
	// the runtime to preempt one. With two, each token would wake a thread that finds nothing to do.
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), cmp.Or(cfg.Threads, host.Cores())+1))
	return serve(ctx, cfg)
}

type prefillCmd struct {
	Flags workerCmd `embed:""`
}

func (c *prefillCmd) Run(ctx context.Context, log *slog.Logger) error {
	return c.Flags.run(ctx, log, prefill.Run)
}

type decodeCmd struct {
	Flags workerCmd `embed:""`
}

func (c *decodeCmd) Run(ctx context.Context, log *slog.Logger) error {
	return c.Flags.run(ctx, log, decode.Run)
}
