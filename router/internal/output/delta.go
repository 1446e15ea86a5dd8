// Package output turns the tokens of one choice into what the client sees: whole
// characters, cut at a stop string, with reasoning and tool calls set apart. The result
// does not depend on how the tokens were grouped, so streamed and whole replies agree.
package output

import batonv1 "github.com/baton-serving/baton/proto/baton/v1"

// Finish is why a choice ended. The value is OpenAI's name for it.
type Finish string

// The reasons.
const (
	Stop      Finish = "stop"
	Length    Finish = "length"
	ToolCalls Finish = "tool_calls"
	// Abort is SGLang's, for a choice that a pause has ended. It may have no token.
	Abort Finish = "abort"
)

// Delta is the next part of a choice, or several parts merged.
type Delta struct {
	Index int
	// Prompt comes with the first part only.
	Prompt *Prompt
	// Source computed the tokens, or the last of them. It is nil if no worker took the choice.
	Source *Source
	// Versions is kept by Merge.
	Versions Versions

	Text, Reasoning []byte
	Calls           []Call
	Tokens          []int32
	// Logprobs and Offsets have an entry for each token when logprobs were asked for. An
	// offset counts the characters before the token.
	Logprobs []*batonv1.Logprobs
	Offsets  []int

	Finish Finish
	// StopString is what ended the choice, if a stop string did.
	StopString string
}

// Prompt is what a reply may say about a choice's prompt.
type Prompt struct {
	Tokens []int32
	Cached int
	// Logprobs start at the second token. A choice that was aborted early has none.
	Logprobs []*batonv1.Logprobs
	// Offsets has an entry for each token when the prompt is echoed.
	Offsets []int
}

// Call is a tool call, or without a Name, more of the arguments of the call before.
type Call struct {
	Index     int
	Name      string
	Arguments []byte
}

// Merge appends a copy of next, which is a single part.
func (d *Delta) Merge(next *Delta) {
	d.Index, d.Finish, d.StopString = next.Index, next.Finish, next.StopString
	if next.Prompt != nil {
		d.Prompt = next.Prompt
	}
	if next.Source != nil {
		d.Source = next.Source
	}
	d.Versions = d.Versions.Add(next.Source, len(next.Tokens))
	d.Text = append(d.Text, next.Text...)
	d.Reasoning = append(d.Reasoning, next.Reasoning...)
	d.Tokens = append(d.Tokens, next.Tokens...)
	d.Logprobs = append(d.Logprobs, next.Logprobs...)
	d.Offsets = append(d.Offsets, next.Offsets...)
	for _, call := range next.Calls {
		d.addCall(call.Index, call.Name, call.Arguments)
	}
}

func (d *Delta) addCall(index int, name string, arguments []byte) {
	if len(d.Calls) == 0 || d.Calls[len(d.Calls)-1].Index != index {
		d.Calls = append(d.Calls, Call{Index: index, Name: name})
	}
	last := &d.Calls[len(d.Calls)-1]
	last.Arguments = append(last.Arguments, arguments...)
}

// Reset empties the delta and keeps its source and its buffers.
func (d *Delta) Reset() {
	*d = Delta{
		Index: d.Index, Source: d.Source, Text: d.Text[:0], Reasoning: d.Reasoning[:0],
		Tokens: d.Tokens[:0], Logprobs: d.Logprobs[:0], Offsets: d.Offsets[:0],
	}
}
