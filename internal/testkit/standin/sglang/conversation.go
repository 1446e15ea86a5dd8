package sglang

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/baton-serving/baton/internal/hf/chat"
)

// imageTokens is how many placeholders stand for an image. They are put before the text.
const imageTokens = 16

// conversation is the part of a chat that becomes its prompt.
type conversation struct {
	Messages             []map[string]json.RawMessage `json:"messages"`
	Tools                json.RawMessage              `json:"tools"`
	ToolChoice           json.RawMessage              `json:"tool_choice"`
	Kwargs               json.RawMessage              `json:"chat_template_kwargs"`
	ContinueFinalMessage bool                         `json:"continue_final_message"`
}

// render returns the prompt, and a string that differs with the content of its images.
func (s *Server) render(c *conversation) (prompt []int32, images string, err error) {
	model := s.engine.Model
	if len(c.Messages) == 0 {
		return nil, "", errors.New("messages cannot be empty")
	}
	if model.Template == nil {
		return nil, "", errors.New("the tokenizer has no chat template")
	}
	for _, message := range c.Messages {
		urls, err := s.flatten(message)
		if err != nil {
			return nil, "", err
		}
		for _, url := range urls {
			images += fmt.Sprintf("\x00%x", xxh3.HashString(url))
			prompt = append(prompt, slices.Repeat([]int32{0}, imageTokens)...)
		}
	}
	request := chat.Request{Kwargs: c.Kwargs, AddGenerationPrompt: !c.ContinueFinalMessage, ContinueFinalMessage: c.ContinueFinalMessage}
	request.Messages, _ = json.Marshal(c.Messages) // it was JSON
	if string(c.ToolChoice) != `"none"` {
		request.Tools = c.Tools
	}
	text, err := model.Template.Render(request)
	return append(prompt, model.Tokenizer.Encode(text, false)...), images, err
}

// flatten makes a message's content a string, and returns its images. They are never fetched.
func (s *Server) flatten(message map[string]json.RawMessage) (images []string, err error) {
	var parts []struct {
		Type, Text string
		Image      struct{ URL string } `json:"image_url"`
	}
	content := message["content"]
	if len(content) > 0 && content[0] == '"' {
		return nil, nil
	}
	if len(content) > 0 && json.Unmarshal(content, &parts) != nil {
		return nil, malformed("1 validation error: a message's content is a string or a list of parts")
	}
	var texts []string
	for _, part := range parts {
		switch {
		case part.Type == "text":
			texts = append(texts, part.Text)
		case part.Type == "image_url" && s.config.EnableMultimodal:
			images = append(images, part.Image.URL)
		default:
			return nil, fmt.Errorf("the model only supports text input; received unsupported content type '%s'", part.Type)
		}
	}
	message["content"], err = json.Marshal(strings.Join(texts, " "))
	return images, err
}

func (s *Server) tokenize(w http.ResponseWriter, r *http.Request) error {
	body := struct {
		conversation
		Prompt     oneOrMany[string] `json:"prompt"`
		AddSpecial bool              `json:"add_special_tokens"`
	}{AddSpecial: true}
	if err := readJSON(r, &body); err != nil {
		return err
	}
	if (body.Prompt.values == nil) == (body.Messages == nil) {
		return malformed("1 validation error: exactly one of 'prompt' or 'messages' must be provided")
	}
	prompts, counts := [][]int32{}, []int{}
	for _, text := range body.Prompt.values {
		prompts = append(prompts, s.engine.Model.Tokenizer.Encode(text, body.AddSpecial))
	}
	if body.Messages != nil {
		prompt, _, err := s.render(&body.conversation)
		if err != nil {
			return err
		}
		prompts = append(prompts, prompt)
	}
	for _, prompt := range prompts {
		counts = append(counts, len(prompt))
	}
	reply := object{"tokens": prompts, "count": counts, "max_model_len": s.engine.Limits.Context}
	if !body.Prompt.isList {
		reply["tokens"], reply["count"] = prompts[0], counts[0]
	}
	writeJSON(w, http.StatusOK, reply)
	return nil
}
