package vllm

import (
	"fmt"
	"net/http"
)

const (
	completionKind   = "text_completion"
	defaultMaxTokens = 16
)

type completionRequest struct {
	options
	Prompt   prompts `json:"prompt"`
	N        int     `json:"n"`
	Echo     bool    `json:"echo" is:"nullable"`
	Logprobs *int    `json:"logprobs"`

	Suffix       *string      `json:"suffix" is:"unmodelled"`
	PromptEmbeds stringOrList `json:"prompt_embeds" is:"unmodelled"`
}

func (r *completionRequest) checkSchema() error {
	if logprobs := valueOr(r.Logprobs, 0); logprobs < -1 {
		return badParameter("logprobs", logprobs, "`logprobs` must be a positive value or -1.")
	}
	if r.Prompt == nil || len(r.Prompt) == 1 && r.Prompt[0].ids == nil && r.Prompt[0].text == "" {
		return badParameter("prompt", nil, "Either prompt or prompt_embeds must be provided and non-empty.")
	}
	return r.options.checkSchema()
}

// echoesOnly reports that the reply has the prompt alone, although a token is computed and counted.
func (r *completionRequest) echoesOnly() bool { return r.Echo && valueOr(r.MaxTokens, 1) == 0 }

type completion struct {
	*generation
	request *completionRequest
	// offsets has, for each choice, the text offset of its next logprob.
	offsets []int
}

func (s *Server) completions(w http.ResponseWriter, r *http.Request) error {
	request := &completionRequest{options: defaultOptions(), N: 1}
	request.AddSpecialTokens = true
	if err := s.decode(r, request); err != nil {
		return err
	}
	if err := request.checkSchema(); err != nil {
		return err
	}
	if request.Echo && request.PromptLogprobs == nil {
		request.PromptLogprobs = request.Logprobs
	}
	c := &completion{generation: s.newGeneration(r, &request.options, "cmpl-", request.N, request.Logprobs), request: request}
	defer c.close()
	if err := c.prepare(); err != nil {
		return err
	}
	if request.Stream {
		stream := startEvents(w)
		err := c.run(r.Context(), func(d delta) { stream.send(c.deltaChunk(completionKind, d, c.describe(d))) })
		c.endStream(stream, completionKind, err)
		return nil
	}
	if err := c.run(r.Context(), nil); err != nil {
		return err
	}
	return reply(w, c.whole(completionKind, c.wholeChoices()))
}

func (c *completion) prepare() error {
	if err := c.admit(); err != nil {
		return err
	}
	if len(c.request.Prompt) == 0 {
		return badRequest("You must pass at least one prompt")
	}
	maxTokens := valueOr(c.request.MaxTokens, defaultMaxTokens)
	if c.request.echoesOnly() {
		maxTokens = 1
	}
	for i, prompt := range c.request.Prompt {
		ids := c.server.tokens(prompt, c.request.AddSpecialTokens)
		if err := c.addPrompt(fmt.Sprint(c.id, "-", i), ids, "max_tokens", &maxTokens); err != nil {
			return err
		}
	}
	c.offsets = make([]int, len(c.choices))
	return nil
}

func (s *Server) tokens(p prompt, addSpecial bool) []int32 {
	if p.ids != nil {
		return p.ids
	}
	return s.engine.Model.Tokenizer.Encode(p.text, addSpecial)
}

type completionChoice struct {
	Index          int                 `json:"index"`
	Text           string              `json:"text"`
	Logprobs       *completionLogprobs `json:"logprobs"`
	FinishReason   any                 `json:"finish_reason"`
	StopReason     any                 `json:"stop_reason"`
	PromptTokenIDs []int32             `json:"prompt_token_ids"`
	TokenIDs       []int32             `json:"token_ids"`
}

func (c *completion) describe(d delta) completionChoice {
	out := completionChoice{Index: d.index, Text: d.text, FinishReason: orNull(d.finish), StopReason: d.stopReason}
	if c.request.ReturnTokenIDs {
		out.TokenIDs = d.tokens
		if d.first {
			out.PromptTokenIDs = d.prompt
		}
	}
	if c.request.echoesOnly() {
		out.Text, d.tokens = "", nil
	}
	echoes := c.request.Echo && d.first
	if echoes && !c.request.ReturnTokenIDs {
		out.Text = c.promptText(d.choice) + out.Text
	}
	if c.logprobs != nil {
		positions := score(c.server.engine.Model, d.kv, d.tokens, *c.logprobs)
		if echoes {
			positions = append(c.scorePrompt(d.prompt), positions...)
		}
		out.Logprobs = c.completionLogprobs(positions, &c.offsets[d.index])
	}
	return out
}

func (c *completion) promptText(of *choice) string {
	if given := c.request.Prompt[of.index/c.n]; given.ids == nil {
		return given.text
	}
	return c.server.engine.Model.Tokenizer.Decode(of.prompt, false)
}

func (c *completion) wholeChoices() (choices []object) {
	for _, choice := range c.choices {
		all := c.describe(choice.whole())
		choices = append(choices, object{
			"index": all.Index, "text": all.Text, "logprobs": all.Logprobs,
			"finish_reason": all.FinishReason, "stop_reason": all.StopReason,
			"token_ids": all.TokenIDs, "prompt_token_ids": all.PromptTokenIDs,
			"prompt_logprobs": c.promptLogprobs(choice.prompt), "routed_experts": nil,
		})
	}
	return choices
}

// whole is a finished choice as one delta.
func (c *choice) whole() delta {
	return delta{choice: c, first: true, tokens: c.tokens, text: string(c.text), kv: c.progress.KV}
}
