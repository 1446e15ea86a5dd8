package grammar

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/baton-serving/baton/internal/grammar/automaton"
	"github.com/baton-serving/baton/internal/grammar/schema"
)

// ErrBegun is the error for a [Spec.Begun] that no reply starts with.
var ErrBegun = errors.New("the text that the answer begins with does not fit")

// language is a spec as an automaton.
type language struct {
	machine *automaton.Machine
	// start is the state after the text that the reply has begun with.
	start   *automaton.State
	thought int // the budget
	markers []marker
	// hasSets says that masks are computed on sketches, and extended that versionSchemas cannot carry a schema.
	hasSets, extended bool
	schemas           int
	size              int
}

// marker is a token that counts as itself, and never as its text.
type marker struct {
	id   int32
	text string
}

func (l *language) isMarker(id int32) bool {
	return slices.ContainsFunc(l.markers, func(m marker) bool { return m.id == id })
}

func build(data []byte, endTokens []int32, proceed func(work int) error) (*language, error) {
	spec, err := unmarshal(data)
	if err != nil {
		return nil, err
	}
	b := &builder{
		Compiler: schema.NewCompiler(automaton.NewBuilder(proceed)), ends: endTokens,
		exprs: map[*Rule]*automaton.Expr{}, styles: map[string]*schema.Compiler{}, texts: map[int32]string{},
	}
	end := b.Choice()
	for _, id := range endTokens {
		end.Add(b.marker(id, ""))
	}
	// End tokens repeat for the sake of a request that ignores them.
	root := b.Seq(b.expr(spec.Reply), b.Repeat(end, 1, automaton.Unbounded))
	if b.Err() == nil {
		b.Finish()
	}
	if err := b.verdict(root); err != nil {
		return nil, err
	}
	l := &language{
		machine: automaton.NewMachine(), thought: automaton.Unbounded, markers: b.markers,
		hasSets: b.HasSets(), extended: b.Extended(), schemas: b.Count(), size: b.Size() + len(data),
	}
	if l.start, err = b.replay(l.machine, l.machine.Start(root), spec.Begun); err != nil {
		return nil, err
	}
	if spec.Budget != nil {
		l.thought = *spec.Budget
	}
	if l.thought <= 0 && l.start.Thinking() {
		l.start = l.machine.Conclude(l.start)
	}
	return l, nil
}

type builder struct {
	*schema.Compiler
	ends    []int32
	exprs   map[*Rule]*automaton.Expr
	styles  map[string]*schema.Compiler
	markers []marker
	texts   map[int32]string // of the markers
	// values are the languages of the schemas, and regexes those of the regular expressions.
	values, regexes []*automaton.Expr
}

// verdict returns why the finished language cannot be used, if it cannot.
func (b *builder) verdict(root *automaton.Expr) error {
	barren := func(e *automaton.Expr) bool { return !e.Productive() }
	switch {
	case errors.Is(b.Err(), automaton.ErrTooLarge):
		return fmt.Errorf("the constraint cannot be used: %w", b.Err())
	case b.Err() != nil:
		return b.Err()
	case slices.ContainsFunc(b.values, barren):
		return errors.New("no value that can be generated satisfies the schema")
	case slices.ContainsFunc(b.regexes, barren):
		return errors.New("no text that can be generated matches the regular expression")
	case barren(root):
		return errors.New("no reply fits the grammar")
	}
	return nil
}

// replay returns the state after a text, in which a marker's text stands for it where it fits.
func (b *builder) replay(m *automaton.Machine, s *automaton.State, text string) (*automaton.State, error) {
	var startsMarker [256]bool
	for _, marker := range b.markers {
		if marker.text != "" {
			startsMarker[marker.text[0]] = true
		}
	}
	for at := 0; at < len(text); {
		size, work := m.Size(), m.Work()
		next, length := m.Byte(s, text[at]), 1
		for i := 0; startsMarker[text[at]] && i < len(b.markers); i++ {
			if marker := b.markers[i]; len(marker.text) >= length && strings.HasPrefix(text[at:], marker.text) {
				if after := m.Token(s, marker.id); after != nil {
					next, length = after, len(marker.text)
				}
			}
		}
		if next == nil {
			return nil, fmt.Errorf("%w, from byte %d on", ErrBegun, at)
		}
		if !b.Spend(max((m.Size()-size)/128, m.Work()-work)) {
			return nil, fmt.Errorf("the text that the answer begins with cannot be followed: %w", b.Err())
		}
		s, at = next, at+length
	}
	return s, nil
}

