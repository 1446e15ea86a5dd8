package format

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/baton-serving/baton/internal/hf/chat"
)

// Render has render apply the model's template. If that refuses the conversation, Render fills
// the blanks in its tools and then mends its earlier answers, so that whatever Baton or another server has
// returned can be sent back. A conversation that the template takes is never changed, but for ids that must name their tools.
func (m *Model) Render(request chat.Request, render func(chat.Request) (string, error)) (string, error) {
	if m.idsName {
		if renamed, changed := applyMends(request.Messages, []mend{nameInIDs}); changed {
			request.Messages = renamed
		}
	}
	prompt, err := render(request)
	if err != nil {
		if filled, changed := fillBlanks(request.Tools, m.blanks); changed {
			request.Tools = filled
			prompt, err = render(request)
		}
	}
	if err == nil {
		return prompt, nil
	}
	mended, changed := applyMends(request.Messages, m.mends)
	if !changed {
		return "", err
	}
	request.Messages = mended
	return render(request)
}

func (m *Model) render(request chat.Request) (string, error) {
	return m.Render(request, m.template.Render)
}

// mend rewrites what some templates refuse.
type mend func(conversation []*message) []*message

// findMends asks the template which mends it needs.
func (m *Model) findMends() {
	m.mends = []mend{wrapBrokenArguments}
	result := func(id string) string { return `{"role": "tool", "tool_call_id": "` + id + `", "content": "1"}` }
	const longID, otherID = "call_0123456789", "f5g6h7i8j"
	call := sampleCall(sampleID)
	for _, probe := range []struct {
		mend  mend
		turns []string
	}{
		{encodeArguments, []string{callingTurn(call), result(sampleID)}},
		{shortenIDs, []string{callingTurn(sampleCall("1")), result("1"), callingTurn(sampleCall(longID)), result(longID)}},
		{splitCalls, []string{callingTurn(call, sampleCall(otherID)), result(sampleID), result(otherID)}},
		{moveContent, []string{`{"role": "assistant", "content": "a", "reasoning_content": "b", "tool_calls": [` + call + `]}`, result(sampleID)}},
		{fillContent, []string{`{"role": "assistant", "content": ""}`, userTurn}},
		{endTurns, []string{callingTurn(call), userTurn}},
	} {
		request := sample(append([]string{userTurn}, probe.turns...)...)
		if _, err := m.render(request); err == nil {
			continue
		}
		m.mends = append(m.mends, probe.mend)
		if _, err := m.render(request); err != nil {
			m.mends = m.mends[:len(m.mends)-1]
		}
	}
}

// findNamingIDs tells Kimi's own templates, in which only an id says which tool was called.
func (m *Model) findNamingIDs() {
	prompt, _ := m.render(sample(userTurn, callingTurn(sampleCall(sampleID))))
	m.idsName = strings.Contains(withoutSpace(prompt), kimiK2.before+sampleID)
}

// message is one message, with what a mend may change taken out.
type message struct {
	Role       string        `json:"role"`
	ToolCallID string        `json:"tool_call_id"`
	Calls      []earlierCall `json:"tool_calls"`

	raw json.RawMessage
	// changes replace the members of raw. A nil value removes one.
	changes map[string]any
}

// earlierCall has the order of keys that templates expect.
type earlierCall struct {
	ID       string `json:"id"`
	Type     string `json:"type"`
	Function struct {
		Name      string          `json:"name"`
		Arguments json.RawMessage `json:"arguments"`
	} `json:"function"`
}

func (m *message) set(key string, value any) {
	if m.changes == nil {
		m.changes = map[string]any{}
	}
	m.changes[key] = value
}

func (m *message) members() map[string]json.RawMessage {
	var members map[string]json.RawMessage
	_ = json.Unmarshal(m.raw, &members) // it was read as an object before
	return members
}

// text returns a member that is a string or a list of text parts.
func (m *message) text(key string) string {
	raw := m.members()[key]
	text, _ := unquote(raw)
	var parts []struct{ Text string }
	if json.Unmarshal(raw, &parts) == nil {
		for i, part := range parts {
			if i > 0 {
				text = append(text, '\n')
			}
			text = append(text, part.Text...)
		}
	}
	return string(text)
}

func (m *message) MarshalJSON() ([]byte, error) {
	if m.changes == nil {
		return m.raw, nil
	}
	members := map[string]any{}
	for key, value := range m.members() {
		members[key] = value
	}
	for key, value := range m.changes {
		if members[key] = value; value == nil {
			delete(members, key)
		}
	}
	return json.Marshal(members)
}

func readMessages(messages json.RawMessage) (conversation []*message, ok bool) {
	var raws []json.RawMessage
	if json.Unmarshal(messages, &raws) != nil {
		return nil, false
	}
	for _, raw := range raws {
		next := &message{raw: raw}
		if json.Unmarshal(raw, next) != nil {
			return nil, false
		}
		conversation = append(conversation, next)
	}
	return conversation, true
}

// LastContent returns the text of a conversation's last message.
func LastContent(messages json.RawMessage) string {
	var raws []json.RawMessage
	if json.Unmarshal(messages, &raws) != nil || len(raws) == 0 {
		return ""
	}
	return (&message{raw: raws[len(raws)-1]}).text("content")
}

func applyMends(messages json.RawMessage, mends []mend) (mended json.RawMessage, changed bool) {
	if !bytes.Contains(messages, []byte("assistant")) {
		return nil, false
	}
	conversation, ok := readMessages(messages)
	if !ok {
		return nil, false
	}
	for _, mend := range mends {
		conversation = mend(conversation)
	}
	if !slices.ContainsFunc(conversation, func(m *message) bool { return m.changes != nil }) {
		return nil, false
	}
	mended, err := json.Marshal(conversation)
	return mended, err == nil
}
