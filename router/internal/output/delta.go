// Package output turns the tokens of one choice into what the client sees: whole
// characters, cut at a stop string, with reasoning and tool calls set apart. The result
// does not depend on how the tokens were grouped, so streamed and whole replies agree.
package output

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
	// Prompt comes with the first part only. Text does not hold its echo.
	Prompt *Prompt
	// Source computed the tokens, or the last of them. It is nil if no worker took the choice.
	Source *Source
	// Versions is kept by Merge.
	Versions Versions

	Text, Reasoning []byte
	Calls           []Call
	// Thoughts says where reasoning follows text or a call. Merge leaves it out.
	Thoughts []Thought
	Tokens   []int32
	// Logprobs and Offsets have an entry for each token when logprobs were asked for. An
	// offset counts the characters before the token.
	Logprobs Logprobs
	Offsets  []int32

	Finish Finish
	// StopString is what ended the choice, if a stop string did.
	StopString string
}

// Call is a tool call, or without a Name, more of the arguments of the call before.
type Call struct {
	Index     int
	ID, Name  string
	Arguments []byte
	// TextBefore is how many bytes of the delta's text came before the call.
	TextBefore int
}

// Thought is a place in a delta at which reasoning starts. It counts what came before: the bytes
// of reasoning and of text, and the calls.
type Thought struct{ Reasoning, Text, Calls int }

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
	for _, call := range next.Calls {
		d.addCall(call)
	}
	d.extend(next)
}

func (d *Delta) extend(next *Delta) {
	d.Text = append(d.Text, next.Text...)
	d.Reasoning = append(d.Reasoning, next.Reasoning...)
	d.Tokens = append(d.Tokens, next.Tokens...)
	d.Logprobs.extend(next.Logprobs)
	d.Offsets = append(d.Offsets, next.Offsets...)
}

// Size counts the bytes that the delta holds, without its prompt.
func (d *Delta) Size() int {
	const call, thought = 72, 24
	size := len(d.Text) + len(d.Reasoning) + thought*len(d.Thoughts) + 4*len(d.Tokens) + d.Logprobs.Size() + 4*len(d.Offsets)
	for _, part := range d.Calls {
		size += len(part.Arguments)
		if part.Name != "" {
			size += call + len(part.ID) + len(part.Name)
		}
	}
	return size
}

func (d *Delta) addReasoning(text []byte) {
	var last Thought
	if len(d.Thoughts) > 0 {
		last = d.Thoughts[len(d.Thoughts)-1]
	}
	if len(d.Text) > last.Text || len(d.Calls) > last.Calls {
		d.Thoughts = append(d.Thoughts, Thought{len(d.Reasoning), len(d.Text), len(d.Calls)})
	}
	d.Reasoning = append(d.Reasoning, text...)
}

// addCall appends a copy of a call, or of more of the last one.
func (d *Delta) addCall(call Call) {
	if len(d.Calls) == 0 || d.Calls[len(d.Calls)-1].Index != call.Index {
		d.Calls = append(d.Calls, Call{Index: call.Index, ID: call.ID, Name: call.Name, TextBefore: len(d.Text) + call.TextBefore})
	}
	last := &d.Calls[len(d.Calls)-1]
	last.Arguments = append(last.Arguments, call.Arguments...)
}

// Reset empties the delta and keeps its source and its buffers.
func (d *Delta) Reset() {
	*d = Delta{
		Index: d.Index, Source: d.Source, Text: d.Text[:0], Reasoning: d.Reasoning[:0],
		Tokens: d.Tokens[:0], Logprobs: Logprobs{rows: d.Logprobs.rows[:0]}, Offsets: d.Offsets[:0],
	}
}
