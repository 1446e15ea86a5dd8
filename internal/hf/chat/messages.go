package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

func parseTools(raw json.RawMessage) (jinja.Value, error) {
	tools, err := parseJSON(raw)
	switch {
	case err != nil:
		return tools, fmt.Errorf("tools: %w", err)
	case tools.IsNone(), tools.IsList() && tools.AsList().Len() == 0:
		return jinja.None(), nil
	case !tools.IsList():
		return tools, errors.New("tools must be an array")
	}
	return tools, nil
}

// parseMessages brings the several legal spellings of a conversation into the one that
// templates are written for.
func parseMessages(raw json.RawMessage, template string) (jinja.Value, error) {
	messages, err := parseJSON(raw)
	if err != nil {
		return messages, fmt.Errorf("messages: %w", err)
	}
	if !messages.IsList() || messages.AsList().Len() == 0 {
		return messages, errors.New("messages must be an array with at least one message")
	}
	knowsDeveloper := strings.Contains(template, `'developer'`) || strings.Contains(template, `"developer"`)
	for i, message := range messages.AsList().Items {
		if !message.IsDict() {
			return messages, fmt.Errorf("messages[%d] must be an object", i)
		}
		if err := normalizeMessage(message.AsDict(), knowsDeveloper); err != nil {
			return messages, fmt.Errorf("messages[%d].%w", i, err)
		}
	}
	return messages, nil
}

func normalizeMessage(m *jinja.Dict, knowsDeveloper bool) error {
	// Templates test whether a key is present, so null and no calls must mean absent.
	m.Keys = slices.DeleteFunc(m.Keys, func(key string) bool {
		v := m.Data[key]
		absent := v.IsNone() || key == "tool_calls" && v.IsList() && v.AsList().Len() == 0
		if absent {
			delete(m.Data, key)
		}
		return absent
	})
	role := field(m, "role")
	if !role.IsString() {
		return errors.New("role must be a string")
	}
	if role.AsString() == "developer" && !knowsDeveloper {
		m.Set("role", jinja.NewString("system"))
	}
	said := field(m, "content")
	if refusal := field(m, "refusal"); said.IsUndefined() && refusal.IsString() {
		said = refusal
	}
	content, err := contentText(said)
	if err != nil {
		return err
	}
	m.Set("content", jinja.NewString(content))
	aliasReasoning(m)
	if calls := field(m, "tool_calls"); !calls.IsUndefined() {
		return parseArguments(calls)
	}
	return nil
}

func field(d *jinja.Dict, key string) jinja.Value {
	if v, ok := d.Get(key); ok {
		return v
	}
	return jinja.Undefined()
}

// contentText joins text parts with newlines, as vLLM does.
func contentText(content jinja.Value) (string, error) {
	switch {
	case content.IsUndefined():
		return "", nil
	case content.IsString():
		return content.AsString(), nil
	case !content.IsList():
		return "", errors.New("content must be a string or an array of text parts")
	}
	var texts []string
	for i, part := range content.AsList().Items {
		if part.IsDict() {
			key := "text"
			if field(part.AsDict(), "type").Equals(jinja.NewString("refusal")) {
				key = "refusal"
			}
			part = field(part.AsDict(), key)
		}
		if !part.IsString() {
			return "", fmt.Errorf("content[%d] is not a text part", i)
		}
		texts = append(texts, part.AsString())
	}
	return strings.Join(texts, "\n"), nil
}

// aliasReasoning offers earlier reasoning under each name that templates read.
func aliasReasoning(m *jinja.Dict) {
	for _, key := range []string{"reasoning_content", "thinking", "reasoning"} {
		if reasoning, ok := m.Get(key); ok {
			m.Set("reasoning_content", reasoning)
			if !m.Has("thinking") {
				m.Set("thinking", reasoning)
			}
			return
		}
	}
}

// parseArguments decodes each call's arguments: OpenAI's format has them as JSON in a
// string, and templates expect an object.
func parseArguments(calls jinja.Value) error {
	if !calls.IsList() {
		return errors.New("tool_calls must be an array")
	}
	for i, call := range calls.AsList().Items {
		if !call.IsDict() || !field(call.AsDict(), "function").IsDict() {
			return fmt.Errorf("tool_calls[%d].function must be an object", i)
		}
		function := field(call.AsDict(), "function").AsDict()
		arguments := field(function, "arguments")
		if arguments.IsString() {
			// A model can write broken arguments, and they come back in the history as text.
			if parsed, err := parseJSON([]byte(arguments.AsString())); err == nil {
				arguments = parsed
			}
		}
		if arguments.IsNone() || arguments.IsUndefined() {
			arguments = jinja.NewDict()
		}
		function.Set("arguments", arguments)
	}
	return nil
}