func (b *builder) marker(id int32, text string) *automaton.Expr {
	if !slices.Contains(b.markers, marker{id, text}) && b.Spend(len(b.markers)) {
		b.markers = append(b.markers, marker{id, text})
	}
	b.texts[id] = cmp.Or(b.texts[id], text)
	return b.Token(id)
}

func (b *builder) expr(r *Rule) *automaton.Expr {
	if r == nil || !b.Spend(len(r.parts)/8) {
		return b.Empty()
	}
	if b.exprs[r] == nil {
		b.exprs[r] = b.newExpr(r)
	}
	return b.exprs[r]
}

func (b *builder) all(rules []*Rule) (exprs []*automaton.Expr) {
	for _, r := range rules {
		exprs = append(exprs, b.expr(r))
	}
	return exprs
}

func (b *builder) newExpr(r *Rule) *automaton.Expr {
	switch r.kind {
	case kindText:
		return b.Literal(r.text)
	case kindToken:
		return b.marker(r.token, r.text)
	case kindSeq:
		return b.Seq(b.all(r.parts)...)
	case kindChoice:
		return b.choice(r.parts)
	case kindRepeat:
		return b.Repeat(b.Seq(b.all(r.parts)...), 0, automaton.Unbounded)
	case kindRegex:
		b.regexes = append(b.regexes, b.Regex(r.text))
		return b.regexes[len(b.regexes)-1]
	case kindJSON, kindArguments:
		b.values = append(b.values, b.in(r.style).Compile(r.schema, r.kind == kindArguments))
		return b.values[len(b.values)-1]
	case kindFree, kindThought:
		texts, tokens := b.stops(r.parts)
		return b.Free(automaton.Free{
			Stops: texts, Openings: r.openings, Thought: r.kind == kindThought,
			Tokens: true, StopTokens: append(tokens, b.ends...), TokenTexts: b.texts,
		})
	}
	b.Fail(fmt.Errorf("the grammar has a rule of the unknown kind %.40q", r.kind))
	return b.Empty()
}

// choice shares the beginnings of the options that are texts, of which there may be thousands.
func (b *builder) choice(options []*Rule) *automaton.Expr {
	choice := b.Choice()
	var texts []string
	for _, option := range options {
		if option != nil && option.kind == kindText {
			texts = append(texts, option.text)
		} else {
			choice.Add(b.expr(option))
		}
	}
	if texts != nil {
		choice.Add(b.Literals(texts))
	}
	return choice
}

func (b *builder) stops(rules []*Rule) (texts []string, tokens []int32) {
	for _, r := range rules {
		if r == nil || r.kind != kindText && r.kind != kindToken {
			b.Fail(errors.New("the grammar ends free text with something other than a text or a token"))
			break
		}
		if r.kind == kindToken {
			b.expr(r)
			tokens = append(tokens, r.token)
		}
		if r.text != "" {
			texts = append(texts, r.text)
		}
	}
	return texts, tokens
}

// in returns the compiler for a style, which all of a request's tools share as a rule.
func (b *builder) in(style Style) *schema.Compiler {
	if style == (Style{}) {
		return b.Compiler
	}
	// Equal rules are one rule, so their addresses tell styles apart.
	key := fmt.Sprintf("%t %t %p %v", style.Python, style.Sorted, style.Quote, style.Members)
	if b.styles[key] != nil {
		return b.styles[key]
	}
	s := schema.Style{Python: style.Python, Sorted: style.Sorted}
	if style.Quote != nil {
		s.Quote = b.expr(style.Quote)
		s.QuoteStops, _ = b.stops([]*Rule{style.Quote})
	}
	if m := style.Members; m != nil {
		s.Members = &schema.Members{Open: b.expr(m.Open), Middle: b.expr(m.Middle), Close: b.expr(m.Close), Separator: b.expr(m.Separator)}
		if len(m.RawStops) > 0 {
			s.Members.RawMiddle = b.expr(cmp.Or(m.RawMiddle, m.Middle))
			s.Members.RawStops, _ = b.stops(m.RawStops)
		}
	}
	b.styles[key] = b.In(s)
	return b.styles[key]
}
