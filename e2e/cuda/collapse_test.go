//go:build cudatest

package cuda

import (
	"path/filepath"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/worker"
)

// The CPU backend runs the mixture's real attention and routers. The experts are narrow, and there are few layers.
func TestOnlyTheLargeEpsilonSpreadsTokensAtRealWidths(t *testing.T) {
	const tokens = 128
	m := fullSizes().mixture.withLayers(4)
	m.Vocab, m.Inner = m.Experts, 16
	for epsilon, wantEven := range map[float64]bool{spreadingEpsilon: true, 1e-6: false} {
		dir := m.folder(t, tokens)
		harness.EditJSON(t, filepath.Join(dir, "config.json"), func(config harness.JSON) { config["rms_norm_eps"] = epsilon })
		s := newSpread(m, lastRoutesOnCPU(t, m, dir, tokens))
		t.Logf("with an epsilon of %v, %s", epsilon, s)
		if s.even() != wantEven {
			t.Fail()
		}
	}
}

func TestOnlyTheLargeGainSpreadsTheTokensOfGPTOSS(t *testing.T) {
	const tokens = 128
	m := fullSizes().oss.withLayers(4)
	m.Vocab, m.Inner, m.Format = m.Experts, 16, format{}
	for gain, wantEven := range map[float64]bool{spreadingGain: true, 1: false} {
		dir := m.folder(t, tokens)
		harness.EditJSON(t, filepath.Join(dir, "config.json"), func(config harness.JSON) {
			config["rope_scaling"].(map[string]any)["attention_factor"] = gain
		})
		s := newSpread(m, lastRoutesOnCPU(t, m, dir, tokens))
		t.Logf("with a gain of %v, %s", gain, s)
		if s.even() != wantEven {
			t.Fail()
		}
	}
}

// lastRoutesOnCPU emits a router's scores as the logits, so that the likeliest tokens are the chosen experts.
func lastRoutesOnCPU(t *testing.T, m shape, dir string, tokens int) (experts []int32) {
	d := deployment{m, dir, openRandom(t, dir), worker.Config{PageSize: harness.PageSize, MaxTotalTokens: tokens * m.poolFactor(), MaxRunningRequests: tokens}}
	r := newRig(t, routerLogits{openCPU(t)}, d)
	s := r.randomSequence(tokens)
	s.scores = map[int][]backend.TokenLogprob{}
	r.step(part{s, 0, tokens, tokens})
	for _, top := range s.scores {
		for _, choice := range top[:m.TopK] {
			experts = append(experts, choice.Token)
		}
	}
	return experts
}

type routerLogits struct{ backend.Device }

func (d routerLogits) Prepare(limits backend.Limits, forward func(backend.Ops)) error {
	return d.Device.Prepare(limits, func(ops backend.Ops) { forward(&routerOps{Ops: ops}) })
}

// routerOps puts the last layer's router in the place of the head. It thus routes what one more layer would get.
type routerOps struct {
	backend.Ops
	router   backend.Matrix
	selected bool
}

func (o *routerOps) Mix(dst, src backend.Buffer, layer *backend.Mixture) {
	o.router = layer.Router
	o.Ops.Mix(dst, src, layer)
}

func (o *routerOps) Select(dst, src backend.Buffer) {
	o.selected = true
	o.Ops.Select(dst, src)
}

func (o *routerOps) MatMul(dst, src backend.Buffer, w backend.Matrix, bias backend.Vector) {
	if o.selected {
		w = o.router
	}
	o.Ops.MatMul(dst, src, w, bias)
}
