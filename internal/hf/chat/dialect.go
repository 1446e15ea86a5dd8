package chat

import (
	"fmt"
	"strings"
	"time"

	"github.com/baton-serving/baton/internal/hf/jinja"
)

// dialect says which spellings of a message a template understands. It gets those as they are, as
// from transformers. Any other it would refuse, drop or print as a Python list, so that one is respelt.
type dialect struct {
	knowsDeveloper bool
	// readsParts has the kinds of message whose content may be a list of parts.
	readsParts map[kind]bool
	// tellsNoContent says that calls without content are written otherwise than calls with empty content.
	tellsNoContent bool
}

type kind struct {
	role     string
	hasCalls bool
}

// The samples have this text, and a part also has this key, which only a printed list would show.
const (
	sampleText = "sample-text"
	unreadKey  = "sample-key"
)

func sampleTools() jinja.Value {
	tools, _ := jinja.ParseJSON([]byte(`[{"type": "function", "function": {"name": "sample", "description": "A sample",
		"parameters": {"type": "object", "properties": {"key": {"type": "string", "description": "A key"}}, "required": ["key"]}}}]`))
	return tools
}

// sampleChats are the places where each kind of message can stand. A %s is for its content, with the key.
func sampleChats() map[kind][]string {
	const (
		question = `{"role": "user", "content": "a"}`
		answer   = `{"role": "assistant", "content": "b"}`
		user     = `{%s "role": "user"}`
		calls    = `"role": "assistant",
			"tool_calls": [{"id": "123456789", "type": "function", "function": {"name": "sample", "arguments": {"key": "c"}}}]}`
		result = `"role": "tool", "tool_call_id": "123456789", "name": "sample"}`
	)
	chat := func(messages ...string) string { return "[" + strings.Join(messages, ",") + "]" }
	return map[kind][]string{
		{role: "system"}:    {chat(`{%s "role": "system"}`, question)},
		{role: "developer"}: {chat(`{%s "role": "developer"}`, question)},
		{role: "user"}:      {chat(user), chat(question, answer, user), chat(`{"role": "system", "content": "s"}`, user)},
		{role: "assistant"}: {chat(question, `{%s "role": "assistant"}`), chat(question, `{%s "role": "assistant"}`, question)},
		{role: "tool"}:      {chat(question, `{"content": "", `+calls, `{%s `+result)},
		{role: "assistant", hasCalls: true}: {
			chat(question, `{%s `+calls, `{"content": "d", `+result),
			chat(question, `{%s "reasoning_content": "e", "thinking": "e", `+calls, `{"content": "d", `+result, answer, question),
		},
	}
}

func (c *compiled) learnDialect(variables map[string]jinja.Value) dialect {
	d := dialect{
		knowsDeveloper: strings.Contains(c.source, `'developer'`) || strings.Contains(c.source, `"developer"`),
		readsParts:     map[kind]bool{},
	}
	t, samples := trial{c.template, variables}, sampleChats()
	for kind, chats := range samples {
		d.readsParts[kind] = t.readsParts(chats)
	}
	d.tellsNoContent = t.tellsNoContent(samples[kind{"assistant", true}])
	return d
}

// trial renders samples.
type trial struct {
	template  *jinja.Template
	variables map[string]jinja.Value
}

func (t trial) render(chat, content string) (prompt string, ok bool) {
	t.variables["messages"], _ = jinja.ParseJSON(fmt.Appendf(nil, chat, content))
	// A sample takes microseconds. One that runs away must not hold up the first chat for long.
	prompt, err := t.template.Render(t.variables, jinja.Limits{Text: limitsFor(0).Text, Time: time.Second})
	return prompt, err == nil
}

// readsParts passes over a place where the template refuses or drops a string too.
func (t trial) readsParts(chats []string) (reads bool) {
	asString := fmt.Sprintf(`"content": %q,`, sampleText)
	asParts := fmt.Sprintf(`"content": [{"type": "text", "text": "a"}, {"type": "text", "text": %q, %q: 0}],`, sampleText, unreadKey)
	for _, chat := range chats {
		prompt, ok := t.render(chat, asParts)
		if ok && strings.Contains(prompt, sampleText) && !strings.Contains(prompt, unreadKey) {
			reads = true
		} else if usual, isUsable := t.render(chat, asString); isUsable && (!ok || prompt != usual) {
			return false
		}
	}
	return reads
}

func (t trial) tellsNoContent(chats []string) (tells bool) {
	for _, chat := range chats {
		usual, isUsable := t.render(chat, `"content": "",`)
		prompt, ok := t.render(chat, "")
		if isUsable && !ok {
			return false
		}
		tells = tells || ok && prompt != usual
	}
	return tells
}
