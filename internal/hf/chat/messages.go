package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/baton-serving/baton/internal/hf/jinja"
)

// parseTools returns a list that is not empty, or nil.
func parseTools(raw json.RawMessage) (jinja.Value, error) {
	tools, err := jinja.ParseJSON(raw)
	switch list, isList := tools.(jinja.List); {
	case err != nil:
		return nil, fmt.Errorf("tools: %w", err)
	case tools != nil && !isList:
		return nil, errors.New("tools must be an array")
	case len(list) == 0:
		return nil, nil
	}
	return tools, nil
}

// parseMessages brings the several legal spellings of a conversation into the one that the
// template is written for. It returns at least one *jinja.Dict.
func (d dialect) parseMessages(raw json.RawMessage) (jinja.List, error) {
	parsed, err := jinja.ParseJSON(raw)
	if err != nil {
		return nil, fmt.Errorf("messages: %w", err)
	}
	messages, _ := parsed.(jinja.List)
	if len(messages) == 0 {
		return nil, errors.New("messages must be an array with at least one message")
	}
	for i, message := range messages {
		given, ok := message.(*jinja.Dict)
		if !ok {
			return nil, fmt.Errorf("messages[%d] must be an object", i)
		}
		m := withoutBlanks(given)
		if err := d.normalize(m); err != nil {
			return nil, fmt.Errorf("messages[%d].%w", i, err)
		}
		messages[i] = m
	}
	return messages, nil
}

// withoutBlanks drops null and an empty list of calls, since templates test whether a key is present.
func withoutBlanks(message *jinja.Dict) *jinja.Dict {
	kept := &jinja.Dict{}
	for key, value := range message.All() {
		list, isList := value.(jinja.List)
		if isBlank := value == nil || key == "tool_calls" && isList && len(list) == 0; !isBlank {
			kept.Set(key, value)
		}
	}
	return kept
}

func (d dialect) normalize(m *jinja.Dict) error {
	role, ok := field(m, "role").(string)
	if !ok {
		return errors.New("role must be a string")
	}
	if role == "developer" && !d.knowsDeveloper {
		role = "system"
		m.Set("role", role)
	}
	said := field(m, "content")
	if refusal, ok := field(m, "refusal").(string); ok && said == nil {
		said = refusal
	}
	calls := field(m, "tool_calls")
	content, err := normalContent(said, d.readsParts[kind{role, calls != nil}])
	if err != nil {
		return err
	}
	if said != nil || calls == nil || !d.tellsNoContent {
		m.Set("content", content)
	}
	aliasReasoning(m)
	if calls != nil {
		return parseArguments(calls)
	}
	return nil
}

// field is nil unless object is a dict that has the key.
func field(object jinja.Value, key string) (value jinja.Value) {
	if d, ok := object.(*jinja.Dict); ok {
		value, _ = d.Get(key)
	}
	return value
}

// normalContent returns a string, or a list of text parts that is not empty.
func normalContent(content jinja.Value, keepsParts bool) (jinja.Value, error) {
	if text, ok := content.(string); ok {
		return text, nil
	}
	parts, ok := content.(jinja.List)
	if !ok && content != nil {
		return nil, errors.New("content must be a string or an array of text parts")
	}
	texts := make([]string, len(parts))
	for i, part := range parts {
		if texts[i], ok = textOf(part); !ok {
			return nil, fmt.Errorf("content[%d] is not a text part", i)
		}
	}
	if !keepsParts || len(parts) == 0 {
		return strings.Join(texts, "\n"), nil // as in vLLM
	}
	for i, text := range texts {
		part := &jinja.Dict{}
		part.Set("type", "text")
		part.Set("text", text)
		parts[i] = part
	}
	return parts, nil
}

func textOf(part jinja.Value) (text string, ok bool) {
	if field(part, "type") == "refusal" {
		part = field(part, "refusal")
	} else if _, isObject := part.(*jinja.Dict); isObject {
		part = field(part, "text")
	}
	text, ok = part.(string)
	return text, ok
}

// aliasReasoning offers earlier reasoning under each name that templates read.
func aliasReasoning(m *jinja.Dict) {
	var reasoning jinja.Value
	for _, key := range []string{"reasoning_content", "thinking", "reasoning"} {
		if given := field(m, key); given != nil && (reasoning == nil || reasoning == "") {
			reasoning = given
		}
	}
	if reasoning == nil {
		return
	}
	m.Set("reasoning_content", reasoning)
	if field(m, "thinking") == nil {
		m.Set("thinking", reasoning)
	}
}

// parseArguments decodes each call's arguments: OpenAI's format has them as JSON in a
// string, and templates expect an object.
func parseArguments(calls jinja.Value) error {
	list, ok := calls.(jinja.List)
	if !ok {
		return errors.New("tool_calls must be an array")
	}
	for i, call := range list {
		function, ok := field(call, "function").(*jinja.Dict)
		if !ok {
			return fmt.Errorf("tool_calls[%d].function must be an object", i)
		}
		arguments := field(function, "arguments")
		if text, ok := arguments.(string); ok {
			// A model can write broken arguments, and they come back in the history as text.
			if parsed, err := jinja.ParseJSON([]byte(text)); err == nil {
				arguments = parsed
			}
		}
		if arguments == nil {
			arguments = &jinja.Dict{}
		}
		function.Set("arguments", arguments)
	}
	return nil
}
