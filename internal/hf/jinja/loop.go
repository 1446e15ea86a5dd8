package jinja

// forLoop is a compiled for statement.
type forLoop struct {
	body, otherwise block
	assign          target
	loopSlot        int
	// admits is the condition after "if", or nil.
	admits      func(f *frame, item Value) bool
	isRecursive bool
}

func (p *parser) forStatement() statement {
	names := p.pattern()
	p.expect("in")
	subject := p.tuple(p.disjunction)
	var l forLoop
	if p.skip("if") {
		l.admits = p.loopCondition(names)
	}
	l.isRecursive = p.skip("recursive")

	wasInLoop := p.inLoop
	p.inLoop = true
	l.body = p.block(func() statement {
		l.assign = names.bind(p.scope, p.scope.parameter)
		l.loopSlot = p.scope.parameter("loop")
		return p.body("else", "endfor")
	})
	p.inLoop = wasInLoop
	if p.name() == "else" {
		l.otherwise = p.block(func() statement { return p.bodyThrough("endfor") })
	}
	return func(f *frame) flow { return l.run(f, subject(f), 0) }
}

func (p *parser) loopCondition(names pattern) func(*frame, Value) bool {
	s := p.newScope()
	assign := names.bind(s, s.parameter)
	var test expression
	p.within(s, func() { test = p.expression() })
	return func(f *frame, item Value) bool {
		inner := s.enter(f)
		assign(inner, item)
		return truthy(test(inner))
	}
}

func (l *forLoop) run(f *frame, subject Value, depth int) flow {
	state := &loop{statement: l, frame: f, depth: depth, index: -1}
	if items := f.items(subject); l.admits == nil {
		state.admitted = items
	} else {
		state.untested = items
	}
	inner := &frame{run: f.run, parent: f, values: make([]Value, len(l.body.scope.variables))}
	inner.values[l.loopSlot] = state
	// As in Jinja2, the else part runs unless some turn has reached the end of the body.
	hasFinishedTurn := false
	for state.has(state.index + 1) {
		state.index++
		l.body.scope.reset(inner)
		l.assign(inner, state.admitted[state.index])
		how := l.body.body(inner)
		if how == breakLoop {
			break
		}
		hasFinishedTurn = hasFinishedTurn || how == proceed
	}
	if hasFinishedTurn || l.otherwise.body == nil {
		return proceed
	}
	return l.otherwise.run(f)
}

// loop is the variable of that name. The condition sees an item only when the loop needs it,
// since the body may change a namespace that the condition reads.
type loop struct {
	statement          *forLoop
	frame              *frame
	admitted, untested []Value
	index, depth       int
	// lastSeen is what changed was last called with, or nil.
	lastSeen Value
}

// has reports whether the loop has a turn of this index.
func (l *loop) has(index int) bool {
	for index >= len(l.admitted) && len(l.untested) > 0 {
		item := l.untested[0]
		if l.untested = l.untested[1:]; l.statement.admits(l.frame, item) {
			l.admitted = append(l.admitted, item)
		}
	}
	return index >= 0 && index < len(l.admitted)
}

func (l *loop) length() int {
	l.has(len(l.admitted) + len(l.untested))
	return len(l.admitted)
}

func (l *loop) neighbour(index int) (Value, bool) {
	if !l.has(index) {
		return nil, false
	}
	return l.admitted[index], true
}

func (l *loop) attribute(name string) (Value, bool) {
	switch name {
	case "index":
		return l.index + 1, true
	case "index0":
		return l.index, true
	case "revindex":
		return l.length() - l.index, true
	case "revindex0":
		return l.length() - l.index - 1, true
	case "first":
		return l.index == 0, true
	case "last":
		return !l.has(l.index + 1), true
	case "length":
		return l.length(), true
	case "depth":
		return l.depth + 1, true
	case "depth0":
		return l.depth, true
	case "previtem":
		return l.neighbour(l.index - 1)
	case "nextitem":
		return l.neighbour(l.index + 1)
	case "cycle":
		return builtin(l.cycle), true
	case "changed":
		return builtin(l.changed), true
	}
	return nil, false
}

func (l *loop) cycle(_ *run, args []Value, _ *Dict) Value {
	if len(args) == 0 {
		fail("loop.cycle needs items")
	}
	return args[l.index%len(args)]
}

func (l *loop) changed(r *run, args []Value, _ *Dict) Value {
	previous := l.lastSeen
	l.lastSeen = tuple(args)
	return !r.equal(previous, l.lastSeen)
}

func (l *loop) recurse(r *run, args []Value) Value {
	if !l.statement.isRecursive || len(args) != 1 {
		fail(`a loop can be called only if it is marked "recursive", and with one argument`)
	}
	r.descend()
	defer r.ascend()
	return r.capture(func() { l.statement.run(l.frame, args[0], l.depth+1) })
}
