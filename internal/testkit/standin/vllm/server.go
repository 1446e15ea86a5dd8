// Package vllm is a stand-in for vLLM 0.32's OpenAI server, with NixlConnector's pull protocol and MooncakeConnector.
//
// It refuses what vLLM refuses, in vLLM's shapes. What vLLM lets pass in silence, and what it
// would act on but the stand-in does not model, becomes a complaint that a test can read.
package vllm

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/baton-serving/baton/internal/testkit/standin"
)

const (
	version     = "0.32.0"
	fingerprint = "vllm-" + version + "-standin"
)

// Config has the flags of `vllm serve` that matter to a client. A zero is the default.
type Config struct {
	standin.Config `embed:""`

	ServedModelName       []string `help:"The model's names; by default its folder."`
	Runner                string   `enum:",generate,pooling" default:"" help:"pooling serves embeddings instead of text."`
	Multimodal            bool     `help:"The model takes images. vLLM knows this from the architecture."`
	MaxModelLen           int      `help:"The longest sequence."`
	BlockSize             int      `help:"Tokens in a page."`
	NumGPUBlocksOverride  int      `help:"Pages in the pool."`
	MaxNumSeqs            int      `help:"Requests in a step."`
	MaxNumBatchedTokens   int      `help:"Tokens in a step."`
	MaxNumQueuedReqs      int      `help:"Unfinished requests, beyond which one is refused."`
	NoEnablePrefixCaching bool     `help:"Keep no prefixes."`
	SchedulingPolicy      string   `enum:",fcfs,priority" default:"" help:"A request's priority counts only under priority."`
	KVTransferConfig      string   `help:"The connector, as JSON."`
	SideChannelHost       string   `env:"VLLM_NIXL_SIDE_CHANNEL_HOST" help:"IP address of the connector's side channel; by default 127.0.0.1."`
	MooncakeBootstrapPort uint16   `env:"VLLM_MOONCAKE_BOOTSTRAP_PORT" help:"Port of Mooncake's bootstrap server; by default a free one."`

	APIKey                    []string `env:"VLLM_API_KEY" help:"Keys for the routes under /v1."`
	EnablePerRequestMetrics   bool     `help:"Put times in replies."`
	EnablePromptTokensDetails bool     `help:"Put cached tokens in the usage."`
	StreamInterval            int      `help:"Tokens in each chunk after the first."`
	EnableAutoToolChoice      bool     `help:"Allow the tool choice auto."`
	ToolCallParser            string   `help:"Any name allows tools."`
	EnableLora                bool     `help:"Allow adapters."`
	LoraModules               []string `placeholder:"NAME=PATH" help:"Adapters to start with. No path is read."`
	AllowRuntimeLoraUpdating  bool     `env:"VLLM_ALLOW_RUNTIME_LORA_UPDATING" help:"Serve the routes that load and unload adapters."`
	ServerDevMode             bool     `env:"VLLM_SERVER_DEV_MODE" help:"Serve /server_info and /reset_prefix_cache."`
}

// Server is one engine, as an HTTP handler.
type Server struct {
	http.Handler

	config  Config
	engine  *standin.Engine
	metrics *metrics
	// channel and protocol are nil without a connector.
	channel  *channel
	protocol protocol
	// unfinished counts the sequences of the requests under way.
	unfinished atomic.Int64

	mu       sync.Mutex
	adapters []adapter
}

// New starts an engine, which runs until Close.
func New(config Config) (*Server, error) {
	if len(config.ServedModelName) == 0 {
		config.ServedModelName = []string{config.Model}
	}
	if config.EnableAutoToolChoice && config.ToolCallParser == "" {
		return nil, errors.New("--enable-auto-tool-choice requires --tool-call-parser")
	}
	connector, err := parseConnector(config.KVTransferConfig)
	if err != nil {
		return nil, fmt.Errorf("--kv-transfer-config: %w", err)
	}
	s := &Server{config: config}
	for _, module := range config.LoraModules {
		name, path, _ := strings.Cut(module, "=")
		if err := s.addAdapter(adapter{name, path}, false); err != nil {
			return nil, fmt.Errorf("--lora-modules: %w", err)
		}
	}
	s.engine, err = standin.New(config.Config, standin.Limits{
		PageSize: config.BlockSize, Pages: config.NumGPUBlocksOverride, Context: config.MaxModelLen,
		StepTokens: config.MaxNumBatchedTokens, MaxRunning: config.MaxNumSeqs, NoPrefixCache: config.NoEnablePrefixCaching,
	})
	if err != nil {
		return nil, err
	}
	s.metrics = newMetrics(s.engine, config.ServedModelName[0], connector)
	if connector != nil {
		if err := s.connect(connector); err != nil {
			s.Close()
			return nil, err
		}
	}
	s.Handler = s.engine.Handler(s.route(s.routes()))
	return s, nil
}

