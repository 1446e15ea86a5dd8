package trace

import (
	"math"
	"math/rand/v2"
	"time"
)

// Workload describes a synthetic trace.
type Workload struct {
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

// Generate draws a trace. The same workload always gives the same one.
func (w Workload) Generate() Trace {
	random := rand.New(rand.NewPCG(w.Seed, 1))
	length := func(mean int) int {
		factor := math.Exp(w.Spread*random.NormFloat64() - w.Spread*w.Spread/2)
		return int(min(max(math.Round(float64(mean)*factor), 1), maxTokens))
	}
	t := Trace{Requests: make([]Request, w.Requests), BlockTokens: float64(w.PrefixTokens)}
	var clock float64
	for i := range t.Requests {
		r := &t.Requests[i]
		r.Arrival = time.Duration(min(clock*float64(time.Second), maxSpan))
		r.Input, r.Output = length(w.Input), length(w.Output)
		if w.Prefixes > 0 && w.PrefixTokens > 0 {
			r.Blocks = []uint64{random.Uint64N(uint64(w.Prefixes))}
		}
		if w.Rate > 0 {
			clock += random.ExpFloat64() / w.Rate
		}
	}
	return t
}
