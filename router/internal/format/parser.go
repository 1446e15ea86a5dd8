package format

import (
	"bytes"
	"iter"
	"slices"
	"strings"
)

// Sink takes the parts of an answer in their order. It must not keep the bytes.
type Sink interface {
	Reasoning(text []byte)
	Text(text []byte)
	// Call starts a call, and Arguments adds to the latest one.
	Call(index int, id, name string)
	Arguments(json []byte)
}

type state int

// The first four come before the answer.
const (
	atStart state = iota // where reasoning may open
	betweenMessages
	inReasoning
	afterReasoning
	atAnswer // where a bare call may open
	inText
	inPlainText // where nothing is looked for any more
)

// Parser sorts one choice's text into reasoning, content and calls. It holds back what may yet
// turn out to be a marker, and the white space next to one. Its owner must close it.
type Parser struct {
	*Syntax
	scanner
	sink  Sink
	state state
	// answering says that Lead is done.
	answering bool
	// space is white space that goes out only if text follows it.
	space []byte
	// trim drops white space until there is something else.
	trim bool
	// sawCall says that the model has written a call, or tried to. InBlock says that no text has followed.
	sawCall, inBlock bool
	// tried is the furthest that a read has got before it failed and went back.
	tried int
	// resume and stop drive the coroutine that reads calls. They are nil outside it.
	resume func() (struct{}, bool)
	stop   func()

	calls int
	// muted says that the present call is left out, and broken that some call was not whole.
	muted, broken bool
	// begun holds back a call that the prompt has started.
	begun *begunCall
}

// Lead takes text as long as the answer has not begun, and returns the rest. Once it has begun,
// text goes to Write. What Lead returns is valid until then.
func (p *Parser) Lead(sink Sink, text []byte) (answer []byte) {
	if p.answering {
		return text
	}
	p.attach(sink)
	p.feed(text)
	if p.run(true); p.state < atAnswer {
		return nil
	}
	p.answering = true
	answer = p.unread()
	p.buffer = p.buffer[:p.pos-p.base]
	return slices.Clone(answer)
}

// Write takes more text.
func (p *Parser) Write(sink Sink, text []byte) {
	if p.state == inPlainText && len(p.unread()) == 0 {
		sink.Text(text)
		return
	}
	p.attach(sink)
	p.feed(text)
	p.run(false)
}

// End gives up what is held. It reports whether the answer has calls, and all of them are whole.
func (p *Parser) End(sink Sink) bool {
	p.attach(sink)
	p.ended = true
	if p.run(false); !p.inBlock {
		p.emit(p.space)
	}
	return p.calls > 0 && !p.broken
}

// Close frees a parser that may not have ended.
func (p *Parser) Close() {
	if p.stop != nil {
		p.sink = discard{}
		p.stop()
	}
}

// InReasoning reports whether the next text would be reasoning.
func (p *Parser) InReasoning() bool { return p.state == inReasoning && p.resume == nil }

// Marker returns the text of a special token that the parser needs to see.
func (p *Parser) Marker(token int32) (text string, ok bool) {
	text, ok = p.markers.tokens[token]
	switch {
	case !ok || p.state == inPlainText:
		return "", false
	case p.seesAllMarkers():
		return text, true
	}
	return text, p.state == atStart && strings.HasPrefix(p.Reasoning.open, text) || p.state == inReasoning && text == p.Reasoning.close
}

// seesAllMarkers is false where only the two around the reasoning matter.
func (p *Parser) seesAllMarkers() bool { return len(p.Tools) > 0 || p.Reasoning == channels }

func (p *Parser) run(untilAnswer bool) {
	for more := true; more && (!untilAnswer || p.state < atAnswer); {
		switch {
		case p.resume != nil:
			if _, waiting := p.resume(); waiting {
				return
			}
			p.resume, p.stop = nil, nil
		case len(p.unread()) == 0:
			return
		case p.state == inReasoning || p.state == inText:
			more = p.stepText()
		case p.state == inPlainText:
			p.emitUnread(len(p.unread()))
		default:
			more = p.stepStart()
		}
	}
}

func (p *Parser) enter(next state) {
	if p.KeepReasoning {
		p.emit(p.space)
	}
	if p.state == inReasoning || next == inReasoning {
		p.space = p.space[:0]
	}
	p.state, p.trim = next, !p.KeepReasoning
}

