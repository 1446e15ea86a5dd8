package reply

import (
	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/output"
)

// responsesStream spells the events of /v1/responses. The text of each block is repeated when
// it ends, and again when the response does.
type responsesStream struct {
	*response
	sequence int
}

func newResponsesStream(w *Writer, req *api.Request, header Header) Stream {
	s := &responsesStream{response: newResponse(w, req, header)}
	s.events = s
	return s
}

func (s *responsesStream) Items(d *output.Delta) int {
	// The events that end a block of reasoning have its text up to this often.
	const mostRepeats = 8
	var repeated int
	switch {
	case d.Prompt != nil:
		repeated = 2 * len(s.req.Response.Settings)
	case s.mayClose(d):
		repeated = mostRepeats * len(s.current.text)
	}
	return itemsOf(d) + repeated/output.CandidateBytes
}

func (s *responsesStream) Chunk(d *output.Delta, _ bool) { s.Add(d) }

func (s *responsesStream) start(name string) {
	s.startEvent(name)
	s.number(`,"sequence_number":`, s.sequence)
	s.sequence++
}

// startOf starts an event about what a block holds.
func (s *responsesStream) startOf(name string, b *block) {
	s.start(name)
	s.itemID(`,"item_id":`, b)
	s.number(`,"output_index":`, b.index)
}

func (s *responsesStream) state(name, status string, end *Ending, failure *api.Error) {
	s.start(name)
	s.raw(`,"response":`)
	s.object(status, end, failure)
	s.endEvent()
}

func (s *responsesStream) begin(*output.Prompt) {
	s.state("response.created", inProgress, nil, nil)
	s.state("response.in_progress", inProgress, nil, nil)
}

func (s *responsesStream) open(b *block) {
	s.start("response.output_item.added")
	s.number(`,"output_index":`, b.index)
	s.raw(`,"item":`)
	s.itemHead(b, inProgress)
	switch b.kind {
	case textBlock:
		s.raw(`,"content":[]}`)
	case reasoningBlock:
		s.raw(`,"content":[],"summary":[]}`)
	case callBlock:
		s.raw(`,"arguments":""}`)
	}
	s.endEvent()
	if b.kind != callBlock {
		s.partEvent("response.content_part.added", b)
	}
	if s.summarizes(b) {
		s.summaryEvent("response.reasoning_summary_part.added", b)
	}
}

func (s *responsesStream) extend(b *block, text []byte) {
	switch b.kind {
	case textBlock:
		s.textEvent("response.output_text.delta", b, `,"content_index":0,"logprobs":[],"delta":`, text)
	case reasoningBlock:
		s.textEvent("response.reasoning_text.delta", b, `,"content_index":0,"delta":`, text)
	case callBlock:
		s.textEvent("response.function_call_arguments.delta", b, `,"delta":`, text)
	}
	if s.summarizes(b) {
		s.textEvent("response.reasoning_summary_text.delta", b, `,"summary_index":0,"delta":`, text)
	}
}

func (s *responsesStream) close(b *block) {
	switch b.kind {
	case textBlock:
		s.textEvent("response.output_text.done", b, `,"content_index":0,"logprobs":[],"text":`, b.text)
	case reasoningBlock:
		s.textEvent("response.reasoning_text.done", b, `,"content_index":0,"text":`, b.text)
	case callBlock:
		s.startOf("response.function_call_arguments.done", b)
		s.functionName(b)
		s.text(`,"arguments":`, b.text)
		s.endEvent()
	}
	if b.kind != callBlock {
		s.partEvent("response.content_part.done", b)
	}
	if s.summarizes(b) {
		s.textEvent("response.reasoning_summary_text.done", b, `,"summary_index":0,"text":`, b.text)
		s.summaryEvent("response.reasoning_summary_part.done", b)
	}
	s.start("response.output_item.done")
	s.number(`,"output_index":`, b.index)
	s.raw(`,"item":`)
	s.item(b)
	s.endEvent()
}

func (s *responsesStream) summarizes(b *block) bool {
	return b.kind == reasoningBlock && s.req.Response.Summary
}

func (s *responsesStream) textEvent(name string, b *block, literal string, text []byte) {
	s.startOf(name, b)
	s.text(literal, text)
	s.endEvent()
}

func (s *responsesStream) partEvent(name string, b *block) {
	s.startOf(name, b)
	s.part(`,"content_index":0,"part":`, b, b.text)
	s.endEvent()
}

func (s *responsesStream) summaryEvent(name string, b *block) {
	s.startOf(name, b)
	s.summaryPart(`,"summary_index":0,"part":`, b.text)
	s.endEvent()
}

func (s *responsesStream) End(end Ending) { s.state("response."+s.status(), s.status(), &end, nil) }

// Fail says so in each way that some client waits for. OpenAI's types have the error's fields in
// the event itself, its SDKs raise an error only for a member of that name, and Codex reads the response.
func (s *responsesStream) Fail(err *api.Error) {
	s.start("error")
	s.str(`,"code":`, err.Code)
	s.str(`,"message":`, err.Message)
	s.optional(`,"param":`, err.Param)
	s.raw(",")
	OpenAIErrors.members(s.Writer, err, s.header.ID)
	s.endEvent()
	if s.current != nil {
		s.current.cut = true
	}
	s.state("response.failed", failed, nil, err)
}
