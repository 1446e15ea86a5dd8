package automaton

import (
	"fmt"
	"slices"
	"strings"
)

const (
	// maxStopBytes bounds the work of finding one edge in free text.
	maxStopBytes = 256
	// maxPrefixes lets a frame's count hold a place in each of two sets of them.
	maxPrefixes = 1 << 15
)

// Free describes any text but for some exceptions.
type Free struct {
	// Stops are what it never holds, and Openings what it never begins with after white space.
	Stops, Openings []string
	// Tokens lets it hold tokens that are taken as a whole, other than StopTokens.
	Tokens     bool
	StopTokens []int32
	// TokenTexts has what some of them count as in a stop or an opening. It may be filled in later.
	TokenTexts map[int32]string
	// Thought says that Machine.Conclude ends it.
	Thought bool
}

// freeText follows free text by two places, which a frame's count holds: the longest end of
// the text that begins a stop, and the beginning of an opening that the whole text is.
type freeText struct {
	Free
	stops, openings prefixes
	lastBytes       []byte
}

// prefixes numbers the beginnings of some texts, from 0 for the empty one.
type prefixes struct {
	list []string
	// places has each of them, and each whole text as stopped.
	places map[string]int32
}

const (
	stopped = -1
	// opened is the place among the openings of a text that has left them all behind.
	opened = maxPrefixes - 1
)

// Free is the language of f, which holds the empty text.
func (b *Builder) Free(f Free) *Expr {
	t := &freeText{Free: f, stops: b.prefixesOf(f.Stops), openings: b.prefixesOf(f.Openings)}
	if b.Err() != nil {
		return b.Choice()
	}
	for _, text := range slices.Concat(f.Stops, f.Openings) {
		t.lastBytes = append(t.lastBytes, text[len(text)-1])
	}
	slices.Sort(t.lastBytes)
	t.lastBytes = slices.Compact(t.lastBytes)
	return b.add(Expr{kind: kindFree, free: t})
}

func (b *Builder) prefixesOf(texts []string) prefixes {
	p := prefixes{[]string{""}, map[string]int32{"": 0}}
	for _, text := range texts {
		if text == "" || len(text) > maxStopBytes {
			b.Fail(fmt.Errorf("a text that ends free text must have from 1 to %d bytes", maxStopBytes))
		} else if len(p.list)+len(text) >= opened {
			b.Fail(ErrTooLarge)
		}
		if !b.Spend(len(text)) {
			break
		}
		for end := range len(text) {
			if _, known := p.places[text[:end]]; !known {
				p.places[text[:end]] = int32(len(p.list))
				p.list = append(p.list, text[:end])
			}
		}
		p.places[text] = stopped
	}
	return p
}

// after returns the count that a byte leads to, or stopped.
func (t *freeText) after(count int32, b byte) int32 {
	stop, opening := t.afterInStops(count%maxPrefixes, b), t.afterInOpenings(count/maxPrefixes, b)
	if stop == stopped || opening == stopped {
		return stopped
	}
	return opening*maxPrefixes + stop
}

func (t *freeText) afterInStops(place int32, b byte) (longest int32) {
	text := t.stops.list[place] + string([]byte{b})
	for start := len(text) - 1; start >= 0 && longest != stopped; start-- {
		if found, known := t.stops.places[text[start:]]; known {
			longest = found
		}
	}
	return longest
}

func (t *freeText) afterInOpenings(place int32, b byte) int32 {
	if place == opened || place == 0 && (len(t.Openings) == 0 || strings.IndexByte(" \t\r\n", b) >= 0) {
		return place
	}
	if found, known := t.openings.places[t.openings.list[place]+string([]byte{b})]; known {
		return found
	}
	return opened
}

// afterToken is after for a token that is taken as a whole.
func (t *freeText) afterToken(count, token int32) int32 {
	if !t.Tokens || slices.Contains(t.StopTokens, token) {
		return stopped
	}
	text := t.TokenTexts[token]
	for i := 0; i < len(text) && count != stopped; i++ {
		count = t.after(count, text[i])
	}
	return count
}

// InFree reports whether the state is in free text. Any bytes can then follow if none of them
// is among except.
func (s *State) InFree() (except []byte, in bool) {
	if s.free == nil {
		return nil, false
	}
	return s.free.lastBytes, true
}

// TakesTokens reports whether a token that the language does not name can follow as a whole.
func (s *State) TakesTokens() bool { return s.takesTokens }

// Thinking reports whether the state is in free text that is a thought.
func (s *State) Thinking() bool { return s.thinking }

// Conclude returns the state in which only what follows a thought can come.
func (m *Machine) Conclude(s *State) *State {
	m.kernel = m.kernel[:0]
	for _, f := range s.reading {
		if f.expr.kind != kindFree || !f.expr.free.Thought {
			m.kernel = append(m.kernel, m.intern(f))
		}
	}
	return m.state(s.sketch)
}

func (m *Machine) expandFree(s *State, f frameKey) {
	t := f.expr.free
	s.reading = append(s.reading, f)
	s.free, s.takesTokens, s.thinking = t, s.takesTokens || t.Tokens, s.thinking || t.Thought
	m.resume(s, f.next)
}
