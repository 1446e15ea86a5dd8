package format

import "bytes"

// say passes on so many bytes of text, but for the white space at their end.
func (p *Parser) say(n int) {
	text := p.unread()[:n]
	if p.trim {
		text = bytes.TrimLeft(text, whitespace)
		p.pos += n - len(text)
	}
	words := len(text)
	for words > 0 && isSpace(int(text[words-1])) {
		words--
	}
	if words > 0 {
		p.emit(p.space)
		p.space, p.trim, p.inBlock = p.space[:0], false, false
		p.emitUnread(words)
	}
	p.hold(len(text) - words)
}

// hold takes so many bytes of white space.
func (p *Parser) hold(n int) {
	for ; n > 0; n-- {
		if len(p.space) == maxHeld {
			p.emit(p.space)
			p.space = p.space[:0]
		}
		if space := p.take(1); p.pos > len(p.Begun) {
			p.space = append(p.space, space[0])
		}
	}
}

// leaveGap keeps words apart where a tag between them is dropped.
func (p *Parser) leaveGap() {
	if len(p.space) == 0 && !p.trim && !p.inBlock {
		p.space = append(p.space, ' ')
	}
	p.trim = true
}

// skipMarkup takes bytes that only set the reasoning apart.
func (p *Parser) skipMarkup(n int) {
	if p.KeepReasoning {
		p.emitUnread(n)
	} else {
		p.pos += n
	}
}

// emitUnread passes on so many bytes, but none that the prompt holds.
func (p *Parser) emitUnread(n int) {
	old := min(n, max(0, len(p.Begun)-p.pos))
	p.emit(p.take(n)[old:])
}

func (p *Parser) emit(text []byte) {
	switch {
	case len(text) == 0:
	case p.state == inReasoning && !p.KeepReasoning:
		p.sink.Reasoning(text)
	case p.Required && p.ended && p.state != inReasoning: // the start of a call, cut before its name
	default:
		p.sink.Text(text)
	}
}

// opensWith reports whether a text is the start of the format's first tag, and cannot be prose.
// Only DeepSeek's takes several tokens, of which one is no word.
func (f *Format) opensWith(text []byte) bool {
	return bytes.HasPrefix(text, []byte("<"+dsmlToken)) && bytes.HasPrefix([]byte(f.open), text)
}

// begunCall is a call that starts in the prompt. It is returned whole, as a client needs it.
type begunCall struct {
	tool      *Tool
	arguments []byte
}

// attach names the sink for what follows.
func (p *Parser) attach(sink Sink) {
	p.sink = sink
	if call := p.begun; call != nil && !p.priming() {
		p.begun = nil
		p.beginCall(call.tool)
		p.addArguments(call.arguments)
	}
}

// priming reports whether the parser is still reading what the prompt holds.
func (p *Parser) priming() bool {
	_, discards := p.sink.(discard)
	return discards
}

func (p *Parser) beginCall(tool *Tool) {
	p.sawCall, p.inBlock, p.trim = true, true, true
	if p.priming() {
		p.begun = &begunCall{tool: tool}
	} else if p.muted = p.SingleCall && p.calls > 0; !p.muted {
		p.sink.Call(p.calls, p.Calls.id(tool.Name, p.earlierCalls+p.calls), tool.Name)
		p.calls++
	}
}

func (p *Parser) addArguments(json []byte) {
	if p.begun != nil {
		p.begun.arguments = append(p.begun.arguments, json...)
	} else if !p.muted && len(json) > 0 {
		p.sink.Arguments(json)
	}
}

func (p *Parser) endCall(whole bool) {
	p.broken = p.broken || !whole && !p.muted && p.begun == nil
	p.begun = nil
}

// discard is the sink for the text that the prompt holds.
type discard struct{}

func (discard) Reasoning([]byte)         {}
func (discard) Text([]byte)              {}
func (discard) Call(int, string, string) {}
func (discard) Arguments([]byte)         {}
