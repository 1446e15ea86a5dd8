package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/baton-serving/baton/internal/model/quant"
)

// peerFlag turns the value of a flag of vLLM's or SGLang's into Baton's flags, of which there may
// be none, or else into advice. A flag that merely has another name is an alias in its struct tag.
type peerFlag func(value string) ([]string, error)

// peerFlags has patterns for the names. The first that matches counts.
var peerFlags = []struct {
	names string
	flag  peerFlag
}{
	// Baton always does these, or has no need of them.
	{"trust-remote-code no-trust-remote-code enable-auto-tool-choice enable-reasoning enable-prefix-caching enable-chunked-prefill " +
		"enable-mixed-chunk enable-metrics enable-cache-report enable-prompt-tokens-details enable-request-id-headers " +
		"enable-per-request-metrics enable-deterministic-inference language-model-only calculate-kv-scales " +
		"enable-expert-parallel enable-ep-moe", needless},
	// These tune what Baton does not have. None changes an answer.
	{"enforce-eager no-enforce-eager disable-*cuda-graph* enable-*cuda-graph* async-scheduling no-async-scheduling " +
		"disable-overlap-schedule enable-torch-compile disable-custom-all-reduce enable-p2p-check skip-server-warmup O[0-3] " +
		"disable-log-requests no-enable-log-requests disable-log-stats disable-uvicorn-access-log " +
		"disable-fastapi-docs disable-frontend-multiprocessing disable-cascade-attn *disable-hybrid-kv-cache-manager " +
		"show-time-cost sleep-on-idle enable-nccl-nvls enable-symm-mem enable-flashinfer-allreduce-fusion", needless},
	{"cuda-graph-* *cudagraph-capture-* compilation-config cc *attention-backend sampling-backend grammar-backend " +
		"guided-decoding-backend distributed-executor-backend schedule-conservativeness swap-space code-revision " +
		"attention-config linear-backend moe-backend moe-runner-backend model-loader-extra-config " +
		"allowed-methods allowed-headers uvicorn-log-level log-level-http disable-access-log-for-endpoints max-log-len " +
		"decode-log-interval stream-interval max-seq-len-to-capture prefix-caching-hash-algo " +
		"mamba-backend mamba-cache-mode mamba-scheduler-strategy mamba-radix-cache-strategy linear-attn-*backend gdn-prefill-backend " +
		"nccl-port max-parallel-loading-workers fp8-gemm-backend fp4-gemm-backend expert-parallel-size ep-size ep", anyValue},

	{"tensor-parallel", renamed("tensor-parallel-size")},
	{"q", renamed("quantization")},
	{"rope-scaling", override("rope_scaling")},
	{"rope-theta", override("rope_theta")},
	{"speculative-config", speculation},
	{"structured-outputs-config", structuredOutputs},
	{"limit-mm-per-prompt limit-mm-data-per-request", noMedia},
	{"max-logprobs", mostLogprobs},

	{"pipeline-parallel-size pp-size pp", only("Baton has no pipeline stages: multiply --tensor-parallel-size by this instead, within one machine, or use baton attach", "1")},
	{"enable-eplb all2all-backend moe-a2a-backend", advice(expertsAreDealt)},
	{"nnodes node-rank dist-init-addr master-addr master-port", only(oneMachine, "0", "1")},
	{"*context-parallel-size dcp pcp", only(onlyTensorParallel, "1")},
	{"enable-dp-attention enable-dp-lm-head", advice(onlyTensorParallel)},
	{"data-parallel-* dp-size dp", only("start more workers, as with baton up --prefill 0 --decode N", "1")},
	{"dtype", only("weights keep the checkpoint's type: leave this out", "auto", "bfloat16", "float16", "half")},
	{"quantization-config quantization-param-path", advice("a checkpoint's own files say how it is quantized: leave this out")},
	{"kv-cache-memory-bytes num-gpu-blocks-override", advice("give the size of the KV pool in tokens, with --max-total-tokens")},
	{"mamba-ssm-dtype mamba-ssm-cache-dtype mamba-cache-dtype", only("recurrent state is always float32: leave this out", "auto", "float32")},
	{"mamba-block-size", advice("use --mamba-track-interval")},
	{"max-prefill-tokens", advice("use --chunked-prefill-size")},
	{"no-enable-chunked-prefill", advice("set --chunked-prefill-size to the context length")},
	{"no-enable-prefix-caching disable-prefix-caching disable-radix-cache",
		advice("the prefix cache is always on, and changes no answer: to measure without it, give each request its own cache_salt")},
	{"cpu-offload-gb enable-hierarchical-cache hicache-* enable-lmcache kv-offloading-*",
		advice("Baton's workers keep weights and KV on their device: leave this out, or use baton attach")},
	{"kv-transfer-config disaggregation-*", advice("Baton pairs its workers itself: run baton prefill and baton decode, or baton up for both")},
	{"speculative-*", advice("only n-gram lookup is supported: use --speculative-ngram N")},
	{"enable-lora lora-* max-lora* max-cpu-loras", advice("merge the adapter into the weights, or use baton attach for an engine that serves adapters")},
	{"mm-* enable-multimodal media-io-kwargs allowed-local-media-path", advice(onlyText)},
	{"tool-parser-plugin reasoning-parser-plugin",
		advice("Baton runs no plugins: leave this out with its --tool-call-parser or --reasoning-parser, and the chat template decides")},
	{"allow-auto-truncate", advice("Baton never trims a request, and refuses one that is too long: leave this out")},
	{"enable-force-include-usage", advice("send stream_options.include_usage in each request")},
	{"exclude-tools-when-tool-choice-none", advice("leave the tools out of such a request")},
	{"root-path fastapi-root-path", advice("have the proxy take its prefix off the path")},
	{"model-impl", only("Baton runs its own code for each model: use baton attach for another", "auto")},
	{"task runner convert is-embedding", only("Baton's workers only generate: use baton attach for embeddings and scores", "auto", "generate", "none")},
	{"tokenizer tokenizer-path tokenizer-revision", advice("put the tokenizer's files in the model's folder")},
	{"tokenizer-mode config-format", only(onlyHuggingFace, "auto", "hf")},
	{"chat-template-content-format", only("a message's text parts are joined unless the chat template reads them: leave this out", "auto", "string", "openai")},
	{"generation-config override-generation-config sampling-defaults preferred-sampling-params",
		only("sampling defaults come from the model's generation_config.json: edit a copy of it, or set them in each request", "auto", "model")},
	{"seed random-seed", advice("send seed in each request")},
	{"scheduling-policy schedule-policy enable-priority-scheduling",
		only("workers follow each request's priority, and --policy chooses among workers", "", "fcfs", "priority")},
	{"weight-transfer-config enable-sleep-mode", advice("use /pause_generation and /update_weights_from_disk, which need no flag")},
	{"api-server-count tokenizer-worker-num", advice("leave this out: a router uses every core, and a cluster may have several")},
	{"logging-config", advice("use --log-level and --log-format")},
	{"download-dir", advice("set HF_HUB_CACHE")},
	{"hf-token", advice("set HF_TOKEN")},
	{"base-gpu-id", advice("use --device cuda:N")},
	{"watchdog-timeout", advice("use --stall-timeout, with a unit, such as 300s")},
	{"otlp-traces-endpoint enable-trace", advice("set OTEL_EXPORTER_OTLP_ENDPOINT for the router")},
	{"enable-log-requests log-requests*", advice("Baton never logs a prompt: /admin/requests has each request's timeline")},
	{"allow-credentials", advice("pages send their key in a header, which needs only --allowed-origins")},
	{"config", advice("give the settings as flags, or as BATON_ variables")},
}

