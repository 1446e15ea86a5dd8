package vllm

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/baton-serving/baton/internal/hf/chat"
)

const (
	// imageMark stands for an image in the rendered template, and becomes imageTokens placeholders.
	imageMark   = "\uFFFC"
	imageTokens = 64
)

// conversation has the fields that a template is rendered from.
type conversation struct {
	Messages             []map[string]json.RawMessage `json:"messages" is:"required"`
	Tools                []json.RawMessage            `json:"tools"`
	AddGenerationPrompt  bool                         `json:"add_generation_prompt"`
	ContinueFinalMessage bool                         `json:"continue_final_message"`
	ChatTemplateKwargs   map[string]json.RawMessage   `json:"chat_template_kwargs"`

	ChatTemplate      *string `json:"chat_template" is:"unmodelled"`
	MediaIOKwargs     object  `json:"media_io_kwargs" is:"unmodelled"`
	MMProcessorKwargs object  `json:"mm_processor_kwargs" is:"unmodelled"`
}

// render returns the prompt, and a digest of its images, which is empty if it has none.
func (s *Server) render(c *conversation, addSpecial bool) (ids []int32, images string, err error) {
	model := s.engine.Model
	switch {
	case c.ContinueFinalMessage && c.AddGenerationPrompt:
		return nil, "", badRequest("Cannot set both `continue_final_message` and `add_generation_prompt` to True.")
	case len(c.Messages) == 0:
		return nil, "", badRequest("Cannot apply chat template to an empty conversation. Provide at least one message.")
	case model.Template == nil:
		return nil, "", badRequest("The tokenizer defines no chat template, so you must provide one.")
	}
	for _, message := range c.Messages {
		digest, err := s.markImages(message)
		if err != nil {
			return nil, "", err
		}
		images += digest
	}
	request := chat.Request{AddGenerationPrompt: c.AddGenerationPrompt, ContinueFinalMessage: c.ContinueFinalMessage}
	request.Messages, _ = json.Marshal(c.Messages) // they were JSON a moment ago
	request.Tools, _ = json.Marshal(c.Tools)
	if c.ChatTemplateKwargs != nil {
		request.Kwargs, _ = json.Marshal(c.ChatTemplateKwargs)
	}
	text, err := model.Template.Render(request)
	if err != nil {
		return nil, "", badRequest("%v", err)
	}
	if images == "" {
		return model.Tokenizer.Encode(text, addSpecial), "", nil
	}
	placeholders := slices.Repeat([]int32{int32(model.Vocabulary - 1)}, imageTokens)
	for i, piece := range strings.Split(text, imageMark) {
		if i > 0 {
			ids = append(ids, placeholders...)
		}
		ids = append(ids, model.Tokenizer.Encode(piece, addSpecial && i == 0)...)
	}
	return ids, images, nil
}

// markImages puts a mark in the place of each of a message's images, and returns their digests.
// No image is fetched or decoded: its URL is its content.
func (s *Server) markImages(message map[string]json.RawMessage) (digests string, err error) {
	var parts []object
	if isList := json.Unmarshal(message["content"], &parts) == nil; !isList {
		return "", nil
	}
	for i, part := range parts {
		if part["type"] != "image_url" {
			continue
		}
		if !s.config.Multimodal {
			return "", badRequest("%s is not a multimodal model", s.config.Model)
		}
		image, _ := part["image_url"].(object)
		url, _ := image["url"].(string)
		if !isImageURL(url) {
			return "", badRequest("The URL must be either a HTTP, data or file URL.")
		}
		digests += fmt.Sprintf(" %x", xxh3.HashString(url))
		parts[i] = object{"type": "text", "text": imageMark}
	}
	if digests != "" {
		message["content"], err = json.Marshal(parts)
	}
	return digests, err
}

func isImageURL(url string) bool {
	if !strings.HasPrefix(url, "data:") {
		return strings.HasPrefix(url, "http")
	}
	_, data, found := strings.Cut(url, ";base64,")
	_, err := base64.StdEncoding.DecodeString(data)
	return found && err == nil
}