// stepStart decides what opens here. It reports false if it has to wait for more.
func (p *Parser) stepStart() bool {
	unread := p.unread()
	spaces := 0
	for spaces < min(len(unread), maxGap) && isSpace(int(unread[spaces])) {
		spaces++
	}
	if p.state == afterReasoning {
		if p.skipMarkup(spaces); spaces == 0 {
			p.state, p.trim = atAnswer, false
		}
		return true
	}
	rest := unread[spaces:]
	if len(rest) == 0 && !p.ended {
		return false
	}
	if p.state == atAnswer {
		p.startAnswer(rest)
		return true
	}
	found, undecided := p.markers.find(rest, opensReasoning|opensHeader|endsMessage, p.ended)
	// A first header may start with its recipient.
	const recipient = "to="
	addressed := p.Reasoning == channels && bytes.HasPrefix([]byte(recipient), rest[:min(len(rest), len(recipient))])
	switch {
	case undecided || addressed && len(rest) < len(recipient) && !p.ended:
		return false
	case addressed && len(rest) >= len(recipient) || found != nil && found.roles&opensHeader != 0:
		p.pos += spaces
		p.read((*reader).readHeader)
	case found == nil:
		p.state, p.trim = atAnswer, false
	case found.roles&endsMessage != 0:
		p.pos += spaces + len(found.text)
	default:
		p.skipMarkup(spaces + len(found.text))
		p.enter(inReasoning)
	}
	return true
}

// startAnswer looks for calls that have no marker.
func (p *Parser) startAnswer(text []byte) {
	p.state = inText
	switch {
	case !p.seesAllMarkers():
		p.state = inPlainText
	case len(p.Tools) == 0 || len(text) == 0:
	case isOneOf(int(text[0]), "{[`"), p.Calls.bare && strings.HasPrefix(p.Calls.open, string(text[:1])):
		p.read(func(r *reader) {
			if !r.readBare() && p.Structured && !r.atMarkerAfterSpace() {
				p.state = inPlainText
			}
		})
	case p.Structured && p.markers.first[text[0]]&opensCall == 0:
		p.state = inPlainText
	}
}

// stepText passes on text up to the next marker, and acts on that.
func (p *Parser) stepText() bool {
	unread, roles := p.unread(), p.wanted()
	plain := 0
	for plain < len(unread) && p.markers.first[unread[plain]]&roles == 0 {
		plain++
	}
	if plain > 0 {
		p.say(plain)
		return true
	}
	found, undecided := p.markers.find(unread, roles, p.ended)
	switch {
	case undecided:
		return false
	case found == nil && p.ended && len(p.Tools) > 0 && p.Calls.opensWith(unread):
		p.pos, p.inBlock = p.pos+len(unread), true
	case found == nil:
		p.say(1)
	default:
		p.act(found, found.roles&roles)
	}
	return true
}

// wanted is the roles of the markers that mean something in this state.
func (p *Parser) wanted() role {
	roles := opensHeader | endsMessage
	if p.state == inReasoning {
		roles |= closesReasoning
		if p.trim {
			roles |= opensReasoning // the prompt has opened it, and so does the model
		}
	}
	if len(p.Tools) > 0 && (p.state != inReasoning || !p.ThoughtIsFree) {
		roles |= opensCall
	}
	if p.sawCall {
		roles |= own
	}
	if !p.ShowSpecial && p.seesAllMarkers() {
		roles |= special
	}
	return roles
}

func (p *Parser) act(found *mark, roles role) {
	switch fresh := p.fresh(); {
	case roles&closesReasoning != 0:
		p.enter(afterReasoning)
		p.skipMarkup(len(found.text))
	case roles&endsMessage != 0:
		p.pos += len(found.text)
		p.enter(betweenMessages)
	case roles&opensHeader != 0 && fresh:
		p.read((*reader).readHeader)
	case roles&opensCall != 0 && fresh:
		p.read(func(r *reader) { r.readMarked(found, roles) })
	default:
		p.pass(found, roles)
	}
}

// fresh is false inside what a failed read has gone through. Nothing is tried again there, or
// the work would not be linear.
func (p *Parser) fresh() bool { return p.pos+maxGap >= p.tried }

// pass goes past a marker that has no effect here.
func (p *Parser) pass(found *mark, roles role) {
	if roles&(own|special|opensReasoning) != 0 {
		p.pos += len(found.text)
	} else {
		p.say(len(found.text))
	}
}

// read runs a reader as a coroutine, from the next step on.
func (p *Parser) read(calls func(r *reader)) {
	p.resume, p.stop = iter.Pull(func(yield func(struct{}) bool) {
		r := &reader{Parser: p}
		p.wait = func() bool {
			r.flush()
			return yield(struct{}{})
		}
		calls(r)
	})
}