const (
	onlyTensorParallel = "a worker of Baton's spans its cards by --tensor-parallel-size alone: leave this out, or use baton attach"
	expertsAreDealt    = "--tensor-parallel-size already deals whole experts out to the cards: leave this out"
	oneMachine         = "a worker of Baton's spans the cards of one machine: run workers on each machine, or use baton attach for a model that needs more"
	onlyText           = "a worker of Baton's reads only text: leave this out, or use baton attach"
	onlyHuggingFace    = "Baton reads a model in Hugging Face's format: leave this out"
)

// peerValue is advice on a value that vLLM or SGLang takes for a flag that Baton has too, or else empty.
func peerValue(flag string, f typedFlag) string {
	switch value := f.value(); {
	case flag == "served-model-name" && f.more:
		return "Baton takes one name for a model"
	case flag == "api-key" && f.more:
		return "put several keys in an --api-key-file, one a line"
	case flag == "chunked-prefill-size" && value == "-1":
		return "to prefill a prompt in one step, give the context length"
	case flag == "quantization":
		if err := quant.CheckFlagValue(value); err != nil {
			return err.Error()
		}
	case flag == "load-format" && value == "mistral":
		return onlyHuggingFace
	}
	return ""
}

func findPeerFlag(name string) (peerFlag, bool) {
	for _, entry := range peerFlags {
		for pattern := range strings.FieldsSeq(entry.names) {
			if matches, _ := path.Match(pattern, name); matches {
				return entry.flag, true
			}
		}
	}
	return nil, false
}

