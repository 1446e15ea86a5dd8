package format

import (
	"encoding/json"
	"strings"

	"github.com/baton-serving/baton/internal/grammar"
)

// Grammar returns the language of the whole reply. Answer is that of a structured answer, and
// is ignored unless the request is Structured.
func (s *Syntax) Grammar(answer *grammar.Rule) *grammar.Rule {
	sp := &speller{s}
	var calls *grammar.Rule
	if s.Enforced && len(s.Tools) > 0 {
		calls = sp.calls(s.Calls)
	}
	switch {
	case s.Required:
		answer = calls
	case s.Structured && calls != nil:
		answer = grammar.Choice(sp.final(answer), calls)
	case s.Structured:
		answer = sp.final(answer)
	case calls != nil:
		answer = sp.textOrCalls(calls)
	default:
		answer = grammar.FreeUnless(sp.reasoningOpenings())
	}
	return sp.afterReasoning(answer, calls)
}

// Loosen lets the tools that are not strict take any object, unless the answer must be a call.
// It reports whether that changes the grammar.
func (s *Syntax) Loosen() (changed bool) {
	if s == nil || s.Required || !s.Structured {
		return false
	}
	for i := range s.Tools {
		if tool := &s.Tools[i]; !tool.Strict && string(tool.Parameters) != grammar.AnyObject {
			tool.Parameters, changed = json.RawMessage(grammar.AnyObject), true
		}
	}
	return changed
}

// speller turns a layout into rules, in the model's own tokens.
type speller struct{ *Syntax }

// afterReasoning lets the model reason first. A call may end the reasoning.
func (s *speller) afterReasoning(answer, calls *grammar.Rule) *grammar.Rule {
	r := s.Reasoning
	if r == nil {
		return answer
	}
	gap := grammar.OneOf("", "\n", "\n\n")
	stops, rest := []*grammar.Rule{s.stop(marker.FindString(r.close))}, grammar.Seq(s.text(r.close), gap, answer)
	switch {
	case r == channels:
		gap = nil
		stops, rest = s.stops(append(headerStarts, messageEnds...)), grammar.Seq(s.text(r.close), answer)
	case calls != nil:
		stops = append(stops, s.stops(s.callTriggers())...)
		if marked := s.markedCalls(calls); marked != nil {
			rest = grammar.Choice(rest, marked)
		}
	}
	thought := grammar.Seq(grammar.Thought(stops...), rest)
	if s.opened {
		return thought
	}
	return grammar.Choice(answer, grammar.Seq(gap, s.text(r.open), thought))
}

// reasoningOpenings are what a free answer may not start with, or it could reason unchecked.
func (s *speller) reasoningOpenings() []string {
	if s.Reasoning == nil {
		return nil
	}
	return []string{s.Reasoning.open}
}

// final is an answer that is not a call.
func (s *speller) final(text *grammar.Rule) *grammar.Rule {
	if s.Reasoning == nil {
		return text
	}
	return grammar.Seq(s.text(s.Reasoning.answer), text)
}

// textOrCalls is free until a call begins.
func (s *speller) textOrCalls(calls *grammar.Rule) *grammar.Rule {
	if s.Calls == harmony {
		text := grammar.Free(s.stops(append(headerStarts, messageEnds...))...)
		preamble := grammar.Optional(s.text("<|channel|>commentary"+headerEnd), text, s.text(channels.close))
		return grammar.Choice(s.final(text), grammar.Seq(preamble, calls))
	}
	bare, bareCalls := s.Calls, calls
	if !bare.bare {
		bare, bareCalls = untagged, s.calls(untagged)
	}
	openings := s.reasoningOpenings()
	for _, tool := range s.Tools {
		openings = append(openings, bare.open+bare.call.opening(tool.Name))
	}
	text := grammar.FreeUnless(openings, s.stops(s.callTriggers())...)
	if marked := s.markedCalls(calls); marked != nil {
		text = grammar.Seq(text, grammar.Optional(marked))
	}
	return grammar.Choice(text, bareCalls)
}

// marked is the way to call that has a marker. It is nil if the model has none.
func (s *speller) marked() *Format {
	if s.Calls.bare {
		return s.Calls.marked
	}
	return s.Calls
}

func (s *speller) callTriggers() []string {
	if f := s.marked(); f != nil {
		return f.triggers()
	}
	return nil
}

// markedCalls takes the calls in the model's own format, so as not to spell them twice.
func (s *speller) markedCalls(own *grammar.Rule) *grammar.Rule {
	switch f := s.marked(); f {
	case nil:
		return nil
	case s.Calls:
		return own
	default:
		return s.calls(f)
	}
}

func (s *speller) calls(f *Format) *grammar.Rule {
	forms := make([]*grammar.Rule, len(s.Tools))
	for i := range s.Tools {
		forms[i] = f.call.rule(s, &s.Tools[i])
	}
	calls := grammar.Seq(s.text(f.before), grammar.Choice(forms...), s.text(f.after))
	if !s.SingleCall && f != harmony {
		calls = grammar.List(calls, s.text(f.separator))
	}
	return grammar.Seq(s.text(f.open), calls, s.text(f.close))
}

func (s *speller) arguments(tool *Tool, style grammar.Style) *grammar.Rule {
	schema := tool.Parameters
	switch {
	case !tool.Strict && !s.Required && !s.Structured:
		schema = json.RawMessage(grammar.AnyObject)
	case len(schema) == 0:
		schema = json.RawMessage(grammar.NoArguments)
	}
	return grammar.Arguments(schema, style)
}

// text spells a layout's text, with each marker that is in the vocabulary as its token.
func (s *speller) text(text string) *grammar.Rule {
	for _, name := range append(marker.FindAllString(text, -1), dsmlToken) {
		before, after, found := strings.Cut(text, name)
		if id, ok := s.vocabulary.ID(name); found && ok {
			return grammar.Seq(s.text(before), grammar.Token(id, name), s.text(after))
		}
	}
	if text == "" {
		return nil
	}
	return grammar.Text(text)
}

// stop is a marker as one Text or Token.
func (s *speller) stop(text string) *grammar.Rule {
	for _, name := range []string{text, marker.FindString(text), dsmlToken} {
		if id, ok := s.vocabulary.ID(name); ok && name != "" && strings.Contains(text, name) {
			return grammar.Token(id, name)
		}
	}
	return grammar.Text(text)
}

func (s *speller) stops(texts []string) []*grammar.Rule {
	rules := make([]*grammar.Rule, len(texts))
	for i, text := range texts {
		rules[i] = s.stop(text)
	}
	return rules
}
