package reply

import (
	"bytes"
	"encoding/json"

	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/output"
)

// signature stands where Anthropic signs a thinking block. Clients drop a block that has none.
const signature = "unsigned"

// messages spells Anthropic's /v1/messages.
type messages struct {
	*Writer
	answer
	req    *api.Request
	header Header
}

func newMessagesStream(w *Writer, req *api.Request, header Header) Stream {
	m := &messages{Writer: w, req: req, header: header}
	m.events = m
	return m
}

func newMessagesWhole(req *api.Request, header Header) Whole {
	return &messages{answer: answer{keeps: true}, req: req, header: header}
}

func (m *messages) Items(d *output.Delta) int { return itemsOf(d) }

func (m *messages) Chunk(d *output.Delta, _ bool) { m.Add(d) }

func (m *messages) begin(prompt *output.Prompt) {
	m.startEvent("message_start")
	m.raw(`,"message":`)
	m.head()
	m.raw(`],"stop_reason":null,"stop_sequence":null`)
	m.usage(Usage{Prompt: len(prompt.Tokens), Cached: prompt.Cached()})
	m.raw("}")
	m.endEvent()
}

func (m *messages) open(b *block) {
	m.startEvent("content_block_start")
	m.number(`,"index":`, b.index)
	switch b.kind {
	case textBlock:
		m.raw(`,"content_block":{"type":"text","text":""}`)
	case reasoningBlock:
		m.raw(`,"content_block":{"type":"thinking","thinking":"","signature":""}`)
	case callBlock:
		m.raw(`,"content_block":`)
		m.toolUse(b, []byte("{}"))
	}
	m.endEvent()
}

func (m *messages) extend(b *block, text []byte) {
	switch b.kind {
	case textBlock:
		m.delta(b, `,"delta":{"type":"text_delta","text":`, text)
	case reasoningBlock:
		m.delta(b, `,"delta":{"type":"thinking_delta","thinking":`, text)
	case callBlock:
		m.delta(b, `,"delta":{"type":"input_json_delta","partial_json":`, text)
	}
}

func (m *messages) delta(b *block, opening string, text []byte) {
	m.startEvent("content_block_delta")
	m.number(`,"index":`, b.index)
	m.text(opening, text)
	m.raw("}")
	m.endEvent()
}

func (m *messages) close(b *block) {
	if b.kind == reasoningBlock {
		m.delta(b, `,"delta":{"type":"signature_delta","signature":`, []byte(signature))
	}
	m.startEvent("content_block_stop")
	m.number(`,"index":`, b.index)
	m.endEvent()
}

func (m *messages) End(end Ending) {
	m.startEvent("message_delta")
	m.raw(`,"delta":{`)
	m.stop(end.Usage)
	m.raw("}")
	m.usage(end.Usage)
	m.timings(end.Timings)
	m.endEvent()
	m.startEvent("message_stop")
	m.endEvent()
}

func (m *messages) Fail(err *api.Error) {
	m.startEvent("error")
	m.raw(",")
	AnthropicErrors.members(m.Writer, err, m.header.ID)
	m.endEvent()
}

func (m *messages) Write(w *Writer, end Ending) {
	m.Writer = w
	m.head()
	for i := range m.each(len(m.blocks)) {
		m.block(m.blocks[i])
	}
	m.raw("],")
	m.stop(end.Usage)
	m.usage(end.Usage)
	m.timings(end.Timings)
	m.raw("}")
}

// head writes a message up to its first block.
func (m *messages) head() {
	m.str(`{"id":`, "msg_"+m.header.ID)
	m.str(`,"type":"message","role":"assistant","model":`, m.header.Model)
	m.raw(`,"content":[`)
}

func (m *messages) block(b *block) {
	switch b.kind {
	case textBlock:
		m.text(`{"type":"text","text":`, b.text)
		m.raw("}")
	case reasoningBlock:
		m.text(`{"type":"thinking","thinking":`, b.text)
		m.raw(`,"signature":"` + signature + `"}`)
	case callBlock:
		m.toolUse(b, b.text)
	}
}

// toolUse needs an object for the input. Arguments that are cut or malformed become a string in one.
func (m *messages) toolUse(b *block, arguments []byte) {
	m.str(`{"type":"tool_use","id":`, b.callID)
	m.str(`,"name":`, b.name)
	if isObject(arguments) {
		m.raw(`,"input":`)
		m.json(arguments)
	} else {
		m.text(`,"input":{"invalid_json":`, arguments)
		m.raw("}")
	}
	m.raw("}")
}

func isObject(text []byte) bool {
	return bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) && json.Valid(text)
}

func (m *messages) stop(usage Usage) {
	reason, sequence := "end_turn", ""
	switch {
	case m.finish == output.ToolCalls:
		reason = "tool_use"
	case m.finish == output.Abort:
		reason = "pause_turn"
	case m.finish == output.Length && usage.Completion < m.req.DefaultMaxTokens:
		reason = "model_context_window_exceeded"
	case m.finish == output.Length:
		reason = "max_tokens"
	case m.stopString != "":
		reason, sequence = "stop_sequence", m.stopString
	}
	m.str(`"stop_reason":`, reason)
	m.optional(`,"stop_sequence":`, sequence)
}

// usage counts the cached tokens beside input_tokens, where OpenAI counts them within.
func (m *messages) usage(usage Usage) {
	m.number(`,"usage":{"input_tokens":`, usage.Prompt-usage.Cached)
	m.number(`,"cache_creation_input_tokens":0,"cache_read_input_tokens":`, usage.Cached)
	m.number(`,"output_tokens":`, usage.Completion)
	m.number(`,"output_tokens_details":{"thinking_tokens":`, usage.Reasoning)
	m.raw("}}")
}
