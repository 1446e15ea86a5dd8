package format

import (
	"slices"
	"strings"
)

// Request is what a client has asked of an answer's form.
type Request struct {
	// Tools are those on offer. With none, no calls are looked for.
	Tools []Tool
	// Required says that the answer is nothing but calls.
	Required bool
	// SingleCall drops every call after the first.
	SingleCall bool
	// Structured says that the answer is calls or else a constrained text, which may spell a marker.
	Structured bool
	// Enforced says that a grammar holds the calls to the model's own format.
	Enforced bool
	// ThoughtIsFree says that this grammar does not look into the reasoning, so a call there is only a thought.
	ThoughtIsFree bool
	// KeepReasoning leaves the reasoning in the content, and ShowSpecial the special tokens.
	KeepReasoning, ShowSpecial bool
	// Begun is the start of the answer, with which the prompt ends.
	Begun string
}

// Syntax is the form of one request's answers. Its choices share it.
type Syntax struct {
	Request
	// Calls is not nil if there are tools.
	Calls *Format
	// Reasoning is nil if the answer cannot have any.
	Reasoning *Reasoning
	// opened says that the prompt has opened the reasoning before Begun.
	opened       bool
	earlierCalls int
	toolsByName  map[string]*Tool
	toolNames    sortedNames
	markers      *markers
	vocabulary   Vocabulary
}

// Expect returns the form of the answers to a prompt. If the model's format is unknown, calls
// are in the one that Baton would force on it.
func (m *Model) Expect(prompt string, request Request) *Syntax {
	if m.Calls == nil && len(request.Tools) > 0 {
		m = m.Plain()
	}
	s := &Syntax{Request: request, Calls: m.Calls, Reasoning: m.reasoning, markers: m.markers, vocabulary: m.vocabulary}
	s.placeAnswer(prompt)
	if len(s.Tools) == 0 {
		return s
	}
	if s.Calls.newID != nil && s.Calls.before != "" {
		s.earlierCalls = strings.Count(prompt, s.Calls.before)
	}
	s.keepTools()
	return s
}

// keepTools copies the tools, and lets parsers look them up. Of two with one name, the first counts.
func (s *Syntax) keepTools() {
	s.Tools, s.toolsByName = slices.Clone(s.Tools), map[string]*Tool{}
	for i := range slices.Backward(s.Tools) {
		s.Tools[i].keepTypes()
		s.toolsByName[s.Tools[i].Name] = &s.Tools[i]
	}
	s.toolNames = sortedKeys(s.toolsByName)
}

// placeAnswer finds out from the prompt's end whether the answer starts before, inside or after its reasoning.
func (s *Syntax) placeAnswer(prompt string) {
	if !strings.HasSuffix(prompt, s.Begun) { // the template has trimmed it
		s.Begun = strings.TrimRight(s.Begun, whitespace)
	}
	if !strings.HasSuffix(prompt, s.Begun) {
		s.Begun = strings.TrimLeft(s.Begun, whitespace)
	}
	r := s.Reasoning
	head, whole := strings.CutSuffix(prompt, s.Begun)
	if !whole && r != nil { // the template has set the reasoning apart, and rewritten it
		_, answer, _ := strings.Cut(s.Begun, r.close)
		s.Begun = strings.TrimLeft(answer, whitespace)
		head, whole = strings.CutSuffix(prompt, s.Begun)
	}
	if !whole {
		s.Begun = ""
	}
	head = strings.TrimRight(head, whitespace)
	switch {
	case r == nil:
	case r == channels:
		if strings.HasSuffix(head, r.answer) {
			s.Begun = r.answer + s.Begun
		}
	case strings.HasPrefix(strings.TrimLeft(s.Begun, whitespace), r.open):
	case strings.HasSuffix(head, r.close):
		s.Reasoning = nil
	default:
		s.opened = strings.HasSuffix(head, r.open) || r.implied && s.Begun == ""
	}
}

// SkipBegun lets the answer start afresh after words that the prompt holds. It reports false if
// there are none, or if they end inside the reasoning or a call.
func (s *Syntax) SkipBegun() bool {
	p := s.NewParser()
	defer p.Close()
	if s.Begun == "" || p.state != inText || p.resume != nil {
		return false
	}
	s.Begun, s.Reasoning, s.opened = "", nil, false
	return true
}

// NewParser starts a choice. It returns nil if there is nothing to look for.
func (s *Syntax) NewParser() *Parser {
	if s == nil || s.Reasoning == nil && len(s.Tools) == 0 {
		return nil
	}
	p := &Parser{Syntax: s, scanner: scanner{mark: unmarked}, sink: discard{}, state: atAnswer}
	if s.opened {
		p.enter(inReasoning)
	} else if s.Reasoning != nil {
		p.state = atStart
	}
	if s.Begun != "" {
		p.Write(discard{}, []byte(s.Begun))
	}
	return p
}

// Size estimates the bytes that the syntax holds.
func (s *Syntax) Size() int {
	if s == nil {
		return 0
	}
	size := len(s.Begun)
	for _, tool := range s.Tools {
		size += len(tool.Name) + len(tool.Parameters)
	}
	return size
}
