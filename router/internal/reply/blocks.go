package reply

import "github.com/baton-serving/baton/router/internal/output"

type blockKind int

const (
	textBlock blockKind = iota
	reasoningBlock
	callBlock
)

// block is a run of an answer's text or reasoning, or one of its calls.
type block struct {
	kind  blockKind
	index int
	// callID and name are a call's.
	callID, name string
	// text holds a call's arguments. It stays empty unless the answer keeps its blocks.
	text []byte
	// cut says that the answer was cut off in this block.
	cut bool
}

// blockEvents is told of an answer as it grows. One block is open at a time.
type blockEvents interface {
	begin(*output.Prompt)
	open(*block)
	extend(b *block, text []byte)
	close(*block)
}

// answer puts the deltas of a request's one choice into blocks, in the model's order.
type answer struct {
	// events is nil unless the reply is streamed.
	events blockEvents
	keeps  bool
	blocks []*block
	// current is the open block, or nil. count includes it.
	current *block
	count   int

	finish     output.Finish
	stopString string
}

func (a *answer) Add(d *output.Delta) {
	if d.Prompt != nil && a.events != nil {
		a.events.begin(d.Prompt)
	}
	var from output.Thought
	for _, next := range d.Thoughts {
		a.addBetween(d, from, next)
		from = next
	}
	a.addBetween(d, from, output.Thought{Reasoning: len(d.Reasoning), Text: len(d.Text), Calls: len(d.Calls)})
	if d.Finish == "" {
		return
	}
	if a.count == 0 { // Clients take the first block for granted.
		a.open(&block{kind: textBlock})
	}
	a.finish, a.stopString = d.Finish, d.StopString
	a.current.cut = a.wasCut()
	a.close()
}

// addBetween adds a part of a delta in which no reasoning follows text or a call.
func (a *answer) addBetween(d *output.Delta, from, to output.Thought) {
	a.write(reasoningBlock, d.Reasoning[from.Reasoning:to.Reasoning])
	written := from.Text
	for _, call := range d.Calls[from.Calls:to.Calls] {
		if call.Name != "" {
			a.write(textBlock, d.Text[written:call.TextBefore])
			written = call.TextBefore
			a.open(&block{kind: callBlock, callID: call.ID, name: call.Name})
		}
		a.write(callBlock, call.Arguments)
	}
	a.write(textBlock, d.Text[written:to.Text])
}

func (a *answer) wasCut() bool { return a.finish == output.Length || a.finish == output.Abort }

func (a *answer) write(kind blockKind, text []byte) {
	if len(text) == 0 {
		return
	}
	if a.current == nil || a.current.kind != kind {
		a.open(&block{kind: kind})
	}
	if a.keeps {
		a.current.text = append(a.current.text, text...)
	}
	if a.events != nil {
		a.events.extend(a.current, text)
	}
}

func (a *answer) open(b *block) {
	a.close()
	b.index = a.count
	a.current, a.count = b, a.count+1
	if a.keeps {
		a.blocks = append(a.blocks, b)
	}
	if a.events != nil {
		a.events.open(b)
	}
}

func (a *answer) close() {
	if a.current != nil && a.events != nil {
		a.events.close(a.current)
	}
	a.current = nil
}

// mayClose reports whether the delta can end the open block.
func (a *answer) mayClose(d *output.Delta) bool {
	switch {
	case a.current == nil:
		return false
	case d.Finish != "" || len(d.Calls) > 0 && d.Calls[len(d.Calls)-1].Name != "":
		return true
	}
	return len(d.Text) > 0 && a.current.kind != textBlock || len(d.Reasoning) > 0 && a.current.kind != reasoningBlock
}

// startEvent writes a named event up to its type, which is the same. endEvent writes the rest.
func (w *Writer) startEvent(name string) {
	w.raw("event: ")
	w.raw(name)
	w.raw("\ndata: {\"type\":\"")
	w.raw(name)
	w.raw(`"`)
}

func (w *Writer) endEvent() {
	w.raw("}\n\n")
	w.more()
}
