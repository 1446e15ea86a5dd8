package grammar

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
)

// The versions of an encoded Spec. A worker refuses one that it does not know.
const (
	// versionSchemas has a Spec's Reasoning, Answer and Calls, with the schemas that release 3e08e8c takes.
	versionSchemas = 1
	// versionRules has all of a Spec.
	versionRules = 2
)

// NeedsRules reports whether Encode has written a version that release 3e08e8c does not know.
func NeedsRules(encoded []byte) bool { return bytes.HasPrefix(encoded, []byte(`{"version":2,`)) }

// wireSpec is a Spec as JSON. A rule is referred to by its place in Rules, counted from 1,
// and refers only to those before it. 0 is the empty text.
type wireSpec struct {
	Version int `json:"version"`
	Spec
	Rules  []json.RawMessage `json:"rules,omitempty"`
	Reply  int               `json:"reply,omitempty"`
	Budget *int              `json:"budget,omitempty"`
	Begun  string            `json:"begun,omitempty"`
}

type wireRule struct {
	Kind     ruleKind        `json:"kind"`
	Text     string          `json:"text,omitempty"`
	Token    int32           `json:"token,omitempty"`
	Parts    []int           `json:"parts,omitempty"`
	Openings []string        `json:"openings,omitempty"`
	Schema   json.RawMessage `json:"schema,omitempty"`
	Style    wireStyle       `json:"style,omitzero"`
}

type wireStyle struct {
	Python  bool         `json:"python,omitempty"`
	Quote   int          `json:"quote,omitempty"`
	Sorted  bool         `json:"sorted,omitempty"`
	Members *wireMembers `json:"members,omitempty"`
}

type wireMembers struct {
	Open      int   `json:"open,omitempty"`
	Middle    int   `json:"middle,omitempty"`
	Close     int   `json:"close,omitempty"`
	Separator int   `json:"separator,omitempty"`
	RawStops  []int `json:"raw_stops,omitempty"`
	RawMiddle int   `json:"raw_middle,omitempty"`
}

// ruleTable numbers rules, and gives equal ones the same number.
type ruleTable struct {
	rules     []json.RawMessage
	byPointer map[*Rule]int
	byText    map[string]int
	err       error
}

func newRuleTable() *ruleTable {
	return &ruleTable{byPointer: map[*Rule]int{nil: 0}, byText: map[string]int{}}
}

func (t *ruleTable) add(r *Rule) int {
	if number, known := t.byPointer[r]; known || t.err != nil {
		return number
	}
	style := wireStyle{Python: r.style.Python, Quote: t.add(r.style.Quote), Sorted: r.style.Sorted}
	if m := r.style.Members; m != nil {
		style.Members = &wireMembers{
			Open: t.add(m.Open), Middle: t.add(m.Middle), Close: t.add(m.Close), Separator: t.add(m.Separator),
			RawStops: t.addAll(m.RawStops), RawMiddle: t.add(m.RawMiddle),
		}
	}
	text, err := json.Marshal(wireRule{r.kind, r.text, r.token, t.addAll(r.parts), r.openings, r.schema, style})
	if err != nil {
		t.err = err
	}
	if t.byText[string(text)] == 0 {
		t.rules = append(t.rules, text)
		t.byText[string(text)] = len(t.rules)
	}
	t.byPointer[r] = t.byText[string(text)]
	return t.byPointer[r]
}

func (t *ruleTable) addAll(rules []*Rule) (numbers []int) {
	for _, r := range rules {
		numbers = append(numbers, t.add(r))
	}
	return numbers
}

func (s Spec) marshal(version int) ([]byte, error) {
	table := newRuleTable()
	reply := table.add(s.Reply)
	data, err := json.Marshal(wireSpec{version, s, table.rules, reply, s.Budget, s.Begun})
	if err = cmp.Or(table.err, err); err != nil {
		return nil, fmt.Errorf("a schema is not JSON: %w", err)
	}
	return data, nil
}

// unmarshal returns a Spec that has a Reply, whatever the version.
func unmarshal(data []byte) (Spec, error) {
	if len(data) > MaxSpecBytes {
		return Spec{}, fmt.Errorf("the schemas take %d bytes; the limit is %d", len(data), MaxSpecBytes)
	}
	var wire wireSpec
	if err := json.Unmarshal(data, &wire); err != nil {
		return Spec{}, fmt.Errorf("the grammar is malformed: %w", err)
	}
	if wire.Version != versionSchemas && wire.Version != versionRules {
		return Spec{}, fmt.Errorf("the grammar has version %d, and this worker knows up to version %d", wire.Version, versionRules)
	}
	list := ruleList{rules: []*Rule{nil}}
	for _, text := range wire.Rules {
		list.read(text)
	}
	reply := list.get(wire.Reply)
	if list.err != nil {
		return Spec{}, fmt.Errorf("the grammar is malformed: %w", list.err)
	}
	if reply == nil {
		reply = wire.rule()
	}
	return Spec{Reply: reply, Budget: wire.Budget, Begun: wire.Begun}, nil
}

// ruleList has the rules that have been read, by their numbers.
type ruleList struct {
	rules []*Rule
	err   error
}

func (l *ruleList) read(text json.RawMessage) {
	var w wireRule
	if err := json.Unmarshal(text, &w); err != nil {
		l.err = err
	}
	style := Style{Python: w.Style.Python, Quote: l.get(w.Style.Quote), Sorted: w.Style.Sorted}
	if m := w.Style.Members; m != nil {
		style.Members = &Members{
			Open: l.get(m.Open), Middle: l.get(m.Middle), Close: l.get(m.Close), Separator: l.get(m.Separator),
			RawStops: l.getAll(m.RawStops), RawMiddle: l.get(m.RawMiddle),
		}
	}
	l.rules = append(l.rules, &Rule{w.Kind, w.Text, w.Token, l.getAll(w.Parts), w.Openings, w.Schema, style})
}

func (l *ruleList) get(number int) *Rule {
	if number < 0 || number >= len(l.rules) {
		l.err = cmp.Or(l.err, fmt.Errorf("rule %d is used before it is given", number))
		return nil
	}
	return l.rules[number]
}

func (l *ruleList) getAll(numbers []int) (rules []*Rule) {
	for _, number := range numbers {
		rules = append(rules, l.get(number))
	}
	return rules
}
