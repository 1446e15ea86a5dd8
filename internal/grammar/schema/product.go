package schema

import (
	"encoding/binary"
	"slices"
	"strconv"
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
	states := c.atLeast(c.determinize(p), length.min)
	measureDistances(states)
	if states[0].distance > length.max {
		return c.Choice()
	}
	exprs := map[*productState]*expr{}
	for _, s := range states {
		exprs[s] = c.Choice()
	}
	for _, s := range states {
		if s.accepts {
			exprs[s].Add(c.quote)
		}
		for _, edge := range s.edges {
			switch {
			case edge.to.distance == automaton.Unbounded || c.Err() != nil:
			case length.max == automaton.Unbounded:
				exprs[s].Add(c.Seq(c.chars(edge.ranges), exprs[edge.to]))
			default:
				exprs[s].Add(c.Step(c.chars(edge.ranges), exprs[edge.to], length.max-edge.to.distance))
			}
		}
	}
	return exprs[states[0]]
}

// atLeast returns the states, the first one first, of a copy of the automaton that accepts
// only after least characters.
func (c *Compiler) atLeast(first *productState, least int) (states []*productState) {
	type place struct {
		state *productState
		count int
	}
	var places []place
	copies := map[place]*productState{}
	copyOf := func(p place) *productState {
		if copies[p] == nil {
			copies[p] = &productState{accepts: p.state.accepts && p.count == least, distance: automaton.Unbounded}
			states, places = append(states, copies[p]), append(places, p)
		}
		return copies[p]
	}
	copyOf(place{first, 0})
	for i := 0; i < len(places) && c.Spend(len(places[i].state.edges)); i++ {
		for _, edge := range places[i].state.edges {
			to := copyOf(place{edge.to, min(places[i].count+1, least)})
			states[i].edges = append(states[i].edges, productEdge{to, edge.ranges})
		}
	}
	return states
}

// keyOf returns a map key for lists of numbers.
func keyOf[T rune | uint32](lists ...[]T) string {
	var key []byte
	for _, list := range lists {
		key = binary.AppendUvarint(key, uint64(len(list)))
		for _, n := range list {
			key = binary.AppendUvarint(key, uint64(n))
		}
	}
	return string(key)
}

// determinize returns the product's first state.
func (c *Compiler) determinize(p *product) *productState {
	var states []*productState
	known := map[string]*productState{}
	reach := func(pcs [][]uint32, atStart bool) *productState {
		s := &productState{accepts: true}
		for i, program := range p.programs {
			waiting, matched := program.reach(pcs[i], atStart)
			c.Spend(2 + len(waiting)/2)
			s.waiting, s.accepts = append(s.waiting, waiting), s.accepts && matched != program.negated
		}
		key := keyOf(s.waiting...) + strconv.FormatBool(s.accepts)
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
		next := make([][]uint32, len(p.programs))
		for j, program := range p.programs {
			c.Spend(len(s.waiting[j]) / 16)
			for _, pc := range s.waiting[j] {
				if inst := &program.Inst[pc]; inst.MatchRune(first) {
					next[j] = append(next[j], inst.Out)
				}
			}
		}
		key := keyOf(next...)
		if targets[key] == nil {
			targets[key] = reach(next, false)
		}
		s.addRange(targets[key], first, last)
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
