package vllm

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

const modelsPath = "/v1/models"

// Open finds out what a vLLM server is and can do. That costs it one token.
func Open(ctx context.Context, client *driver.Client, options driver.Options) (driver.Driver, error) {
	e := &engine{client: client, connector: nixl{}}
	if err := e.identify(ctx); err != nil {
		return nil, err
	}
	metrics, err := scrape(ctx, client, running, cacheConfig, nixlFailures, fetchesByStage)
	if err != nil {
		return nil, err
	}
	config := readConfig(ctx, client)
	e.measure(metrics, config)
	options.BootstrapPort = cmp.Or(options.BootstrapPort, config.bootstrapPort, driver.DefaultBootstrapPort)
	if err := e.connect(ctx, options, findEvidence(metrics, config, e.info.Engine.GetVersion())); err != nil {
		return nil, err
	}
	if err := e.findProbe(ctx); err != nil {
		return nil, err
	}
	if e.info.Role == stage.Prefill && !e.info.Generates {
		return nil, driver.Setupf("the model at %s does not generate, so it has no prefill to hand over: attach it as decode", client.URL())
	}
	e.wake = time.AfterFunc(time.Hour, e.wakeNow)
	e.wake.Stop()
	return e, nil
}

type modelList struct {
	Data []struct {
		ID string
		// Root is where the weights are. Only an adapter has a Parent.
		Root, Parent  string
		OwnedBy       string `json:"owned_by"`
		ContextLength int    `json:"max_model_len"`
	}
}

func (l modelList) adapters() (names []string) {
	for _, card := range l.Data {
		if card.Parent != "" {
			names = append(names, card.ID)
		}
	}
	return names
}

func (e *engine) identify(ctx context.Context) error {
	var models modelList
	if err := e.client.Recognize(ctx, driver.Request{Path: modelsPath}, &models); err != nil {
		return err
	}
	if len(models.Data) == 0 || models.Data[0].OwnedBy != "vllm" {
		return driver.ErrOtherKind
	}
	var about struct{ Version string }
	if err := e.client.Recognize(ctx, driver.Request{Path: "/version"}, &about); err != nil {
		return err
	}
	base := models.Data[0]
	e.info = driver.Info{
		Engine:        &batonv1.Engine{Kind: "vllm", Version: about.Version, SerialHandoff: true},
		Name:          base.ID,
		Source:        cmp.Or(base.Root, base.ID),
		ContextLength: base.ContextLength,
	}
	for _, card := range models.Data[1:] {
		if card.Parent == "" {
			e.info.Aliases = append(e.info.Aliases, card.ID)
		}
	}
	return nil
}

// config is the part of /server_info that is used. It is empty unless the engine is in
// development mode.
type config struct {
	Model struct {
		Tokenizer string
	} `json:"model_config"`
	Cache struct {
		Type string `json:"cache_dtype"`
	} `json:"cache_config"`
	Scheduler struct {
		StepTokens int `json:"max_num_batched_tokens"`
		Sequences  int `json:"max_num_seqs"`
	} `json:"scheduler_config"`
	Transfer transferConfig `json:"kv_transfer_config"`
	// bootstrapPort is Mooncake's, from the engine's variables.
	bootstrapPort uint16
	// shown says that the engine has answered.
	shown bool
}

func readConfig(ctx context.Context, client *driver.Client) config {
	// The route also surveys the engine's host, which is slow and can fail.
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	var reply struct {
		Config    config `json:"vllm_config"`
		Variables struct {
			BootstrapPort uint16 `json:"VLLM_MOONCAKE_BOOTSTRAP_PORT"`
		} `json:"vllm_env"`
	}
	if client.Call(ctx, driver.Request{Path: "/server_info?config_format=json"}, &reply) != nil {
		return config{}
	}
	reply.Config.shown, reply.Config.bootstrapPort = true, reply.Variables.BootstrapPort
	return reply.Config
}

