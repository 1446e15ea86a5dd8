package sglang

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
)

type chatBody struct {
	openAIBody
	conversation
	MaxCompletionTokens *int `json:"max_completion_tokens"`
	Logprobs            bool `json:"logprobs"`
	TopLogprobs         int  `json:"top_logprobs"`

	// tool is the function that the reply must call, if any.
	tool string
}

type function struct {
	Function struct {
		Name       string
		Parameters json.RawMessage
	}
}

type chatChoice struct {
	ending
	Message  object `json:"message,omitempty"`
	Delta    object `json:"delta,omitempty"`
	Logprobs object `json:"logprobs"`
}

func (s *Server) chat(w http.ResponseWriter, r *http.Request) error {
	body := chatBody{openAIBody: newOpenAIBody()}
	if err := readJSON(r, &body); err != nil {
		return err
	}
	body.MaxTokens = cmp.Or(body.MaxCompletionTokens, body.MaxTokens)
	in, err := s.openAIInput(&body.openAIBody)
	if err != nil {
		return err
	}
	prompt, images, err := s.render(&body.conversation)
	if err != nil {
		return err
	}
	in.prompts, in.images = [][]int32{prompt}, images
	in.logprobs.Wanted, in.logprobs.Top = body.Logprobs, body.TopLogprobs
	forced, err := body.forcedTool()
	if err != nil {
		return err
	}
	if forced != nil {
		body.tool, in.params.JSONSchema = forced.Function.Name, cmp.Or(string(forced.Function.Parameters), "{}")
	}
	return s.answer(w, r, &body.openAIBody, in, format{
		object: "chat.completion", chunkObject: "chat.completion.chunk", whole: body.whole, pieces: body.pieces,
	})
}

// forcedTool is nil if the model may choose, since the stand-in's then never calls one.
func (b *chatBody) forcedTool() (*function, error) {
	var tools []function
	var named function
	_ = json.Unmarshal(b.Tools, &tools)      // none
	_ = json.Unmarshal(b.ToolChoice, &named) // a word, or none
	name := named.Function.Name
	if name == "" && string(b.ToolChoice) != `"required"` {
		return nil, nil
	}
	if len(tools) == 0 {
		return nil, errors.New("tools cannot be empty if tool choice is set")
	}
	for _, tool := range tools {
		if name == "" || tool.Function.Name == name {
			return &tool, nil
		}
	}
	return nil, fmt.Errorf("tool '%s' not found in tools list", name)
}

func (b *chatBody) message(r *request, role any, text []byte) object {
	message := object{"role": role, "content": string(text), "reasoning_content": nil, "tool_calls": nil}
	if b.tool != "" {
		call := object{"index": 0, "type": "function", "function": object{"arguments": string(text)}}
		if role != nil {
			call["id"], call["function"] = "call_"+r.id, object{"name": b.tool, "arguments": string(text)}
		}
		message["content"], message["tool_calls"] = nil, []object{call}
	}
	return message
}

func (b *chatBody) ending(r *request) ending {
	end := r.ending()
	if b.tool != "" && end.Reason == "stop" {
		end.Reason, end.Matched = "tool_calls", nil
	}
	return end
}

func (b *chatBody) whole(r *request) any {
	return chatChoice{ending: b.ending(r), Message: b.message(r, "assistant", r.text), Logprobs: b.logprobs(r, 0)}
}

// pieces has the role, the text and the finish in chunks of their own.
func (b *chatBody) pieces(r *request) (choices []any) {
	unfinished := ending{Index: r.index}
	if r.sentTokens == 0 {
		choices = append(choices, chatChoice{ending: unfinished, Delta: b.message(r, "assistant", nil)})
	}
	if text := r.text[r.sentText:]; len(text) > 0 || b.Logprobs {
		choices = append(choices, chatChoice{ending: unfinished, Delta: b.message(r, nil, text), Logprobs: b.logprobs(r, r.sentTokens)})
	}
	if r.finish != nil {
		choices = append(choices, chatChoice{ending: b.ending(r), Delta: object{"role": nil, "content": nil}})
	}
	return choices
}

func (b *chatBody) logprobs(r *request, from int) object {
	if !b.Logprobs {
		return nil
	}
	entry := func(l logprob) object {
		codes := []int{}
		for _, code := range []byte(*l.text) {
			codes = append(codes, int(code))
		}
		return object{"token": l.text, "bytes": codes, "logprob": l.value}
	}
	scores, content := r.outputScores(from), []object{}
	for i, l := range scores.chosen {
		chosen, top := entry(l), []object{}
		for _, other := range scores.top[i] {
			top = append(top, entry(other))
		}
		chosen["top_logprobs"] = top
		content = append(content, chosen)
	}
	return object{"content": content}
}
