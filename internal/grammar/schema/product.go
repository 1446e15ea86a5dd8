package schema

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/baton-serving/baton/internal/grammar/automaton"
)

// productState is a state of the deterministic automaton that runs all the patterns of a
// product at once.
type productState struct {
	parts    []*programState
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
	c.extended = c.extended || p.extended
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

// determinize returns the product's first state.
func (c *Compiler) determinize(p *product) *productState {
	var states []*productState
	known := map[string]*productState{}
	// stateOf returns nil if no text can be accepted from there.
	stateOf := func(parts []*programState) *productState {
		var key []byte
		accepts := true
		for _, part := range parts {
			if !part.accepts() && part.settled() {
				return nil
			}
			key, accepts = binary.AppendUvarint(key, part.id), accepts && part.accepts()
		}
		if known[string(key)] == nil && c.Spend(len(parts)) {
			known[string(key)] = &productState{parts: slices.Clone(parts), accepts: accepts}
			states = append(states, known[string(key)])
		}
		return known[string(key)]
	}
	var starts []*programState
	for _, program := range p.programs {
		starts = append(starts, program.start(textStart))
	}
	first := cmp.Or(stateOf(starts), &productState{})
	for i := 0; i < len(states) && c.Err() == nil; i++ {
		c.addEdges(p, states[i], stateOf)
	}
	return first
}

func (c *Compiler) addEdges(p *product, s *productState, stateOf func([]*programState) *productState) {
	alphabet := p.alphabet()
	cuts := appendEdges(nil, alphabet)
	for _, part := range s.parts {
		cuts = part.appendCuts(cuts)
	}
	slices.Sort(cuts)
	cuts = slices.Compact(cuts)
	next := make([]*programState, len(s.parts))
	for i := 0; i+1 < len(cuts) && c.Err() == nil; i++ {
		first, last := cuts[i], cuts[i+1]-1
		if at, isEnd := slices.BinarySearch(alphabet, first); !isEnd && at%2 == 0 {
			continue
		}
		for j, part := range s.parts {
			next[j] = part.after(first)
		}
		if to := stateOf(next); to != nil {
			s.addRange(to, first, last)
		}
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