// measure finds the engine's sizes. Those of the scheduler and the pool are for each rank.
func (e *engine) measure(metrics page, c config) {
	info, ranks := &e.info, metrics.series(cacheConfig)
	info.TextSource = cmp.Or(c.Model.Tokenizer, info.Source)
	info.MaxStepTokens = c.Scheduler.StepTokens
	info.MaxRunningRequests = c.Scheduler.Sequences * max(1, len(ranks))
	info.PrefixCache = true
	if !metrics.has(running) {
		e.warn("the engine runs with --disable-log-stats, so its queues and its KV pool cannot be seen, and it splits requests only with --kv-connector")
	}
	if len(ranks) == 0 {
		return
	}
	number := func(name string) int {
		n, _ := strconv.Atoi(label(ranks[0], name)) // "None" is 0
		return n
	}
	info.PrefixCache = label(ranks[0], "enable_prefix_caching") == "True"
	info.PageSize = number("block_size")
	if number("num_gpu_blocks") <= len(ranks) { // an encoder has only the block that is never used
		return
	}
	// The count of blocks is for all ranks, and says too little of a model with sliding windows.
	info.KVTokens = cmp.Or(number("kv_cache_size_tokens")*len(ranks), number("num_gpu_blocks")*info.PageSize)
}

func (e *engine) warn(format string, args ...any) {
	e.info.Warnings = append(e.info.Warnings, fmt.Sprintf(format, args...))
}

// findProbe learns what the engine serves from its answer to the smallest request.
func (e *engine) findProbe(ctx context.Context) error {
	body := &completion{Model: e.info.Name, Prompt: []int32{0}, MaxTokens: 1, ReturnTokenIDs: true, Priority: -1}
	e.probe = driver.Request{Path: completionsPath, Body: body}
	var answer reply
	err := e.client.Call(ctx, e.probe, &answer)
	if driver.StatusOf(err) == http.StatusBadRequest {
		body.Priority = 0
		err = e.client.Call(ctx, e.probe, &answer)
	}
	if unserved(err) {
		return e.findPoolingProbe(ctx, err)
	}
	if err != nil {
		return classify(err)
	}
	if len(answer.Choices) == 0 || len(answer.Choices[0].Tokens) == 0 {
		return driver.Setupf("vLLM %s at %s ignores return_token_ids, which Baton needs: upgrade it", e.info.Engine.GetVersion(), e.client.URL())
	}
	e.info.Generates, e.priorities = true, body.Priority != 0
	if !e.priorities {
		e.warn("the engine lacks --scheduling-policy priority, so priorities apply only in the router's queue")
	}
	if answer.Metrics == nil {
		e.warn("the engine lacks --enable-per-request-metrics, so the stages of its requests are derived from the outside")
	}
	if answer.Usage.Details == nil {
		e.warn("the engine lacks --enable-prompt-tokens-details, so it does not say how much of a prompt was cached")
	}
	return nil
}

// findPoolingProbe tries the routes of models that do not generate. Each has only some of them.
func (e *engine) findPoolingProbe(ctx context.Context, refusal error) error {
	for _, path := range []string{"/v1/embeddings", "/classify", "/pooling", "/score"} {
		body := map[string]any{"model": e.info.Name, "input": "a", "priority": -1}
		if path == "/score" {
			delete(body, "input")
			body["text_1"], body["text_2"] = "a", "a"
		}
		e.probe = driver.Request{Path: path, Body: body}
		if err := e.client.Call(ctx, e.probe, nil); !unserved(err) {
			e.priorities = true
			return classify(err)
		}
	}
	return driver.Setupf("the engine at %s serves neither completions nor embeddings or scores (%v): attach one that does", e.client.URL(), refusal)
}

// unserved reports whether a probe's route is not for this model. Older versions have all routes.
func unserved(err error) bool {
	return lacksRoute(err) || driver.StatusOf(err) == http.StatusBadRequest
}
