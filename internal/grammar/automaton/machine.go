package automaton

import "slices"

// A frame is what remains to be read: the rest of an expression, and then next. Frames
// are interned, so equal stacks are equal pointers. The nil frame is the end of the text.
type frame struct {
	frameKey
	id uint64
}

type frameKey struct {
	expr  *Expr // nil in a fork, which goes on with either next or other
	count int32 // repetitions or steps done, or bytes of a literal read, or a place in free text
	set   *progress
	next  *frame
	other *frame
}

// State is a set of frames: all the ways in which the text so far can go on.
type State struct {
	kernel   []*frame   // those that the last byte or token led to
	reading  []frameKey // those that wait for a byte or a token
	complete bool
	textRoom int
	single   bool // it came from one frame

	free                  *freeText // of one of the frames that are in free text
	takesTokens, thinking bool

	sketch   bool // see Machine.Sketch
	sketched *State

	edges   [256]uint16 // one more than an index into targets, or 0 if not yet known
	targets []*State    // the first is nil, for the bytes that cannot follow

	// Mask is the caller's, to keep a result with the state. Reset clears it.
	Mask []uint32
}

// noEdge is the edge of a byte that cannot follow.
const noEdge = 1

// Machine makes and remembers the states of a language. It is not safe for concurrent use.
type Machine struct {
	frames   map[frameKey]*frame
	states   map[string]*State
	progress map[progress]*progress
	inner    *Machine // see items
	lastID   uint64
	*usage

	kernel []*frame // scratch
	key    []byte
	seen   map[frameKey]struct{}
}

// usage is what a machine and its inner ones have taken.
type usage struct{ size, work int }

// NewMachine returns a machine that has no states yet.
func NewMachine() *Machine {
	m := &Machine{usage: &usage{}, seen: map[frameKey]struct{}{}}
	m.Reset()
	return m
}

// Size estimates the bytes that the machine holds.
func (m *Machine) Size() int { return m.size }

// Work counts the frames that the machine has ever handled. Known edges add nothing.
func (m *Machine) Work() int { return m.work }

// Reset frees the machine's memory. The states that callers hold stay valid.
func (m *Machine) Reset() {
	for _, s := range m.states {
		s.forgetEdges()
		s.Mask, s.sketched = nil, nil
	}
	if m.inner != nil {
		m.inner.Reset()
	}
	m.frames, m.states, m.progress = map[frameKey]*frame{}, map[string]*State{}, map[progress]*progress{}
	m.size = 0
}

// Start returns the state before any text of e.
func (m *Machine) Start(e *Expr) *State {
	m.kernel = append(m.kernel[:0], m.intern(frameKey{expr: e}))
	return m.state(false)
}

// Byte returns the state after b, or nil if b cannot follow.
func (m *Machine) Byte(s *State, b byte) *State {
	if edge := s.edges[b]; edge != 0 {
		return s.targets[edge-1]
	}
	return m.addEdge(s, b)
}

// Text returns the state after text, or nil if it cannot follow.
func (m *Machine) Text(s *State, text []byte) *State {
	for i := 0; i < len(text) && s != nil; i++ {
		s = m.Byte(s, text[i])
	}
	return s
}

// Known returns the state after text, or nil if it cannot follow, if all its edges are made.
func (s *State) Known(text []byte) (after *State, known bool) {
	for i := 0; i < len(text) && s != nil; i++ {
		edge := s.edges[text[i]]
		if edge == 0 {
			return nil, false
		}
		s = s.targets[edge-1]
	}
	return s, true
}

func (m *Machine) addEdge(s *State, b byte) *State {
	m.kernel = m.kernel[:0]
	m.work += 1 + len(s.reading)/16
	for _, f := range s.reading {
		switch e := f.expr; {
		case e.kind == kindRange && e.min <= int32(b) && int32(b) <= e.max:
			m.kernel = append(m.kernel, f.next)
		case e.kind == kindFree:
			if f.count = e.free.after(f.count, b); f.count != stopped {
				m.kernel = append(m.kernel, m.intern(f))
			}
		case e.kind == kindSet:
			m.stepSet(f, symbol(b), s.sketch)
		case e.kind != kindLiteral || e.text[f.count] != b:
		case int(f.count)+1 == len(e.text):
			m.kernel = append(m.kernel, f.next)
		default:
			f.count++
			m.kernel = append(m.kernel, m.intern(f))
		}
	}
	target := m.state(s.sketch)
	i := slices.Index(s.targets, target)
	if i < 0 {
		i, s.targets = len(s.targets), append(s.targets, target)
	}
	s.edges[b] = uint16(i + 1)
	return target
}

// Token returns the state after a token taken as a whole, or nil if it cannot follow.
func (m *Machine) Token(s *State, id int32) *State {
	m.kernel = m.kernel[:0]
	for _, f := range s.reading {
		switch e := f.expr; {
		case e.kind == kindToken && e.min == id:
			m.kernel = append(m.kernel, f.next)
		case e.kind == kindFree:
			if f.count = e.free.afterToken(f.count, id); f.count != stopped {
				m.kernel = append(m.kernel, m.intern(f))
			}
		case e.kind == kindSet:
			m.stepSet(f, firstToken+symbol(id), s.sketch)
		}
	}
	return m.state(s.sketch)
}

// forgetEdges leaves known only the bytes that cannot follow, which are most of them.
func (s *State) forgetEdges() {
	s.targets = []*State{nil}
	for b := range s.edges {
		s.edges[b] = noEdge
	}
	for _, f := range s.reading {
		switch e := f.expr; e.kind {
		case kindRange:
			clear(s.edges[e.min : e.max+1])
		case kindLiteral:
			s.edges[e.text[f.count]] = 0
		case kindFree:
			clear(s.edges[:])
		case kindSet:
			for b, edge := range f.set.inner.edges {
				if edge != noEdge {
					s.edges[b] = 0
				}
			}
		}
	}
}

// Complete reports whether the text so far is in the language.
func (s *State) Complete() bool { return s.complete }

// TextRoom returns how many more characters of a string can follow, and whether no
// other reading of the text would take more.
func (s *State) TextRoom() (room int, exact bool) { return s.textRoom, s.single && s.textRoom > 0 }
