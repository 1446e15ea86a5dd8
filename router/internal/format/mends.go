package format

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
)

// editCalls passes every earlier call to edit, which reports whether it changed the call.
func editCalls(conversation []*message, edit func(call *earlierCall) bool) []*message {
	for _, m := range conversation {
		for i := range m.Calls {
			if m.Calls[i].Type = cmp.Or(m.Calls[i].Type, "function"); edit(&m.Calls[i]) {
				m.set("tool_calls", m.Calls)
			}
		}
	}
	return conversation
}

// argumentsText returns a call's arguments as the model wrote them.
func (c *earlierCall) argumentsText() []byte {
	if text, ok := unquote(c.Function.Arguments); ok {
		return text
	}
	return c.Function.Arguments
}

// wrapBrokenArguments makes an object of arguments that were cut or malformed. It does not
// complete them, since the model should see that the call went wrong.
func wrapBrokenArguments(conversation []*message) []*message {
	return editCalls(conversation, func(call *earlierCall) bool {
		text := call.argumentsText()
		switch {
		case isObject(text):
			return false
		case isBlank(string(text)) || string(text) == "null":
			call.Function.Arguments = json.RawMessage("{}")
		default:
			call.Function.Arguments, _ = json.Marshal(map[string]string{"invalid_json": string(text)}) // it cannot fail
		}
		return true
	})
}

// encodeArguments is for templates that join the arguments to a string, as DeepSeek V3's does.
// Package chat decodes them once, so they are encoded twice.
func encodeArguments(conversation []*message) []*message {
	return editCalls(conversation, func(call *earlierCall) bool {
		once, _ := json.Marshal(string(call.argumentsText())) // strings cannot fail
		call.Function.Arguments, _ = json.Marshal(string(once))
		return true
	})
}

var mistralIDPattern = regexp.MustCompile(`^[a-zA-Z0-9]{9}$`)

// shortenIDs gives each id Mistral's form. An id is always given the same one, so that the
// prompt's prefix stays cached.
func shortenIDs(conversation []*message) []*message {
	shorten := func(id *string) bool {
		if mistralIDPattern.MatchString(*id) {
			return false
		}
		sum := sha256.Sum256([]byte(*id))
		*id = hex.EncodeToString(sum[:])[:mistralIDLength]
		return true
	}
	for _, m := range conversation {
		if m.Role == "tool" && shorten(&m.ToolCallID) {
			m.set("tool_call_id", m.ToolCallID)
		}
	}
	return editCalls(conversation, func(call *earlierCall) bool { return shorten(&call.ID) })
}

// nameInIDs gives another server's ids Kimi's form. The model would otherwise not see which tools
// it has called, and would learn to leave their names out.
func nameInIDs(conversation []*message) []*message {
	renamed, count := map[string]string{}, 0
	for _, m := range conversation {
		if id, ok := renamed[m.ToolCallID]; ok && m.Role == "tool" {
			m.ToolCallID = id
			m.set("tool_call_id", id)
		}
		editCalls([]*message{m}, func(call *earlierCall) bool {
			id := kimiID(call.Function.Name, count)
			count++
			if strings.HasPrefix(call.ID, strings.TrimRight(id, "0123456789")) {
				return false
			}
			renamed[call.ID], call.ID = id, id
			return true
		})
	}
	return conversation
}

// splitCalls gives each call a message of its own, followed by its result, as Llama 3 needs.
func splitCalls(conversation []*message) []*message {
	var split []*message
	for len(conversation) > 0 {
		m := conversation[0]
		if conversation = conversation[1:]; len(m.Calls) < 2 {
			split = append(split, m)
			continue
		}
		end := 0
		unused := map[string][]*message{}
		for ; end < len(conversation) && conversation[end].Role == "tool"; end++ {
			id := conversation[end].ToolCallID
			unused[id] = append(unused[id], conversation[end])
		}
		calls, placed := m.Calls, map[*message]bool{}
		for i, call := range calls {
			if i > 0 {
				m = &message{Role: "assistant", raw: json.RawMessage(`{"role": "assistant"}`)}
			}
			m.Calls = calls[i : i+1]
			m.set("tool_calls", m.Calls)
			split = append(split, m)
			if results := unused[call.ID]; len(results) > 0 {
				split, placed[results[0]], unused[call.ID] = append(split, results[0]), true, results[1:]
			}
		}
		split = append(split, slices.DeleteFunc(slices.Clone(conversation[:end]), func(result *message) bool { return placed[result] })...)
		conversation = conversation[end:]
	}
	return split
}

// moveContent adds the words before a call to its reasoning, since gpt-oss takes only one of them.
func moveContent(conversation []*message) []*message {
	for _, m := range conversation {
		if len(m.Calls) == 0 || m.text("content") == "" {
			continue
		}
		reasoning := cmp.Or(m.text("reasoning_content"), m.text("thinking"), m.text("reasoning"))
		if reasoning != "" {
			reasoning += "\n\n"
		}
		m.set("reasoning_content", reasoning+m.text("content"))
		for _, key := range []string{"content", "thinking", "reasoning"} {
			m.set(key, nil)
		}
	}
	return conversation
}

// fillContent is for an answer that was cut before it said anything.
func fillContent(conversation []*message) []*message {
	for _, m := range conversation {
		if m.Role == "assistant" && len(m.Calls) == 0 && m.text("content") == "" {
			m.set("content", "…")
		}
	}
	return conversation
}

// endTurns is for a user who goes on after calls that were never run, such as one that was cut.
// To Mistral's templates, calls alone are no turn of the assistant's.
func endTurns(conversation []*message) []*message {
	var ended []*message
	for i, m := range conversation {
		if i > 0 && m.Role == "user" && len(conversation[i-1].Calls) > 0 {
			end := &message{Role: "assistant", raw: json.RawMessage(`{"role": "assistant"}`)}
			end.set("content", "…")
			ended = append(ended, end)
		}
		ended = append(ended, m)
	}
	return ended
}
