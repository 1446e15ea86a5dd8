package cpu

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cpu/kernel"
)

// distribution is the probability of each token by the contract's definition, found by sorting.
func distribution(logits []float32, row *backend.SampleRow) []float64 {
	adjusted := slices.Clone(logits)
	for _, a := range row.Adjust {
		if adjusted[a.Token] > 0 {
			adjusted[a.Token] = adjusted[a.Token]/a.Repetition + a.Add
		} else {
			adjusted[a.Token] = adjusted[a.Token]*a.Repetition + a.Add
		}
	}
	weights := make([]float64, len(logits))
	for token, logit := range adjusted {
		if row.Allowed == nil || row.Allowed[token/32]>>(token%32)&1 == 1 {
			weights[token] = math.Exp(float64(logit / row.Temperature))
		}
	}
	sorted := slices.SortedFunc(slices.Values(weights), func(a, b float64) int { return cmp.Compare(b, a) })
	cut := func(floor float64) (total float64) {
		for token, weight := range weights {
			if weight < floor {
				weights[token] = 0
			}
			total += weights[token]
		}
		return total
	}
	total := cut(0)
	if row.TopK > 0 {
		total = cut(sorted[min(row.TopK, len(sorted))-1])
	}
	for i, mass := 0, 0.0; row.TopP < 1 && mass < float64(row.TopP)*total; i++ {
		if mass += sorted[i]; mass >= float64(row.TopP)*total {
			cut(sorted[i])
		}
	}
	total = cut(sorted[0] * float64(row.MinP))
	for token := range weights {
		weights[token] /= total
	}
	return weights
}

func TestADrawLandsWhereTheDefinitionPutsIt(t *testing.T) {
	r, s := rand.New(rand.NewPCG(5, 6)), sampler{kernels: kernel.Best()}
	for trial := range 300 {
		logits := normals(r, []int{5, 333, 3001}[trial%3])
		for i := range logits {
			if logits[i] *= 3; trial%2 == 0 {
				logits[i] = float32(math.Round(float64(logits[i]))) // many ties
			}
		}
		row := backend.SampleRow{
			Temperature: 0.5 + r.Float32(), TopK: []int{0, 1, 4, 50}[r.IntN(4)],
			TopP: []float32{1, 0.01, 0.51, 0.93}[r.IntN(4)], MinP: []float32{0, 0, 0.05, 1}[r.IntN(4)],
			Adjust: []backend.Adjustment{{Token: 1, Repetition: 2, Add: 3}, {Token: 2, Repetition: 1, Add: float32(math.Inf(-1))}},
		}
		if r.IntN(2) == 0 {
			for range ceilDiv(len(logits), 32) {
				row.Allowed = append(row.Allowed, []uint32{0, math.MaxUint32, r.Uint32()}[r.IntN(3)])
			}
			row.Allowed[0] |= 1
		}
		want := distribution(logits, &row)
		for _, row.Draw = range []float64{0, r.Float64(), r.Float64(), math.Nextafter(1, 0)} {
			var got backend.Sampled
			s.sample(&got, logits, &row)
			before := 0.0
			for _, p := range want[:got.Token] {
				before += p
			}
			if p := want[got.Token]; p == 0 || row.Draw < before-1e-5 || row.Draw > before+p+1e-5 {
				t.Fatalf("trial %d: draw %v gave token %d, which covers %v to %v", trial, row.Draw, got.Token, before, before+p)
			}
		}
	}
}

func TestSamplingAtTheExtremes(t *testing.T) {
	infinity := float32(math.Inf(1))
	logits := []float32{1, 7, 3, 7, 0, 0, 0, 0, 2}
	for name, test := range map[string]struct {
		row  backend.SampleRow
		want int32
	}{
		"greedy takes the lowest id":  {backend.SampleRow{}, 1},
		"a vanishing temperature":     {backend.SampleRow{Temperature: 1e-42, TopP: 1, Draw: 0.9}, 3},
		"top-k at a huge temperature": {backend.SampleRow{Temperature: 1e30, TopK: 1, TopP: 1, Draw: 0.9}, 3},
		"top-p at a huge temperature": {backend.SampleRow{Temperature: 1e30, TopP: 0.3, Draw: 0.5}, 2},
		"a short mask":                {backend.SampleRow{Temperature: 1, TopP: 1, Allowed: []uint32{}}, 0},
		"an infinite bias":            {backend.SampleRow{Temperature: 1, TopP: 1, Adjust: []backend.Adjustment{{Token: 8, Repetition: 1, Add: infinity}}}, 8},
		"a ban beats an overflow":     {backend.SampleRow{Adjust: []backend.Adjustment{{Token: 0, Repetition: 1e-42, Add: -infinity}}}, 1},
		"forced":                      {backend.SampleRow{Forced: true, Token: 4}, 4},
	} {
		var got backend.Sampled
		(&sampler{kernels: kernel.Best()}).sample(&got, logits, &test.row)
		if got.Token != test.want {
			t.Errorf("%s: token %d, want %d", name, got.Token, test.want)
		}
	}
}

func TestLogprobsAreOfTheUnadjustedLogits(t *testing.T) {
	logits := slices.Repeat([]float32{-200}, 1000)
	logits[900], logits[300], logits[5] = float32(math.Log(2)), 0, 0
	var got backend.Sampled
	(&sampler{kernels: kernel.Best()}).sample(&got, logits, &backend.SampleRow{
		Adjust: []backend.Adjustment{{Token: 300, Repetition: 1, Add: 9}}, Logprobs: true, TopLogprobs: 3,
	})
	tokens, chances := []int32{300, 900, 5, 300}, []float64{0.25, 0.5, 0.25, 0.25}
	all := append([]backend.TokenLogprob{got.TokenLogprob}, got.Top...)
	for i := range tokens {
		if len(all) != len(tokens) || all[i].Token != tokens[i] || math.Abs(float64(all[i].Logprob)-math.Log(chances[i])) > 1e-6 {
			t.Fatalf("got %+v", got)
		}
	}
}
