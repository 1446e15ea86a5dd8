package vllm

import (
	"encoding/json"
	"net/http"
)

const chatChunkKind = "chat.completion.chunk"

type chatRequest struct {
	options
	conversation
	N                   int             `json:"n" is:"nullable"`
	MaxCompletionTokens *int            `json:"max_completion_tokens"`
	Logprobs            bool            `json:"logprobs" is:"nullable"`
	TopLogprobs         int             `json:"top_logprobs" is:"nullable"`
	ToolChoice          json.RawMessage `json:"tool_choice"`
	ParallelToolCalls   *bool           `json:"parallel_tool_calls"`
	IncludeReasoning    bool            `json:"include_reasoning"`
	ReasoningEffort     *string         `json:"reasoning_effort"`

	Echo             bool     `json:"echo" is:"unmodelled"`
	Documents        []object `json:"documents" is:"unmodelled"`
	ReturnPromptText *bool    `json:"return_prompt_text" is:"unmodelled"`
}

func (r *chatRequest) checkSchema() error {
	switch {
	case r.TopLogprobs < -1:
		return badParameter("top_logprobs", r.TopLogprobs, "`top_logprobs` must be a positive value or -1.")
	case r.TopLogprobs != 0 && !r.Logprobs:
		return badParameter("top_logprobs", nil, "when using `top_logprobs`, `logprobs` must be set to true.")
	}
	return r.options.checkSchema()
}

type chatCompletion struct {
	*generation
	request *chatRequest
	tools   toolChoice
	// calling says that the text is a tool's arguments.
	calling bool
}

func (s *Server) chat(w http.ResponseWriter, r *http.Request) error {
	request := &chatRequest{options: defaultOptions(), conversation: conversation{AddGenerationPrompt: true}, N: 1}
	if err := s.decode(r, request); err != nil {
		return err
	}
	if err := request.checkSchema(); err != nil {
		return err
	}
	tools, err := request.toolChoice()
	if err != nil {
		return err
	}
	var logprobs *int
	if request.Logprobs {
		logprobs = &request.TopLogprobs
	}
	c := &chatCompletion{generation: s.newGeneration(r, &request.options, "chatcmpl-", request.N, logprobs), request: request, tools: tools}
	defer c.close()
	if err := c.prepare(); err != nil {
		return err
	}
	if request.Stream {
		c.stream(startEvents(w), r)
		return nil
	}
	if err := c.run(r.Context(), nil); err != nil {
		return err
	}
	return reply(w, c.wholeReply())
}

func (c *chatCompletion) prepare() error {
	request := c.request
	if err := c.admit(); err != nil {
		return err
	}
	if err := c.server.checkToolFlags(c.tools); err != nil {
		return err
	}
	prompt, images, err := c.server.render(&request.conversation, request.AddSpecialTokens)
	if err != nil {
		return err
	}
	c.base.Adapter += images
	if c.calling = c.tools.calls(request); c.calling {
		request.StructuredOutputs = &constraint{JSON: c.tools.tool.Function.Parameters}
	}
	if request.MaxCompletionTokens != nil {
		return c.addPrompt(c.id, prompt, "max_completion_tokens", request.MaxCompletionTokens)
	}
	return c.addPrompt(c.id, prompt, "max_tokens", request.MaxTokens)
}

func (c *chatCompletion) stream(stream *events, r *http.Request) {
	started := false
	err := c.run(r.Context(), func(d delta) {
		if !started {
			c.sendRoles(stream)
			started = true
		}
		choice := c.describe(d)
		choice["delta"] = object{"content": d.text}
		if c.calling {
			call := c.tools.call(d)
			call["index"] = 0
			choice["delta"] = object{"tool_calls": []object{call}}
		}
		if d.finish == "" {
			delete(choice, "stop_reason")
		}
		stream.send(c.deltaChunk(chatChunkKind, d, choice))
	})
	c.endStream(stream, chatChunkKind, err)
}

// sendRoles opens every choice. That waits for the first token of any.
func (c *chatCompletion) sendRoles(stream *events) {
	for index := range c.choices {
		opening := object{"index": index, "delta": object{"role": "assistant", "content": ""}, "logprobs": nil, "finish_reason": nil}
		empty := delta{choice: &choice{prompt: c.choices[index].prompt}}
		stream.send(struct {
			chunk
			PromptTokenIDs []int32 `json:"prompt_token_ids"`
			PromptText     *string `json:"prompt_text"`
		}{chunk: c.deltaChunk(chatChunkKind, empty, opening), PromptTokenIDs: c.ifIDsAsked(empty.prompt)})
	}
}

func (c *chatCompletion) ifIDsAsked(ids []int32) []int32 {
	if c.request.ReturnTokenIDs {
		return ids
	}
	return nil
}

// describe gives what a streamed choice and a whole one have in common.
func (c *chatCompletion) describe(d delta) object {
	finish := d.finish
	if finish == "stop" && c.calling && c.tools.mode != namedTool {
		finish = "tool_calls"
	}
	return object{
		"index": d.index, "logprobs": c.chatLogprobs(d.kv, d.tokens), "token_ids": c.ifIDsAsked(d.tokens),
		"finish_reason": orNull(finish), "stop_reason": d.stopReason,
	}
}

func (c *chatCompletion) wholeReply() object {
	var choices []object
	for _, choice := range c.choices {
		all := choice.whole()
		message := object{"role": "assistant", "content": all.text, "refusal": nil, "annotations": nil, "audio": nil, "function_call": nil, "reasoning": nil}
		if c.calling {
			message["content"], message["tool_calls"] = "", []object{c.tools.call(all)}
			if c.tools.mode == autoTool {
				message["content"] = nil
			}
		}
		described := c.describe(all)
		described["message"], described["routed_experts"] = message, nil
		choices = append(choices, described)
	}
	whole, prompt := c.whole("chat.completion", choices), c.choices[0].prompt
	whole["prompt_logprobs"], whole["prompt_token_ids"], whole["prompt_text"] = c.promptLogprobs(prompt), c.ifIDsAsked(prompt), nil
	return whole
}
