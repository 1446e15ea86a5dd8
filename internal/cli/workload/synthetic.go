package workload

import (
	"math"
	"math/rand/v2"
	"time"
)

// Synthetic describes a trace to generate.
type Synthetic struct {
	Requests int
	// Rate is that of a Poisson process. With 0, all requests arrive at once.
	Rate float64
	// Input and Output are mean lengths.
	Input, Output int
	// Spread is the sigma of the log-normal that lengths are drawn from; 0 makes them equal.
	Spread float64
	// Each prompt starts with one of Prefixes shared prefixes, of PrefixTokens tokens.
	Prefixes, PrefixTokens int
	Seed                   uint64
}

// Generate draws a trace. The same settings always give the same one.
func (s Synthetic) Generate() Trace {
	random := rand.New(rand.NewPCG(s.Seed, 1))
	length := func(mean int) int {
		factor := math.Exp(s.Spread*random.NormFloat64() - s.Spread*s.Spread/2)
		return int(min(max(math.Round(float64(mean)*factor), 1), maxTokens))
	}
	t := Trace{Requests: make([]Request, s.Requests), BlockTokens: float64(s.PrefixTokens)}
	var clock float64
	for i := range t.Requests {
		r := &t.Requests[i]
		r.Arrival = time.Duration(min(clock*float64(time.Second), maxSpan))
		r.Input, r.Output = length(s.Input), length(s.Output)
		if s.Prefixes > 0 && s.PrefixTokens > 0 {
			r.Blocks = []uint64{random.Uint64N(uint64(s.Prefixes))}
		}
		if s.Rate > 0 {
			clock += random.ExpFloat64() / s.Rate
		}
	}
	return t
}
