package jinja

// scope is the names that one body mentions: the template's, a loop's or a macro's. An if has no
// scope of its own. On each entry a body gets fresh variables, copied from the scopes around it,
// so what it sets lasts for one turn of its loop and never changes an outer variable.
type scope struct {
	parent    *scope
	slots     map[string]int
	variables []variable
	// branches counts the ifs that are open at the place that is being parsed.
	branches int
}

// variable says where a name's first value comes from.
type variable struct {
	name string
	// isParameter says that whoever enters the scope sets it.
	isParameter bool
	// isSetFirst says that the scope's first mention always sets it. Then, as in Jinja2, it hides
	// a variable of the rendering even from the inner scopes that come earlier.
	isSetFirst bool
	// If hops > 0, it is copied from the given slot of the scope so many levels up.
	hops, slot int
}

// frame is one entry into a scope.
type frame struct {
	*run
	parent *frame
	values []Value
}

// mention returns a name's slot.
func (s *scope) mention(name string) int {
	slot, ok := s.slots[name]
	if !ok {
		slot = len(s.variables)
		s.slots[name], s.variables = slot, append(s.variables, variable{name: name})
	}
	return slot
}

func (s *scope) mentions(name string) bool {
	_, ok := s.slots[name]
	return ok
}

func (s *scope) store(name string) int {
	isFirst := !s.mentions(name)
	slot := s.mention(name)
	if isFirst && s.branches == 0 {
		s.variables[slot].isSetFirst = true
	}
	return slot
}

func (s *scope) parameter(name string) int {
	slot := s.mention(name)
	s.variables[slot].isParameter = true
	return slot
}

// link finds each name in the scopes around s. It must wait for the end of the template, because a
// macro sees what is set after its definition.
func (s *scope) link() {
	for i := range s.variables {
		v := &s.variables[i]
		for outer, hops := s.parent, 1; outer != nil && v.hops == 0; outer, hops = outer.parent, hops+1 {
			if slot, ok := outer.slots[v.name]; ok {
				v.hops, v.slot = hops, slot
			}
		}
	}
}

func (s *scope) enter(parent *frame) *frame {
	f := &frame{run: parent.run, parent: parent, values: make([]Value, len(s.variables))}
	s.reset(f)
	return f
}

func (s *scope) reset(f *frame) {
	f.spend(1 + len(s.variables)/4)
	for i, v := range s.variables {
		switch {
		case v.isParameter:
		case v.hops > 0:
			outer := f
			for range v.hops {
				outer = outer.parent
			}
			f.values[i] = outer.values[v.slot]
		case v.isSetFirst:
			f.values[i] = undefined{name: v.name}
		default:
			f.values[i] = f.global(v.name)
		}
	}
}

func (r *run) global(name string) Value {
	if v, ok := r.variables[name]; ok {
		return v
	}
	if function, ok := r.globals[name]; ok {
		return function
	}
	return undefined{name: name}
}

// flow says how a statement has ended.
type flow int

const (
	proceed flow = iota
	breakLoop
	continueLoop
)

type (
	expression func(*frame) Value
	statement  func(*frame) flow
	// target is what stands left of an assignment.
	target func(*frame, Value)
)

// block is a body with a scope of its own.
type block struct {
	scope *scope
	body  statement
}

func (b block) run(parent *frame) flow { return b.body(b.scope.enter(parent)) }
