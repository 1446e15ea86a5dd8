//go:build cudatest || gpucheck

package cuda

import (
	"math"

	"github.com/baton-serving/baton/internal/backend/cuda"
)

// attentionInterval is shorter in a hybrid of few layers, so that it keeps one that attends.
func (s shape) attentionInterval() int {
	if s.recurs() {
		return min(4, s.Layers)
	}
	return 1
}

func (s shape) attentionLayers() int { return s.Layers / s.attentionInterval() }
func (s shape) recurrentLayers() int { return s.Layers - s.attentionLayers() }

func (s shape) windowLayers() int {
	if s.Window > 0 {
		return (s.Layers + 1) / 2
	}
	return 0
}

// mlpWeights is the weights of so many MLPs in each layer.
func (s shape) mlpWeights(mlps float64) float64 { return mlps * float64(3*s.Layers*s.Hidden*s.Inner) }

// layerWeights is how many weights of all layers a step reads when it uses the given number of MLPs in each.
func (s shape) layerWeights(mlps float64) float64 {
	attention := 2 * (s.Heads + s.KVHeads) * s.HeadDim
	if s.recurs() {
		attention += s.Heads * s.HeadDim // the output gate
	}
	recurrence := (2*s.Delta.KeyHeads+3*s.Delta.ValueHeads)*s.Delta.Dim + 2*s.Delta.ValueHeads
	rows := s.attentionLayers()*attention + s.recurrentLayers()*recurrence + s.Layers*s.Experts
	return float64(rows*s.Hidden) + s.mlpWeights(mlps)
}

// layerBytes is the size of those weights.
func (s shape) layerBytes(mlps float64) float64 {
	packed := s.layerWeights(mlps)
	if s.Format.onlyMLPs {
		packed = s.mlpWeights(mlps)
	}
	bytes := 2*s.layerWeights(mlps) - s.Format.saving*packed
	if s.Window > 0 { // gpt-oss's experts have biases, in float32
		bytes += 4 * mlps * float64(s.Layers*(2*s.Inner+s.Hidden))
	}
	return bytes
}

// expertsUsed is how many of a layer's experts a step is expected to use, if routing is uniform.
func (s shape) expertsUsed(tokens int) float64 {
	return float64(s.Experts) * (1 - math.Pow(1-float64(s.TopK)/float64(s.Experts), float64(tokens)))
}

// attentionWork is that of one stream in one layer.
func (s shape) attentionWork(l load, window int) (bytes, flops float64) {
	read, seen := min(l.cached, window-1)+l.tokens, 0
	for position := l.cached; position < l.cached+l.tokens; position++ {
		seen += min(position+1, window)
	}
	return float64(4 * read * s.KVHeads * s.HeadDim), float64(4 * seen * s.Heads * s.HeadDim)
}

// mixerWork is that of one stream in all layers. The delta rule moves its state of float32 once, and takes
// three products with it for each token: to recall, to update, and for the output.
func (s shape) mixerWork(l load) (bytes, flops float64) {
	state := float64(s.recurrentLayers() * s.Delta.ValueHeads * s.Delta.Dim * s.Delta.Dim)
	bytes, flops = 4*state, 6*state*float64(l.tokens)
	for _, kind := range []struct{ layers, window int }{{s.attentionLayers() - s.windowLayers(), math.MaxInt}, {s.windowLayers(), s.Window}} {
		layerBytes, layerFLOPs := s.attentionWork(l, kind.window)
		bytes, flops = bytes+float64(kind.layers)*layerBytes, flops+float64(kind.layers)*layerFLOPs
	}
	return bytes, flops
}

// work is the least that a load must read and compute. Only the last token of a stream has logits.
func (s shape) work(l load) (bytes, flops float64) {
	streams, tokens := float64(l.streams), float64(l.tokens)
	mlps, head := 1.0, float64(s.Vocab*s.Hidden)
	if s.Experts > 0 {
		mlps = s.expertsUsed(l.streams * l.tokens)
	}
	mixerBytes, mixerFLOPs := s.mixerWork(l)
	products := 2 * s.layerWeights(float64(max(1, s.TopK)))
	return s.layerBytes(mlps) + 2*head + streams*mixerBytes, streams * (tokens*products + mixerFLOPs + 2*head)
}

// roofline is the least time of a load, in seconds.
func (s shape) roofline(l load, c cuda.Ceilings) float64 {
	bytes, flops := s.work(l)
	return max(bytes/c.BytesPerSecond, flops/c.FLOPS)
}
