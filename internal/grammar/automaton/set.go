package automaton

import (
	"encoding/binary"
	"slices"
	"strings"
)

// A set is not context-free, so its frames carry the items so far and the text of the present
// one. That makes a new state for every byte. A reply can afford it, but a walk through a whole
// vocabulary cannot, and so walks start from a sketch of the state. A sketch forgets an item's
// text once it differs from all earlier ones. It then cannot tell what the next item may be, and
// so goes no further than that item's opening.

// manyItems is the count from which a language of items is as good as infinite.
const manyItems = 1 << 10

// roomyText is room in a string that no plain token fills.
const roomyText = 64

// progress is where a frame is in a set. The frame's count is that of the earlier items.
type progress struct {
	earlier *itemList
	// text is the present item so far, and inner the state of the items' language after it.
	text  string
	inner *State
	phase phase
}

type phase uint8

const (
	tracked phase = iota // earlier and text are known
	novel                // the item differs from all earlier ones, however it goes on
	blind                // an item is to begin, and the earlier ones are forgotten
)

type itemList struct {
	text string
	rest *itemList
}

// A symbol is a byte, or a token plus firstToken.
type symbol int32

const firstToken = 256

func (y symbol) after(text string) string {
	return text + string(binary.AppendUvarint(nil, uint64(y)))
}

// Set is from least to most items, no two of which have the same text, with a separator
// between them. least is at least 1, and an item is never empty.
func (b *Builder) Set(item, separator *Expr, least, most int) *Expr {
	if least > most {
		return b.Choice()
	}
	e := b.add(Expr{kind: kindSet, min: int32(least), max: int32(most), children: []*Expr{item, separator}})
	b.sets = append(b.sets, e)
	return e
}

// HasSets reports whether masks must be computed on sketches. See Machine.Sketch.
func (b *Builder) HasSets() bool { return len(b.sets) > 0 }

// boundSets limits each set to the items that there are, and reports whether that emptied one.
func (b *Builder) boundSets() (emptied bool) {
	m := NewMachine()
	for _, e := range b.sets {
		enough := min(int(e.max), max(manyItems, int(e.min)))
		if count := b.countTexts(m, e.children[0], enough); count < enough {
			e.max = int32(count)
		}
		emptied = emptied || e.max < e.min
	}
	return emptied
}

// countTexts counts a language's texts one length at a time, until it has found enough.
func (b *Builder) countTexts(m *Machine, e *Expr, enough int) (count int) {
	states := []*State{m.Start(e)}
	prefixes := map[*State]int{states[0]: 1}
	for len(states) > 0 {
		var reached []*State
		longer, open := map[*State]int{}, 0
		for _, s := range states {
			size := m.Size()
			if s.complete {
				count += prefixes[s]
			}
			for _, y := range s.symbols() {
				if next := m.step(s, y); next != nil {
					if longer[next] == 0 {
						reached = append(reached, next)
					}
					longer[next] += prefixes[s]
					open += prefixes[s]
				}
			}
			// Every prefix can be completed, each to a text of its own.
			if !b.Spend(4+(m.Size()-size)/256) || count+open >= enough {
				return enough
			}
		}
		states, prefixes = reached, longer
	}
	return count
}

// symbols lists what may be able to follow.
func (s *State) symbols() (symbols []symbol) {
	for b, edge := range s.edges {
		if edge != noEdge {
			symbols = append(symbols, symbol(b))
		}
	}
	for _, f := range s.reading {
		switch f.expr.kind {
		case kindToken:
			symbols = append(symbols, firstToken+symbol(f.expr.min))
		case kindSet:
			symbols = append(symbols, f.set.inner.symbols()...)
		}
	}
	slices.Sort(symbols)
	return slices.Compact(symbols)
}

func (m *Machine) step(s *State, y symbol) *State {
	if y < firstToken {
		return m.Byte(s, byte(y))
	}
	return m.Token(s, int32(y-firstToken))
}

// items returns the machine for the items of sets, since this one is in the middle of a step.
func (m *Machine) items() *Machine {
	if m.inner == nil {
		m.inner = NewMachine()
		m.inner.usage = m.usage
	}
	return m.inner
}

