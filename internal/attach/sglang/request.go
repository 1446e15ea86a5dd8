package sglang

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

const (
	generatePath    = "/generate"
	completionsPath = "/v1/completions"
	chatPath        = "/v1/chat/completions"
)

// room is where the two engines of a split request meet. It is the handoff.
type room struct {
	Host   string `json:"host"`
	Port   int    `json:"port"`
	Number int64  `json:"number"`
}

// call is one request to the engine.
type call struct {
	path string
	body driver.Fields
	// id is the one to abort it by. It is empty on a route that takes none.
	id        string
	role      stage.Role
	hideUsage bool
}

// newCall builds an attempt's request. At is nil unless it is split.
func (e *engine) newCall(attempt *batonv1.Attempt, role stage.Role, at *room) (*call, error) {
	c := &call{path: generatePath, role: role}
	if forward := attempt.GetForward(); forward == nil {
		c.body = e.tokenRequest(attempt, role)
	} else if err := c.takeForwarded(forward, at != nil); err != nil {
		return nil, err
	}
	c.name(attempt.GetId())
	c.choose(e.info.Name, attempt.GetAdapter())
	if salt := attempt.GetCacheSalt(); salt != "" {
		c.body.Set("cache_salt", salt)
	}
	if e.server.Priorities {
		c.body.Set("priority", e.priority(attempt.GetPriority()))
	}
	if at != nil {
		c.body.Set("bootstrap_host", at.Host)
		c.body.Set("bootstrap_port", at.Port)
		c.body.Set("bootstrap_room", at.Number)
	}
	return c, nil
}

// name gives the call its id. An abort matches by prefix, and attempts' ids are all of one length.
func (c *call) name(attemptID string) {
	switch c.path {
	case generatePath, completionsPath, chatPath:
		c.id = attemptID
		c.body.Set("rid", c.id)
	case "/v1/responses":
		c.id = "resp_" + attemptID
		c.body.Set("request_id", c.id)
	}
}

// choose names the model. The engine takes an adapter's bare name for the base model's.
func (c *call) choose(base, adapter string) {
	switch {
	case adapter == "":
	case slices.Contains([]string{generatePath, completionsPath, chatPath, "/v1/embeddings"}, c.path):
		c.body.Set("lora_path", adapter)
	default:
		c.body.Set("model", base+":"+adapter)
	}
	if c.body["model"] == nil && strings.HasPrefix(c.path, "/v1/") {
		c.body.Set("model", base)
	}
}

// priority turns Baton's order, in which lower goes first, into the engine's.
func (e *engine) priority(ours int64) int64 {
	if e.server.LowPriorityFirst {
		return ours
	}
	return -max(ours, -math.MaxInt64)
}

func (c *call) takeForwarded(forward *batonv1.Forward, split bool) (err error) {
	c.path = forward.GetPath()
	if c.body, err = driver.ParseFields(forward.GetBody()); err != nil {
		return err
	}
	for name := range c.body {
		// These reach other requests, other teams' prefixes or other hosts.
		if name == "rid" || name == "priority" || name == "cache_salt" || name == "extra_key" || strings.HasPrefix(name, "bootstrap_") {
			delete(c.body, name)
		}
	}
	if split && c.wantsPromptLogprobs() {
		return driver.Refusal("a split SGLang gives the prompt's logprobs only for requests that Baton does not forward")
	}
	if c.path == completionsPath || c.path == chatPath {
		c.hideUsage = c.body.AskForUsage()
	}
	return c.constrain(forward.GetConstraint())
}

// wantsPromptLogprobs reports that the client needs what only the prefill engine's reply has.
func (c *call) wantsPromptLogprobs() bool {
	var from, top *int
	_ = json.Unmarshal(c.body["logprob_start_len"], &from) // the engine refuses what is no number
	_ = json.Unmarshal(c.body["logprobs"], &top)
	return c.body.IsTrue("return_logprob") && from != nil && *from >= 0 || c.body.IsTrue("echo") && top != nil
}

func (e *engine) tokenRequest(attempt *batonv1.Attempt, role stage.Role) driver.Fields {
	sampling := attempt.GetSampling()
	body := driver.Fields{}
	body.Set("input_ids", attempt.GetTokens())
	body.Set("sampling_params", e.samplingParams(attempt))
	body.Set("stream", role != stage.Prefill)
	if sampling.GetLogprobs() || sampling.GetPromptLogprobs() {
		body.Set("return_logprob", true)
		body.Set("top_logprobs_num", sampling.GetTopLogprobs())
	}
	if sampling.GetPromptLogprobs() {
		body.Set("logprob_start_len", 0)
	}
	return body
}

func (e *engine) samplingParams(attempt *batonv1.Attempt) map[string]any {
	s := attempt.GetSampling()
	most, fewest := driver.Remaining(attempt)
	params := map[string]any{"max_new_tokens": most, "min_new_tokens": fewest, "ignore_eos": attempt.GetIgnoreEos()}
	topK := int(s.GetTopK())
	if topK == 0 {
		topK = -1
	}
	for name, value := range map[string]any{
		"temperature": s.GetTemperature(), "top_k": topK, "top_p": s.GetTopP(), "min_p": s.GetMinP(),
		"repetition_penalty": s.GetRepetitionPenalty(), "presence_penalty": s.GetPresencePenalty(), "frequency_penalty": s.GetFrequencyPenalty(),
	} {
		if driver.Given(s, name) || !e.hasDefault(name) {
			params[name] = value
		}
	}
	if driver.Given(s, "seed") {
		params["sampling_seed"] = int64(s.GetSeed() + uint64(s.GetChoice()))
	}
	if stops := attempt.GetStopTokens(); len(stops) > 0 {
		params["stop_token_ids"] = stops
	}
	if biases := s.GetLogitBias(); len(biases) > 0 {
		params["logit_bias"] = biases
	}
	return params
}

// hasDefault reports that the operator has given the engine a default which outranks the model's.
// /generate does not read the model's own, so the router's copy of those is sent.
func (e *engine) hasDefault(name string) bool {
	preferred, _ := e.server.PreferredSampling.(map[string]any)
	return e.server.SamplingDefaults == "openai" || preferred[name] != nil
}

func parseRoom(handoff driver.Handoff) (*room, error) {
	at := &room{}
	if err := json.Unmarshal(handoff, at); err != nil {
		return nil, fmt.Errorf("%w: the handoff is not SGLang's: %w", driver.ErrTransfer, err)
	}
	return at, nil
}
