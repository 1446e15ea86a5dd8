package kernelcheck

import (
	"math"

	"github.com/baton-serving/baton/internal/backend"
)

// Scan is a [backend.Recurrence] in host memory. It is the reference for [backend.Ops.Recur]: the
// definition, token by token and in float64, with no blocks and no slots.
type Scan struct {
	Rule   backend.Rule
	Layout backend.StateLayout

	Conv, ConvBias           []float32
	LogDecay, StepBias, Skip []float32
	MinStep, MaxStep         float32
	NormWeight               []float32
	Epsilon                  float32
}

// Run returns a row of dst for each row of inputs and rates, which are one sequence from its first token on.
func (s *Scan) Run(inputs, rates [][]float32) [][]float32 {
	l := s.Layout
	dst := make([][]float32, len(inputs))
	for keyHead := range l.KeyHeads {
		states := make([]float64, l.Values()*l.KeyDim) // a row of KeyDim for each v
		for t := range inputs {
			mixed := s.convolve(inputs[:t+1], keyHead)
			out := s.advance(states, mixed, rates[t], keyHead)
			gates := inputs[t][keyHead*(l.Channels()+l.Values())+l.Channels():]
			dst[t] = append(dst[t], s.finish(out, gates, keyHead)...)
		}
	}
	return dst
}

// convolve returns a key head's q, k and v for the last of inputs.
func (s *Scan) convolve(inputs [][]float32, keyHead int) []float64 {
	l := s.Layout
	mixed := make([]float64, l.Channels())
	for i := range mixed {
		channel, column := keyHead*l.Channels()+i, keyHead*(l.Channels()+l.Values())+i
		if s.ConvBias != nil {
			mixed[i] = float64(s.ConvBias[channel])
		}
		for back := range min(l.ConvWidth, len(inputs)) {
			tap := s.Conv[(l.ConvWidth-1-back)*l.KeyHeads*l.Channels()+channel]
			mixed[i] += float64(tap) * float64(inputs[len(inputs)-1-back][column])
		}
		mixed[i] *= sigmoid(mixed[i])
	}
	return mixed
}

// advance adds a token to the states of a key head's value heads, and returns their outputs.
func (s *Scan) advance(states, mixed []float64, rates []float32, keyHead int) []float64 {
	l := s.Layout
	q, k, values := mixed[:l.KeyDim], mixed[l.KeyDim:2*l.KeyDim], mixed[2*l.KeyDim:]
	if s.Rule == backend.GatedDelta {
		scale(q, 1/math.Sqrt((dot(q, q)+1e-6)*float64(l.KeyDim)))
		scale(k, 1/math.Sqrt(dot(k, k)+1e-6))
	}
	out := make([]float64, len(values))
	for i, v := range values {
		head, state := (keyHead*l.Values()+i)/l.ValueDim, states[i*l.KeyDim:][:l.KeyDim]
		step := s.stepSize(float64(rates[head]) + float64(s.StepBias[head]))
		scale(state, math.Exp(-math.Exp(float64(s.LogDecay[head]))*step))
		u := step * v
		if s.Rule == backend.GatedDelta {
			u = sigmoid(float64(rates[l.ValueHeads+head])) * (v - dot(state, k))
		}
		for j := range state {
			state[j] += k[j] * u
		}
		out[i] = dot(state, q)
		if s.Rule == backend.Mamba2 {
			out[i] += float64(s.Skip[head]) * v
		}
	}
	return out
}

func (s *Scan) stepSize(x float64) float64 {
	step := max(max(x, 0)+math.Log1p(math.Exp(-math.Abs(x))), float64(s.MinStep))
	if s.MaxStep > 0 {
		return min(step, float64(s.MaxStep))
	}
	return step
}

// finish gates and normalizes a key head's outputs.
func (s *Scan) finish(out []float64, gates []float32, keyHead int) []float32 {
	gated, span := make([]float64, len(out)), s.Layout.ValueDim
	for i := range out {
		gated[i] = out[i] * float64(gates[i]) * sigmoid(float64(gates[i]))
	}
	if s.Rule == backend.Mamba2 {
		out, span = gated, len(out)
	}
	dst := make([]float32, len(out))
	for first := 0; first < len(out); first += span {
		run := out[first:][:span]
		size := math.Sqrt(dot(run, run)/float64(span) + float64(s.Epsilon))
		for i := first; i < first+span; i++ {
			dst[i] = float32(gated[i] / size * float64(s.NormWeight[keyHead*len(out)+i]))
		}
	}
	return dst
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

func dot[T float32 | float64](a, b []T) (sum float64) {
	for i := range a {
		sum += float64(a[i]) * float64(b[i])
	}
	return sum
}

func scale(x []float64, factor float64) {
	for i := range x {
		x[i] *= factor
	}
}