func (m *Machine) internProgress(p progress) *progress {
	if m.progress[p] == nil {
		m.progress[p] = &p
		m.size += 128 + len(p.text)
	}
	return m.progress[p]
}

// rivals returns the rest of each earlier item that begins with the present text.
func (m *Machine) rivals(p progress) (rests []string) {
	for i, item := 0, p.earlier; item != nil; i, item = i+1, item.rest {
		if i%128 == 127 {
			m.work++
		}
		if rest, begins := strings.CutPrefix(item.text, p.text); begins {
			rests = append(rests, rest)
		}
	}
	return rests
}

// escapes reports whether an item can be completed from a state by anything but the rivals.
func (m *Machine) escapes(s *State, rivals []string) bool {
	if len(rivals) == 0 || s.complete && !slices.Contains(rivals, "") {
		return true
	}
	for _, y := range s.symbols() {
		next := m.step(s, y)
		if next == nil {
			continue
		}
		var rests []string
		first := y.after("")
		for _, rival := range rivals {
			if rest, begins := strings.CutPrefix(rival, first); begins {
				rests = append(rests, rest)
			}
		}
		if m.escapes(next, rests) {
			return true
		}
	}
	return false
}

// stepSet adds to the kernel what a symbol makes of a set's frame.
func (m *Machine) stepSet(f frameKey, y symbol, sketch bool) {
	p, items := *f.set, m.items()
	if p.phase == blind && (p.text != "" || len(p.inner.symbols()) > 1) {
		return
	}
	if p.inner = items.step(p.inner, y); p.inner == nil {
		return
	}
	if p.phase != novel {
		p.text = y.after(p.text)
	}
	if p.phase == tracked && !items.escapes(p.inner, m.rivals(p)) {
		return
	}
	m.kernel = append(m.kernel, m.intern(m.atProgress(f, p, sketch)))
}

func (m *Machine) atProgress(f frameKey, p progress, sketch bool) frameKey {
	if sketch && p.phase == tracked && len(m.rivals(p)) == 0 {
		p = progress{inner: m.items().Sketch(p.inner), phase: novel}
	}
	f.set = m.internProgress(p)
	return f
}

func (m *Machine) expandSet(s *State, f frameKey) {
	e := f.expr
	if f.set == nil {
		f = m.atProgress(f, progress{inner: m.items().Start(e.children[0])}, s.sketch)
	}
	p := *f.set
	s.reading = append(s.reading, f)
	if p.phase == blind {
		return
	}
	rivals := m.rivals(p)
	if p.inner.free != nil {
		s.free = p.inner.free
	}
	if len(rivals) == 0 || p.inner.textRoom >= roomyText {
		s.textRoom = max(s.textRoom, p.inner.textRoom)
	}
	s.single = s.single && p.inner.single
	if !p.inner.complete || slices.Contains(rivals, "") {
		return
	}
	if f.count+1 >= e.min {
		m.resume(s, f.next)
	}
	if f.count+1 == e.max {
		return
	}
	if e.max != Unbounded || f.count < e.min {
		f.count++
	}
	next := progress{inner: m.items().Start(e.children[0]), phase: blind}
	if !s.sketch {
		next.earlier, next.phase = &itemList{p.text, p.earlier}, tracked
	}
	f.set = m.internProgress(next)
	m.expand(s, frameKey{expr: e.children[1], next: m.intern(f)})
}

// Sketch returns a state that takes some of what s takes, and at least any one symbol of
// it. However much is tried from there, it leads to few states.
func (m *Machine) Sketch(s *State) *State {
	if s.sketch {
		return s
	}
	if s.sketched == nil {
		m.kernel = m.kernel[:0]
		for _, f := range s.kernel {
			if f != nil && f.set != nil {
				f = m.intern(m.atProgress(f.frameKey, *f.set, true))
			}
			m.kernel = append(m.kernel, f)
		}
		s.sketched = m.state(true)
	}
	return s.sketched
}