func (s *Server) connect(c *connector) error {
	s.channel = newChannel(s.engine, c, s.metrics)
	s.protocol = nixl{s.channel}
	var port uint16
	if c.Name == mooncakeName {
		s.protocol, port = mooncake{s.channel}, s.config.MooncakeBootstrapPort
	}
	return s.channel.listen(cmp.Or(s.config.SideChannelHost, "127.0.0.1"), port, s.protocol)
}

// BootstrapPort is that of an engine with MooncakeConnector.
func (s *Server) BootstrapPort() uint16 { return s.channel.address.Port() }

// Close stops the engine and its side channel.
func (s *Server) Close() {
	if s.channel != nil {
		s.channel.close()
	}
	s.engine.Close()
}

// A handler's error, if it has written nothing, is the reply.
type handler func(http.ResponseWriter, *http.Request) error

// routes has a handler for each method and path. A route that is turned off does not exist.
func (s *Server) routes() map[string]handler {
	// The health check does not ask the step loop, so a frozen engine passes it.
	healthy := func(http.ResponseWriter, *http.Request) error { return nil }
	routes := map[string]handler{
		"GET /health":      healthy,
		"GET /ping":        healthy,
		"GET /version":     func(w http.ResponseWriter, _ *http.Request) error { return reply(w, object{"version": version}) },
		"GET /metrics":     s.metrics.serve,
		"GET /v1/models":   s.models,
		"POST /tokenize":   s.tokenize,
		"POST /detokenize": s.detokenize,
	}
	if s.config.Runner == "pooling" {
		routes["POST /v1/embeddings"] = s.embeddings
	} else {
		routes["POST /v1/completions"] = s.completions
		routes["POST /v1/chat/completions"] = s.chat
	}
	if s.config.AllowRuntimeLoraUpdating {
		routes["POST /v1/load_lora_adapter"] = s.loadAdapter
		routes["POST /v1/unload_lora_adapter"] = s.unloadAdapter
	}
	if s.config.ServerDevMode {
		routes["GET /server_info"] = s.serverInfo
		routes["POST /reset_prefix_cache"] = func(w http.ResponseWriter, r *http.Request) error {
			return reply(w, object{"success": s.engine.FlushCache(r.Context())})
		}
	}
	return routes
}

func (s *Server) route(routes map[string]handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		handle := routes[r.Method+" "+r.URL.Path]
		switch {
		case !s.authorized(r):
			respond(w, http.StatusUnauthorized, object{"error": "Unauthorized"})
		case handle != nil:
			if err := handle(w, r); err != nil {
				failure := asError(err)
				respond(w, failure.Code, object{"error": failure})
			}
		case routes["GET "+r.URL.Path] != nil, routes["POST "+r.URL.Path] != nil:
			respond(w, http.StatusMethodNotAllowed, object{"detail": "Method Not Allowed"})
		default:
			respond(w, http.StatusNotFound, object{"detail": "Not Found"})
		}
	}
}

func (s *Server) authorized(r *http.Request) bool {
	guarded := slices.ContainsFunc([]string{"/v1", "/v2", "/inference", "/cohere"}, func(prefix string) bool {
		return strings.HasPrefix(r.URL.Path, prefix)
	})
	if !guarded || len(s.config.APIKey) == 0 || r.Method == http.MethodOptions {
		return true
	}
	scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return strings.EqualFold(scheme, "bearer") && slices.Contains(s.config.APIKey, key)
}

func (s *Server) serverInfo(w http.ResponseWriter, r *http.Request) error {
	limits := s.engine.Limits
	settings := object{
		"model_config": object{"model": s.config.Model, "tokenizer": s.config.Model, "max_model_len": limits.Context, "max_logprobs": maxLogprobs},
		"cache_config": object{"block_size": limits.PageSize, "num_gpu_blocks": limits.Pages, "enable_prefix_caching": !limits.NoPrefixCache},
		"scheduler_config": object{
			"max_num_seqs": limits.MaxRunning, "max_num_batched_tokens": limits.StepTokens,
			"policy": cmp.Or(s.config.SchedulingPolicy, "fcfs"), "enable_chunked_prefill": true,
		},
		"parallel_config":    object{"tensor_parallel_size": 1, "pipeline_parallel_size": 1, "data_parallel_size": 1},
		"kv_transfer_config": nil,
	}
	variables := object{"VLLM_MOONCAKE_BOOTSTRAP_PORT": 8998}
	if s.channel != nil {
		settings["kv_transfer_config"] = s.channel.config
	}
	if _, has := s.protocol.(mooncake); has {
		variables["VLLM_MOONCAKE_BOOTSTRAP_PORT"] = s.BootstrapPort()
	}
	info := object{"vllm_config": settings, "vllm_env": variables, "system_env": object{}}
	if r.URL.Query().Get("config_format") != "json" {
		info["vllm_config"] = fmt.Sprintf("model='%s', max_seq_len=%d", s.config.Model, limits.Context)
	}
	return reply(w, info)
}

func randomID() string { return fmt.Sprintf("%016x", rand.Uint64()) }
