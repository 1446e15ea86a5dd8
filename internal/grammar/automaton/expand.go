package automaton

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strconv"
)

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
func (m *Machine) state(sketch bool) *State {
	if len(m.kernel) == 0 {
		return nil
	}
	m.mergeKernel()
	m.key = strconv.AppendBool(m.key[:0], sketch)
	for _, f := range m.kernel {
		m.key = binary.AppendUvarint(m.key, f.identity())
	}
	if s := m.states[string(m.key)]; s != nil {
		return s
	}
	s := &State{kernel: slices.Clone(m.kernel), sketch: sketch}
	s.single = len(m.kernel) == 1 && m.kernel[0] != nil && m.kernel[0].expr != nil
	clear(m.seen)
	for _, f := range m.kernel {
		m.resume(s, f)
	}
	s.forgetEdges()
	m.states[string(m.key)] = s
	m.size += 832 + 40*cap(s.reading) + 8*len(s.kernel) + len(m.key)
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
		if last := len(merged) - 1; last >= 0 && f.place() >= 0 && f.place() == merged[last].place() && f.set == merged[last].set {
			fork := m.intern(frameKey{next: merged[last].next, other: f.next})
			merged[last] = m.intern(frameKey{expr: f.expr, count: f.count, set: f.set, next: fork})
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
	case e.kind == kindFree:
		m.expandFree(s, f)
	case e.kind == kindSet:
		m.expandSet(s, f)
	default:
		s.reading = append(s.reading, f)
	}
}

func (m *Machine) expandRepeat(s *State, f frameKey) {
	e := f.expr
	if e.inString {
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
