// Package grammar constrains a reply to a schema, a regular expression or well-formed tool
// calls, by saying at each step which tokens may come next.
//
// A router encodes a Spec, which also checks it. A worker's Compiler turns that into a
// Matcher. A matcher's state depends on nothing but the tokens generated so far, so any
// worker can take a request over.
package grammar

import (
	"encoding/json"
	"errors"
)

const (
	// AnyObject is the schema of OpenAI's json_object format.
	AnyObject = `{"type": "object"}`
	// NoArguments is the schema of a tool that declares no parameters.
	NoArguments = `{"properties": {}}`

	// MaxSpecBytes bounds an encoded Spec.
	MaxSpecBytes = 1 << 20

	// anyEnd serves as the end token where a spec is only checked.
	anyEnd = -1
)

// Spec describes a reply.
type Spec struct {
	// Reply is the whole reply, without its end token.
	Reply *Rule `json:"-"`
	// Budget, unless nil, is how many tokens the reply's [Thought] rules may take in all.
	Budget *int `json:"-"`
	// Begun is the start of the reply that the prompt already holds. The text of a [Token] stands for it.
	Begun string `json:"-"`

	// Without a Reply, these describe one as release 3e08e8c does: any reasoning, and then
	// either the answer or the calls.
	Reasoning *Reasoning      `json:"reasoning,omitempty"`
	Answer    json.RawMessage `json:"answer,omitempty"` // a JSON schema
	Calls     *Calls          `json:"calls,omitempty"`
}

// Reasoning is free text between two tokens.
type Reasoning struct {
	Start int32 `json:"start"`
	End   int32 `json:"end"`
	// Open says that the prompt ends inside it. Otherwise the model may skip it.
	Open bool `json:"open,omitempty"`
}

// Calls is one tool call, or with Repeat one or more.
type Calls struct {
	Forms     [][]Part `json:"forms"` // how each tool is called
	Repeat    bool     `json:"repeat,omitempty"`
	Separator string   `json:"separator,omitempty"`
}

// Part is a piece of a call. It has one of its fields.
type Part struct {
	Text      string          `json:"text,omitempty"`
	Token     *int32          `json:"token,omitempty"`
	Arguments json.RawMessage `json:"arguments,omitempty"` // a JSON schema, of which objects are generated
}

// Encode is [Checker.Encode] for a spec that will not come again.
func (s Spec) Encode() ([]byte, error) { return new(Checker).Encode(s) }

// check builds an encoded spec. The limit on work bounds the time as well.
func check(data []byte) (*language, error) {
	return build(data, []int32{anyEnd}, func(int) error { return nil })
}

// oldestVersion takes the spec's own language.
func (s Spec) oldestVersion(l *language) int {
	if s.Reply != nil || s.Budget != nil || s.Begun != "" || l.extended {
		return versionRules
	}
	return versionSchemas
}

// Accepts reports whether a reply may end after a text, in which the text of a [Token] stands for it.
func (s Spec) Accepts(text string) (bool, error) {
	s.Begun += text
	data, err := s.marshal(versionRules)
	if err != nil {
		return false, err
	}
	l, err := check(data)
	if errors.Is(err, ErrBegun) {
		return false, nil
	}
	return err == nil && l.machine.Token(l.start, anyEnd) != nil, err
}

// rule is the reply of a spec that has no Reply.
func (s Spec) rule() *Rule {
	var options []*Rule
	if len(s.Answer) > 0 {
		options = append(options, JSON(s.Answer))
	}
	if s.Calls != nil {
		options = append(options, s.Calls.rule())
	}
	return Seq(s.Reasoning.rule(), Choice(options...))
}

func (r *Reasoning) rule() *Rule {
	if r == nil {
		return nil
	}
	start, end := Token(r.Start, ""), Token(r.End, "")
	rest := Seq(Thought(end), end, OneOf("", "\n", "\n\n"))
	if r.Open {
		// The start cannot come, but naming it keeps it out of the answer.
		return Choice(rest, Seq(start, Choice()))
	}
	return Optional(start, rest)
}

func (c *Calls) rule() *Rule {
	var forms []*Rule
	for _, form := range c.Forms {
		var parts []*Rule
		for _, part := range form {
			parts = append(parts, part.rule())
		}
		forms = append(forms, Seq(parts...))
	}
	if c.Repeat {
		return List(Choice(forms...), Text(c.Separator))
	}
	return Choice(forms...)
}

func (p Part) rule() *Rule {
	switch {
	case p.Token != nil:
		return Token(*p.Token, "")
	case len(p.Arguments) > 0:
		return Arguments(p.Arguments, Style{})
	}
	return Text(p.Text)
}
