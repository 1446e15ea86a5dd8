// Package grammar constrains a reply to a JSON schema or to well-formed tool calls, by
// saying at each step which tokens may come next.
//
// A router encodes a Spec, which also checks it. A worker's Compiler turns that into a
// Matcher. A matcher's state depends on nothing but the tokens generated so far, so any
// worker can take a request over.
package grammar

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/baton-serving/baton/internal/grammar/automaton"
	"github.com/baton-serving/baton/internal/grammar/schema"
)

const (
	// AnyObject is the schema of OpenAI's json_object format.
	AnyObject = `{"type": "object"}`
	// NoArguments is the schema of a tool that declares no parameters.
	NoArguments = `{"properties": {}}`

	// MaxSpecBytes bounds an encoded Spec.
	MaxSpecBytes = 1 << 20

	specVersion = 1
)

// Spec describes a reply: any reasoning, and then either the answer or the calls.
type Spec struct {
	Reasoning *Reasoning      `json:"reasoning,omitempty"`
	Answer    json.RawMessage `json:"answer,omitempty"` // a JSON schema
	Calls     *Calls          `json:"calls,omitempty"`

	// Reply is the whole reply, without its end token. It takes the place of the fields above.
	Reply *Rule `json:"-"`
	// Budget, unless nil, is how many tokens the reply's [Thought] rules may take in all.
	Budget *int `json:"-"`
	// Begun is the start of the reply that the prompt already holds. The text of a [Token] stands for it.
	Begun string `json:"-"`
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

type encodedSpec struct {
	Version int `json:"version"`
	Spec
}

// Encode returns the spec as a worker takes it. An error is the client's: it names the
// keyword that cannot be enforced, or the limit that was passed.
func (s Spec) Encode() ([]byte, error) {
	data, err := json.Marshal(encodedSpec{specVersion, s})
	if err != nil {
		return nil, fmt.Errorf("a schema is not JSON: %w", err)
	}
	// The limit on work bounds the time as well. Any end token serves for a check.
	if _, err := build(data, []int32{0}, func(int) error { return nil }); err != nil {
		return nil, err
	}
	return data, nil
}

// language is a spec as expressions.
type language struct {
	root    *automaton.Expr
	ends    []int32
	markers []int32 // the tokens that count as themselves, and never as their text
	schemas int
	size    int
}

func build(data []byte, endTokens []int32, proceed func(work int) error) (*language, error) {
	if len(data) > MaxSpecBytes {
		return nil, fmt.Errorf("the schemas take %d bytes; the limit is %d", len(data), MaxSpecBytes)
	}
	var spec encodedSpec
	if err := json.Unmarshal(data, &spec); err != nil {
		return nil, fmt.Errorf("the grammar is malformed: %w", err)
	}
	if spec.Version != specVersion {
		return nil, fmt.Errorf("the grammar has version %d, and this worker knows version %d", spec.Version, specVersion)
	}
	b := &specBuilder{Compiler: schema.NewCompiler(automaton.NewBuilder(proceed))}
	end := b.Choice()
	for _, id := range endTokens {
		end.Add(b.marker(id))
	}
	// End tokens repeat for the sake of a request that ignores them.
	root := b.Seq(b.reasoning(spec.Reasoning), b.reply(&spec.Spec), b.Repeat(end, 1, automaton.Unbounded))
	if b.Err() == nil {
		b.Finish()
	}
	switch {
	case errors.Is(b.Err(), automaton.ErrTooLarge):
		return nil, fmt.Errorf("the schema cannot be used: %w", b.Err())
	case b.Err() != nil:
		return nil, b.Err()
	case !root.Productive() || slices.ContainsFunc(b.values, func(e *automaton.Expr) bool { return !e.Productive() }):
		return nil, errors.New("no value that can be generated satisfies the schema")
	}
	return &language{root, endTokens, b.markers, b.Count(), b.Size() + len(data)}, nil
}

type specBuilder struct {
	*schema.Compiler
	markers []int32
	values  []*automaton.Expr // of each schema
}

func (b *specBuilder) marker(id int32) *automaton.Expr {
	if !slices.Contains(b.markers, id) && b.Spend(len(b.markers)) {
		b.markers = append(b.markers, id)
	}
	return b.Token(id)
}

func (b *specBuilder) value(raw json.RawMessage, objectsOnly bool) *automaton.Expr {
	e := b.Compile(raw, objectsOnly)
	b.values = append(b.values, e)
	return e
}

func (b *specBuilder) reasoning(r *Reasoning) *automaton.Expr {
	if r == nil {
		return b.Empty()
	}
	start, _ := b.marker(r.Start), b.marker(r.End)
	rest := b.Seq(b.Until(r.End), b.Repeat(b.Literal("\n"), 0, 2))
	if r.Open {
		return rest
	}
	return b.Optional(start, rest)
}

func (b *specBuilder) reply(s *Spec) *automaton.Expr {
	reply := b.Choice()
	if len(s.Answer) > 0 {
		reply.Add(b.value(s.Answer, false))
	}
	if s.Calls == nil {
		return reply
	}
	call := b.Choice()
	for _, form := range s.Calls.Forms {
		call.Add(b.call(form))
	}
	if s.Calls.Repeat {
		call = b.Seq(call, b.Repeat(b.Seq(b.Literal(s.Calls.Separator), call), 0, automaton.Unbounded))
	}
	reply.Add(call)
	return reply
}

func (b *specBuilder) call(form []Part) *automaton.Expr {
	var parts []*automaton.Expr
	for _, part := range form {
		switch {
		case b.Err() != nil:
		case part.Token != nil:
			parts = append(parts, b.marker(*part.Token))
		case len(part.Arguments) > 0:
			parts = append(parts, b.value(part.Arguments, true))
		default:
			parts = append(parts, b.Literal(part.Text))
		}
	}
	return b.Seq(parts...)
}