// needless is a switch. The word after it must not be lost, since it may be the model.
var needless = only("it takes no value: give the model first, or with --model", "", "true")

func anyValue(string) ([]string, error) { return nil, nil }

func advice(text string) peerFlag { return only(text) }

// only takes the values that ask for what Baton does anyway.
func only(advice string, values ...string) peerFlag {
	return func(value string) ([]string, error) {
		if slices.Contains(values, value) {
			return nil, nil
		}
		return nil, errors.New(advice)
	}
}

func renamed(flag string) peerFlag {
	return func(value string) ([]string, error) {
		if advice := peerValue(flag, typedFlag{values: []string{value}}); advice != "" {
			return nil, errors.New(advice)
		}
		return []string{"--" + flag + "=" + value}, nil
	}
}

func override(key string) peerFlag {
	return func(value string) ([]string, error) {
		if !json.Valid([]byte(value)) {
			return nil, errors.New("the value must be JSON")
		}
		return []string{fmt.Sprintf(`--hf-overrides={%q: %s}`, key, value)}, nil
	}
}

func speculation(value string) ([]string, error) {
	var config struct {
		Method string `json:"method"`
		Tokens int    `json:"num_speculative_tokens"`
	}
	if json.Unmarshal([]byte(value), &config) != nil || config.Method != "ngram" || config.Tokens < 1 {
		return nil, errors.New("only n-gram lookup is supported: use --speculative-ngram N")
	}
	return []string{fmt.Sprint("--speculative-ngram=", config.Tokens)}, nil
}

// structuredOutputs takes the choice of a backend, which changes no grammar.
func structuredOutputs(value string) ([]string, error) {
	var config map[string]any
	err := json.Unmarshal([]byte(value), &config)
	if delete(config, "backend"); err != nil || len(config) > 0 {
		return nil, errors.New("grammars have no settings here: leave this out, and name a parser with --reasoning-parser")
	}
	return nil, nil
}

// noMedia takes limits that leave only text.
func noMedia(value string) ([]string, error) {
	var limits map[string]int
	if json.Unmarshal([]byte(value), &limits) != nil || slices.ContainsFunc(slices.Collect(maps.Values(limits)), func(most int) bool { return most != 0 }) {
		return nil, errors.New(onlyText)
	}
	return nil, nil
}

func mostLogprobs(value string) ([]string, error) {
	if most, err := strconv.Atoi(value); err != nil || most < 0 || most > 20 {
		return nil, errors.New("a request may ask for at most 20 top logprobs: leave this out")
	}
	return nil, nil
}
