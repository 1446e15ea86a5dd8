package schema

import (
	"cmp"
	"regexp/syntax"
	"slices"
)

// closure collects the threads that others come to without reading.
type closure struct {
	*program
	previous rune
	seen     map[visit]bool
	waiting  []thread
	matched  bool
}

type visit struct {
	pc     uint32
	guards string
	ended  bool // a $ has been passed
}

func (c *closure) walk(t thread, ended bool) {
	v := visit{pc: t.pc, ended: ended}
	if t.guards != nil {
		v.guards = string(t.appendKey(nil))
	}
	if c.seen[v] || t.guards != nil && !c.builder.Spend(len(t.guards)) {
		return
	}
	c.seen[v] = true
	inst := &c.Inst[t.pc]
	next := thread{inst.Out, t.guards}
	switch inst.Op {
	case syntax.InstFail:
	case syntax.InstMatch:
		c.matched = c.matched || !slices.ContainsFunc(t.guards, func(guard *programState) bool { return !guard.accepts() })
	case syntax.InstAlt, syntax.InstAltMatch:
		c.walk(next, ended)
		c.walk(thread{inst.Arg, t.guards}, ended)
	case syntax.InstNop:
		c.walk(next, ended)
	case syntax.InstCapture:
		c.walkBefore(c.ahead[int(inst.Arg/2)], next, ended)
	case syntax.InstEmptyWidth:
		c.assert(syntax.EmptyOp(inst.Arg), next, ended)
	default:
		if !ended {
			c.waiting = append(c.waiting, t)
		}
	}
}

// walkBefore goes on where a lookahead, which may be nil, holds.
func (c *closure) walkBefore(ahead *program, t thread, ended bool) {
	holds := true
	if ahead != nil {
		t, holds = t.guarded(ahead.start(c.previous))
	}
	if holds {
		c.walk(t, ended)
	}
}

func (c *closure) assert(op syntax.EmptyOp, next thread, ended bool) {
	switch op {
	case syntax.EmptyEndText:
		c.walk(next, true)
	case syntax.EmptyEndLine:
		c.walkBefore(c.beforeLineEnd, next, ended)
	case syntax.EmptyBeginText, syntax.EmptyBeginLine:
		if c.previous == textStart || op == syntax.EmptyBeginLine && c.previous == '\n' {
			c.walk(next, ended)
		}
	default:
		if syntax.IsWordChar(c.previous) == (op == syntax.EmptyWordBoundary) {
			c.walkBefore(c.beforeOther, next, ended)
		} else {
			c.walkBefore(c.beforeWord, next, ended)
		}
	}
}

func (c *closure) state() *programState {
	slices.SortFunc(c.waiting, func(a, b thread) int {
		return cmp.Or(cmp.Compare(a.pc, b.pc), slices.CompareFunc(a.guards, b.guards, func(a, b *programState) int { return cmp.Compare(a.id, b.id) }))
	})
	key := []byte{'-'} // which is no class, so that this is no key of reach
	if c.matched {
		key[0] = '+'
	}
	for _, t := range c.waiting {
		key = t.appendKey(key)
	}
	if c.states[string(key)] == nil {
		c.lastID++
		c.states[string(key)] = &programState{c.program, c.lastID, c.waiting, c.matched}
	}
	return c.states[string(key)]
}
