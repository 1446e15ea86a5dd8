package format

import (
	"slices"
	"strings"
)

// role is what a marker means outside a call.
type role uint8

const (
	opensReasoning role = 1 << iota
	closesReasoning
	opensCall
	opensHeader
	endsMessage
	// own markers belong to the model's format. They are no text once it has written a call.
	own
	// special markers are tokens that a reply leaves out.
	special
)

type mark struct {
	text  string
	roles role
	// formats are those that the marker triggers, the model's own first.
	formats []*Format
}

// markers is what the parsers of one model look for.
type markers struct {
	// all has the longest first.
	all []mark
	// first has the roles of the markers that start with each byte.
	first [256]role
	// tags has the tags of each format, the longest first.
	tags map[*Format][]string
	// tokens has the text of the markers that are special tokens.
	tokens map[int32]string
}

func newMarkers(calls *Format, reasoning *Reasoning, vocabulary Vocabulary) *markers {
	m := &markers{tags: map[*Format][]string{}, tokens: map[int32]string{}}
	addSpecial := func(text string) {
		for _, name := range marker.FindAllString(text, -1) {
			for _, name := range []string{name, dsmlToken} {
				if id, ok := vocabulary.ID(name); ok && vocabulary.IsSpecial(id) {
					m.tokens[id] = name
					m.add(name, special)
				}
			}
		}
	}
	for _, f := range append([]*Format{calls}, readable...) {
		if f == nil || m.tags[f] != nil || f == harmony && calls != harmony {
			continue
		}
		m.tags[f] = f.tags()
		slices.SortStableFunc(m.tags[f], func(a, b string) int { return len(b) - len(a) })
		for _, tag := range m.tags[f] {
			if addSpecial(tag); f == calls && strings.ContainsAny(tag[len(tag)-1:], ">]") {
				m.add(tag, own)
			}
		}
		for _, trigger := range f.triggers() {
			if f != harmony {
				added := m.add(trigger, opensCall)
				added.formats = append(added.formats, f)
			}
		}
	}
	if reasoning == channels {
		for role, texts := range map[role][]string{opensHeader: headerStarts, endsMessage: messageEnds} {
			for _, text := range texts {
				m.add(text, role|own)
				addSpecial(text)
			}
		}
	} else if reasoning != nil {
		m.add(reasoning.open, opensReasoning)
		m.add(reasoning.close, closesReasoning|own)
		addSpecial(reasoning.open + reasoning.close)
	}
	slices.SortStableFunc(m.all, func(a, b mark) int { return len(b.text) - len(a.text) })
	return m
}

func (m *markers) add(text string, roles role) *mark {
	at := slices.IndexFunc(m.all, func(known mark) bool { return known.text == text })
	if at < 0 {
		at, m.all = len(m.all), append(m.all, mark{text: text})
	}
	m.all[at].roles |= roles
	m.first[text[0]] |= roles
	return &m.all[at]
}

// find returns the marker that the text starts with, among those with one of the roles. Unless
// the text has ended, undecided says that it could still become one.
func (m *markers) find(text []byte, roles role, ended bool) (found *mark, undecided bool) {
	for i := range m.all {
		known := &m.all[i]
		shared := min(len(text), len(known.text))
		switch {
		case known.roles&roles == 0 || string(text[:shared]) != known.text[:shared]:
		case shared == len(known.text):
			return known, false
		case !ended:
			return nil, true
		}
	}
	return nil, false
}
