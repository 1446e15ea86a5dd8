package automaton

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// A frame is what remains to be read: the rest of an expression, and then next. Frames
// are interned, so equal stacks are equal pointers. The nil frame is the end of the text.
type frame struct {
	frameKey
	id uint64
}

type frameKey struct {
	expr  *Expr // nil in a fork, which goes on with either next or other
	count int32 // repetitions or steps done, or bytes of a literal read
	next  *frame
	other *frame
}

// State is a set of frames: all the ways in which the text so far can go on.
type State struct {
	reading  []frameKey // those that wait for a byte or a token
	complete bool
	textRoom int
	single   bool // it came from one frame

	edges   [256]uint16 // one more than an index into targets, or 0 if not yet known
	targets []*State    // the first is nil, for the bytes that cannot follow

	// Mask is the caller's, to keep a result with the state. Reset clears it.
	Mask []uint32
}

// Machine makes and remembers the states of a language. It is not safe for concurrent use.
type Machine struct {
	frames map[frameKey]*frame
	states map[string]*State
	lastID uint64
	size   int
	work   int

	kernel []*frame // scratch
	key    []byte
	seen   map[frameKey]struct{}
}

// NewMachine returns a machine that has no states yet.
func NewMachine() *Machine {
	return &Machine{frames: map[frameKey]*frame{}, states: map[string]*State{}, seen: map[frameKey]struct{}{}}
}

// Size estimates the bytes that the machine holds.
func (m *Machine) Size() int { return m.size }

// Work counts the frames that the machine has ever handled. Known edges add nothing.
func (m *Machine) Work() int { return m.work }

// Reset frees the machine's memory. The states that callers hold stay valid.
func (m *Machine) Reset() {
	for _, s := range m.states {
		s.forgetEdges()
		s.Mask = nil
	}
	m.frames, m.states, m.size = map[frameKey]*frame{}, map[string]*State{}, 0
}

// Start returns the state before any text of e.
func (m *Machine) Start(e *Expr) *State {
	m.kernel = append(m.kernel[:0], m.intern(frameKey{expr: e}))
	return m.state()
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
		case e.kind != kindLiteral || e.text[f.count] != b:
		case int(f.count)+1 == len(e.text):
			m.kernel = append(m.kernel, f.next)
		default:
			f.count++
			m.kernel = append(m.kernel, m.intern(f))
		}
	}
	target := m.state()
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
		if e := f.expr; (e.kind == kindToken || e.kind == kindUntil) && e.min == id {
			m.kernel = append(m.kernel, f.next)
		} else if e.kind == kindUntil {
			m.kernel = append(m.kernel, m.intern(f))
		}
	}
	return m.state()
}

// forgetEdges leaves known only the bytes that cannot follow, which are most of them.
func (s *State) forgetEdges() {
	s.targets = []*State{nil}
	for b := range s.edges {
		s.edges[b] = 1
	}
	for _, f := range s.reading {
		switch e := f.expr; e.kind {
		case kindRange:
			clear(s.edges[e.min : e.max+1])
		case kindLiteral:
			s.edges[e.text[f.count]] = 0
		}
	}
}

// Complete reports whether the text so far is in the language.
func (s *State) Complete() bool { return s.complete }

// Open reports whether the state is inside Until.
func (s *State) Open() bool { return len(s.reading) > 0 && s.reading[0].expr.kind == kindUntil }

// TextRoom returns how many more characters of free text can follow, and whether no
// other reading of the text would take more.
func (s *State) TextRoom() (room int, exact bool) { return s.textRoom, s.single && s.textRoom > 0 }

func (m *Machine) intern(key frameKey) *frame {
	m.work++
	f := m.frames[key]
	if f == nil {
		m.lastID++
		f = &frame{key, m.lastID}
		m.frames[key] = f
		m.size += 128
	}
	return f
}

// state returns the state of the frames in m.kernel.
func (m *Machine) state() *State {
	if len(m.kernel) == 0 {
		return nil
	}
	m.mergeKernel()
	m.key = m.key[:0]
	for _, f := range m.kernel {
		m.key = binary.AppendUvarint(m.key, f.identity())
	}
	if s := m.states[string(m.key)]; s != nil {
		return s
	}
	s := &State{single: len(m.kernel) == 1 && m.kernel[0] != nil && m.kernel[0].expr != nil}
	clear(m.seen)
	for _, f := range m.kernel {
		m.resume(s, f)
	}
	s.forgetEdges()
	m.states[string(m.key)] = s
	m.size += 768 + 32*cap(s.reading) + len(m.key)
	return s
}

func (f *frame) identity() uint64 {
	if f == nil {
		return 0
	}
	return f.id
}

// place orders frames by where they are in the grammar, whatever follows.
func (f *frame) place() int64 {
	if f == nil || f.expr == nil {
		return -1
	}
	return int64(f.expr.id)<<32 | int64(f.count)
}

// mergeKernel sorts the kernel, and joins the frames that differ only in what follows.
// Without that, a recursive union would double the frames at each level of nesting.
func (m *Machine) mergeKernel() {
	slices.SortFunc(m.kernel, func(a, b *frame) int {
		return cmp.Or(cmp.Compare(a.place(), b.place()), cmp.Compare(a.identity(), b.identity()))
	})
	merged := m.kernel[:0]
	for _, f := range slices.Compact(m.kernel) {
		if last := len(merged) - 1; last >= 0 && f.place() >= 0 && f.place() == merged[last].place() {
			fork := m.intern(frameKey{next: merged[last].next, other: f.next})
			merged[last] = m.intern(frameKey{expr: f.expr, count: f.count, next: fork})
		} else {
			merged = append(merged, f)
		}
	}
	m.kernel = merged
}

func (m *Machine) resume(s *State, f *frame) {
	if f == nil {
		s.complete = true
	} else {
		m.expand(s, f.frameKey)
	}
}

// expand adds to s every frame that f reaches without reading.
func (m *Machine) expand(s *State, f frameKey) {
	e := f.expr
	if _, seen := m.seen[f]; seen || e != nil && e.barren {
		return
	}
	m.seen[f] = struct{}{}
	m.work++
	switch {
	case e == nil:
		m.resume(s, f.next)
		m.resume(s, f.other)
	case e.kind == kindEmpty:
		m.resume(s, f.next)
	case e.kind == kindChoice:
		for _, option := range e.children {
			if option.kind != kindStep {
				m.expand(s, frameKey{expr: option, next: f.next})
			} else if !option.barren && f.count < option.max {
				then := m.intern(frameKey{expr: option.children[1], count: f.count + 1, next: f.next})
				m.expand(s, frameKey{expr: option.children[0], next: then})
			}
		}
	case e.kind == kindPair:
		m.expand(s, frameKey{expr: e.children[0], next: m.intern(frameKey{expr: e.children[1], next: f.next})})
	case e.kind == kindRepeat:
		m.expandRepeat(s, f)
	default:
		s.reading = append(s.reading, f)
	}
}

func (m *Machine) expandRepeat(s *State, f frameKey) {
	e := f.expr
	if e.freeText {
		s.textRoom = max(s.textRoom, int(e.max-f.count))
	}
	if f.count >= e.min {
		m.resume(s, f.next)
	}
	if f.count < e.max {
		// With no maximum, all counts past the minimum are one state.
		if e.max != Unbounded || f.count < e.min {
			f.count++
		}
		m.expand(s, frameKey{expr: e.children[0], next: m.intern(f)})
	}
}
