package format

import (
	"cmp"
	"encoding/json"

	"github.com/baton-serving/baton/internal/grammar"
)

// Plain is the model with Hermes's calls if its template has their tag, and otherwise with
// Llama 3's. A grammar can force those on any model.
func (m *Model) Plain() *Model { return m.plain }

// PlainGrammar describes a Plain model's reasoning and calls to a worker that knows no rules. Such
// a grammar cannot go on from a begun answer, so the syntax is changed to start where the grammar does.
func (s *Syntax) PlainGrammar() (*grammar.Reasoning, *grammar.Calls) {
	if s.Begun != "" && s.Reasoning != nil {
		p := s.NewParser()
		s.opened = p.state == inReasoning
		p.Close()
		if !s.opened {
			s.Reasoning = nil
		}
	}
	s.Begun = ""
	return s.plainReasoning(), s.plainCalls()
}

func (s *Syntax) plainReasoning() *grammar.Reasoning {
	if s.Reasoning == nil {
		return nil
	}
	start, end := s.part(s.Reasoning.open), s.part(s.Reasoning.close)
	if start.Token == nil || end.Token == nil {
		s.Reasoning, s.opened = nil, false // the grammar leaves no room for it
		return nil
	}
	return &grammar.Reasoning{Start: *start.Token, End: *end.Token, Open: s.opened}
}

func (s *Syntax) plainCalls() *grammar.Calls {
	if len(s.Tools) == 0 {
		return nil
	}
	calls := &grammar.Calls{Repeat: !s.SingleCall, Separator: s.Calls.separator}
	for _, tool := range s.Tools {
		arguments := grammar.Part{Arguments: json.RawMessage(cmp.Or(string(tool.Parameters), grammar.NoArguments))}
		form := []grammar.Part{{Text: withParameters.head(tool.Name)}, arguments, {Text: "}"}}
		if s.Calls == hermes {
			form = []grammar.Part{s.part("<tool_call>"), {Text: "\n" + withArguments.head(tool.Name)}, arguments, {Text: "}\n"}, s.part("</tool_call>")}
		}
		calls.Forms = append(calls.Forms, form)
	}
	return calls
}

// part is a marker's own token, if the vocabulary has one.
func (s *Syntax) part(marker string) grammar.Part {
	if id, ok := s.vocabulary.ID(marker); ok {
		return grammar.Part{Token: &id}
	}
	return grammar.Part{Text: marker}
}
