package api

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
)

// transcript gathers the items or blocks of another API into the messages of a chat.
type transcript struct{ turns []turn }

// turn is a message. Its parts are joined by line breaks, as those of a chat's message are.
type turn struct {
	role            string
	text, reasoning []string
	calls           []chatCall
	// callID is the call that a tool's message answers.
	callID string
}

type chatMessage struct {
	Role      string     `json:"role"`
	CallID    string     `json:"tool_call_id,omitempty"`
	Content   string     `json:"content"`
	Reasoning string     `json:"reasoning_content,omitempty"`
	Calls     []chatCall `json:"tool_calls,omitempty"`
}

type chatCall struct {
	ID       string `json:"id"`
	Type     string `json:"type"`
	Function struct {
		Name      string `json:"name"`
		Arguments string `json:"arguments"`
	} `json:"function"`
}

// last is nil before the first turn.
func (t *transcript) last() *turn {
	if len(t.turns) == 0 {
		return nil
	}
	return &t.turns[len(t.turns)-1]
}

// open returns the last turn if it has this role, and otherwise starts one.
func (t *transcript) open(role string) *turn {
	if last := t.last(); last == nil || last.role != role {
		t.turns = append(t.turns, turn{role: role})
	}
	return t.last()
}

// say adds text to the role's open turn.
func (t *transcript) say(role string, text ...string) {
	open := t.open(role)
	open.text = append(open.text, text...)
}

func (t *transcript) think(reasoning ...string) {
	open := t.open("assistant")
	open.reasoning = append(open.reasoning, reasoning...)
}

func (t *transcript) call(id, name, arguments string) {
	call := chatCall{ID: id, Type: "function"}
	call.Function.Name, call.Function.Arguments = name, arguments
	open := t.open("assistant")
	open.calls = append(open.calls, call)
}

func (t *transcript) answer(callID string, text []string) {
	t.turns = append(t.turns, turn{role: "tool", callID: callID, text: text})
}

func (t *transcript) messages() value {
	messages := make([]chatMessage, len(t.turns))
	for i, turn := range t.turns {
		messages[i] = chatMessage{
			Role: turn.role, CallID: turn.callID, Calls: turn.calls,
			Content: strings.Join(turn.text, "\n"), Reasoning: strings.Join(turn.reasoning, "\n"),
		}
	}
	return encode(messages)
}

// Folded is a conversation for the templates that take only a first system message, and then
// the user and the assistant by turns. Agents keep to neither rule.
type Folded struct {
	// Messages has each message that is out of turn joined to the one before it, or else as the user's.
	Messages func() json.RawMessage
	// LateSystem is the text of the last system message that is not the first message, if there
	// is one. Some templates drop such a message without an error.
	LateSystem string
}

// folded is nil if the transcript keeps to the rules already.
func (t *transcript) folded() *Folded {
	var lateSystem []string
	outOfTurn := false
	for i := 1; i < len(t.turns); i++ {
		if t.turns[i].role == "system" {
			lateSystem, outOfTurn = t.turns[i].text, true
		}
		outOfTurn = outOfTurn || t.turns[i].role == "user" && t.turns[i-1].isUsers()
	}
	if !outOfTurn {
		return nil
	}
	return &Folded{Messages: t.fold, LateSystem: strings.TrimSpace(strings.Join(lateSystem, "\n"))}
}

// isUsers reports whether templates count the turn as the user's.
func (t *turn) isUsers() bool { return t.role == "user" || t.role == "tool" }

func (t *transcript) fold() json.RawMessage {
	var folded transcript
	for i, next := range t.turns {
		if next.role == "system" && i > 0 {
			next.role = "user"
		}
		if last := folded.last(); next.role == "user" && last != nil && last.isUsers() {
			last.text = append(last.text, next.text...)
		} else {
			next.text = slices.Clip(next.text)
			folded.turns = append(folded.turns, next)
		}
	}
	return json.RawMessage(folded.messages())
}

// encode spells strings, and structs of them and of well-formed values, which cannot fail.
func encode(v any) value {
	var spelt bytes.Buffer
	encoder := json.NewEncoder(&spelt)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(v)
	return bytes.TrimSpace(spelt.Bytes())
}
