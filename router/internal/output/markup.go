package output

import (
	"bytes"
	"crypto/rand"
	"slices"
)

// The tags that models put around reasoning and, in the Hermes format, around a tool call.
const (
	ThinkOpen  = "<think>"
	ThinkClose = "</think>"
	CallOpen   = "<tool_call>"
	CallClose  = "</tool_call>"
)

const whitespace = " \t\r\n"

// Markup says what to look for in a choice's text.
type Markup struct {
	// Reasoning sets apart a think block that opens the answer. InReasoning says that the
	// prompt has opened one already.
	Reasoning, InReasoning bool
	// Tools names the functions on offer. With none, no calls are looked for.
	Tools []string
	// BareCalls also takes JSON objects that open the answer, with no tags, as Llama 3 writes them.
	BareCalls bool
	// SingleCall drops every call after the first.
	SingleCall bool
	// Structured says that the answer is calls or else JSON, whose strings may spell a tag.
	Structured bool
}

func (m Markup) active() bool { return m.Reasoning || len(m.Tools) > 0 }

// maxHeld bounds the white space, or the call whose name is not known yet, that each choice
// holds back. What is longer goes out as text.
const maxHeld = 256 << 10

type parserState int

const (
	atStart     parserState = iota // where a think block may open
	inReasoning                    // before its closing tag
	atAnswer                       // where a bare call may open
	inText
	inCall
	afterCall // before the closing tag or separator
)

// parser sorts a text into reasoning, content and calls. It goes byte by byte and holds
// back whatever may yet turn out to be a tag, or the white space next to one.
type parser struct {
	Markup
	state parserState
	held  []byte
	// spaces counts the white space that held starts with.
	spaces int
	// trim drops white space until there is something else.
	trim  bool
	call  callScanner
	calls int
}

func newParser(markup Markup) *parser {
	p := &parser{Markup: markup, state: atAnswer}
	if markup.Reasoning && markup.InReasoning {
		p.enter(inReasoning)
	} else if markup.Reasoning {
		p.state = atStart
	}
	return p
}

// enter follows a tag, which takes the white space on both sides with it.
func (p *parser) enter(state parserState) {
	p.state, p.held, p.spaces, p.trim = state, p.held[:0], 0, true
}

func (p *parser) write(delta *Delta, text []byte) {
	for _, next := range text {
		p.step(delta, next)
	}
}

func (p *parser) step(delta *Delta, next byte) {
	if p.state == inCall {
		p.stepCall(delta, next)
		return
	}
	if isSpace(next) && p.spaces == len(p.held) {
		p.holdSpace(delta, next)
		return
	}
	p.held = append(p.held, next)
	switch p.state {
	case atStart:
		if p.match(ThinkOpen, inReasoning) {
			p.replay(delta, atAnswer, 0)
		}
	case inReasoning:
		if p.match(ThinkClose, atAnswer) {
			p.release(delta, &delta.Reasoning)
		}
	case atAnswer:
		if p.BareCalls && len(p.Tools) > 0 && next == '{' {
			p.held = p.held[:p.spaces]
			p.state, p.call = inCall, callScanner{}
			p.stepCall(delta, next)
		} else {
			p.replay(delta, inText, 0)
		}
	case inText:
		p.stepText(delta)
	case afterCall:
		if string(p.held) == ";" || string(p.held) == "," {
			p.enter(atAnswer)
		} else if p.match(CallClose, atAnswer) {
			p.replay(delta, atAnswer, 0)
		}
	}
}

func (p *parser) holdSpace(delta *Delta, space byte) {
	if p.trim {
		return
	}
	if len(p.held) == maxHeld {
		if p.state == inReasoning {
			delta.Reasoning = append(delta.Reasoning, p.held...)
		} else {
			delta.Text = append(delta.Text, p.held...)
		}
		p.held = p.held[:0]
	}
	p.held = append(p.held, space)
	p.spaces = len(p.held)
}

func (p *parser) stepText(delta *Delta) {
	switch tag := p.held[p.spaces:]; {
	case len(p.Tools) == 0 || !hasPrefix(CallOpen, tag):
		if p.Structured {
			p.Tools = nil
		}
		p.release(delta, &delta.Text)
	case len(tag) == len(CallOpen):
		p.state, p.call = inCall, callScanner{tagged: true}
	}
}

// match enters next if the held bytes are the tag, and reports whether they cannot become it.
func (p *parser) match(tag string, next parserState) (failed bool) {
	if string(p.held[p.spaces:]) == tag {
		p.enter(next)
		return false
	}
	return !hasPrefix(tag, p.held[p.spaces:])
}

// release gives up the held white space and one byte, and looks at the rest again.
func (p *parser) release(delta *Delta, to *[]byte) {
	*to = append(*to, p.held[:p.spaces+1]...)
	p.trim = false
	p.replay(delta, p.state, p.spaces+1)
}

// replay takes the held bytes from an offset on through another state.
func (p *parser) replay(delta *Delta, state parserState, from int) {
	rest := slices.Clone(p.held[from:])
	p.state, p.held, p.spaces = state, p.held[:0], 0
	p.write(delta, rest)
}

func (p *parser) stepCall(delta *Delta, next byte) {
	name, arguments, status := p.call.step(next)
	if name != "" && !p.call.tagged && !slices.Contains(p.Tools, name) {
		status = notACall // JSON that happens to have a name
	}
	if status == notACall {
		p.abandonCall(delta)
		return
	}
	var id string
	if name != "" {
		id = "call_" + rand.Text()
		p.calls++
	}
	if (name != "" || len(arguments) > 0) && (p.calls == 1 || !p.SingleCall) {
		delta.addCall(p.calls-1, id, name, arguments)
	}
	if status == callEnded {
		p.enter(afterCall)
	}
}

// abandonCall returns what looked like a call to the content.
func (p *parser) abandonCall(delta *Delta) {
	delta.Text = append(append(delta.Text, p.held...), p.call.text...)
	p.enter(inText)
	p.trim = false
	if p.Structured {
		p.Tools = nil
	}
}

// end gives up what is held, and reports whether there were calls.
func (p *parser) end(delta *Delta) bool {
	switch {
	case p.state == inCall && !p.call.announced:
		p.abandonCall(delta)
	case p.state == inReasoning:
		delta.Reasoning = append(delta.Reasoning, p.held...)
	case p.state != inCall && p.state != afterCall:
		delta.Text = append(delta.Text, p.held...)
	}
	return p.calls > 0
}

func isSpace(b byte) bool { return bytes.IndexByte([]byte(whitespace), b) >= 0 }

func hasPrefix(tag string, start []byte) bool {
	return len(start) <= len(tag) && tag[:len(start)] == string(start)
}
