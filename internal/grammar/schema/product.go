package schema

import (
	"fmt"
	"slices"
	"unicode"

	"github.com/baton-serving/baton/internal/grammar/automaton"
)

// productState is a state of the deterministic automaton that runs all the patterns of a
// product at once.
type productState struct {
	waiting  [][]uint32 // for each program
	accepts  bool
	edges    []productEdge
	distance int // the fewest characters to an accepting state, or Unbounded
}

type productEdge struct {
	to     *productState
	ranges []rune // pairs of first and last
}

// matching is the rest of a string that satisfies the product, with its closing quote.
func (c *Compiler) matching(p *product, length span) *expr {
	type place struct {
		state *productState
		count int
	}
	var queue []place
	exprs := map[place]*expr{}
	at := func(pl place) *expr {
		if length.max == automaton.Unbounded {
			pl.count = min(pl.count, length.min)
		}
		if exprs[pl] == nil {
			exprs[pl], queue = c.Choice(), append(queue, pl)
		}
		return exprs[pl]
	}
	start := at(place{c.determinize(p), 0})
	for i := 0; i < len(queue) && c.Err() == nil; i++ {
		here := queue[i]
		if here.state.accepts && length.min <= here.count && here.count <= length.max {
			exprs[here].Add(c.quote)
		}
		for _, edge := range here.state.edges {
			if edge.to.distance < length.max-here.count {
				exprs[here].Add(c.Seq(c.chars(edge.ranges), at(place{edge.to, here.count + 1})))
			}
		}
	}
	return start
}

// determinize returns the product's first state.
func (c *Compiler) determinize(p *product) *productState {
	var states []*productState
	known := map[string]*productState{}
	reach := func(pcs [][]uint32, atStart bool) *productState {
		s := &productState{accepts: true, distance: automaton.Unbounded}
		for i, program := range p.programs {
			waiting, matched := program.reach(pcs[i], atStart)
			c.Spend(1 + len(waiting)/4)
			s.waiting, s.accepts = append(s.waiting, waiting), s.accepts && matched != program.negated
		}
		key := fmt.Sprint(s.waiting, s.accepts)
		if known[key] == nil {
			known[key], states = s, append(states, s)
		}
		return known[key]
	}
	var starts [][]uint32
	for _, program := range p.programs {
		starts = append(starts, []uint32{uint32(program.Start)})
	}
	first := reach(starts, true)
	for i := 0; i < len(states) && c.Err() == nil; i++ {
		c.addEdges(p, states[i], reach)
	}
	measureDistances(states)
	return first
}

func (c *Compiler) addEdges(p *product, s *productState, reach func([][]uint32, bool) *productState) {
	alphabet, cuts := p.alphabet(), p.cuts(s)
	targets := map[string]*productState{} // Most ranges lead where another has led.
	for i := 0; i+1 < len(cuts) && c.Err() == nil; i++ {
		first, last := cuts[i], cuts[i+1]-1
		if at, isEnd := slices.BinarySearch(alphabet, first); !isEnd && at%2 == 0 {
			continue
		}
		next, key := make([][]uint32, len(p.programs)), []rune{}
		for j, program := range p.programs {
			c.Spend(len(s.waiting[j]) / 16)
			for _, pc := range s.waiting[j] {
				if inst := &program.Inst[pc]; inst.MatchRune(first) {
					next[j], key = append(next[j], inst.Out), append(key, rune(inst.Out))
				}
			}
			key = append(key, -1)
		}
		to := targets[fmt.Sprint(key)]
		if to == nil {
			to = reach(next, false)
			targets[fmt.Sprint(key)] = to
		}
		s.addRange(to, first, last)
	}
	c.Spend(len(cuts) / 4)
}

func (s *productState) addRange(to *productState, first, last rune) {
	i := slices.IndexFunc(s.edges, func(e productEdge) bool { return e.to == to })
	if i < 0 {
		s.edges = append(s.edges, productEdge{to: to, ranges: []rune{first, last}})
	} else if ranges := s.edges[i].ranges; ranges[len(ranges)-1] == first-1 {
		ranges[len(ranges)-1] = last
	} else {
		s.edges[i].ranges = append(ranges, first, last)
	}
}

// cuts returns, in order, the characters at which the state's behaviour may change.
func (p *product) cuts(s *productState) []rune {
	var cuts []rune
	addRanges := func(ranges []rune) {
		for i, r := range ranges {
			cuts = append(cuts, r+rune(i%2))
		}
	}
	addRanges(p.alphabet())
	for i, program := range p.programs {
		for _, pc := range s.waiting[i] {
			runes := program.Inst[pc].Rune
			if len(runes) != 1 {
				addRanges(runes)
				continue
			}
			// One character may stand for its other cases too.
			for r := unicode.SimpleFold(runes[0]); ; r = unicode.SimpleFold(r) {
				if cuts = append(cuts, r, r+1); r == runes[0] {
					break
				}
			}
		}
	}
	slices.Sort(cuts)
	return slices.Compact(cuts)
}

func measureDistances(states []*productState) {
	sources := map[*productState][]*productState{}
	var queue []*productState
	for _, s := range states {
		for _, edge := range s.edges {
			sources[edge.to] = append(sources[edge.to], s)
		}
		if s.accepts {
			s.distance, queue = 0, append(queue, s)
		}
	}
	for i := 0; i < len(queue); i++ {
		for _, source := range sources[queue[i]] {
			if source.distance == automaton.Unbounded {
				source.distance, queue = queue[i].distance+1, append(queue, source)
			}
		}
	}
}
