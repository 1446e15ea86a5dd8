package cuda

import (
	"fmt"
	"slices"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
)

// fullRows is a load for each expert beyond which the fastest tiling is taken not to change.
const fullRows = 256

// tilingTable gives a layer's tiling by the size of the batch. It is never empty, and its sizes ascend.
type tilingTable []tilingUpTo

type tilingUpTo struct {
	tokens int
	tiling kernels.ExpertTiling
}

// lookup gives the last tiling to batches beyond the table.
func (t tilingTable) lookup(tokens int) kernels.ExpertTiling {
	for _, entry := range t {
		if tokens <= entry.tokens {
			return entry.tiling
		}
	}
	return t[len(t)-1].tiling
}

// rowsPerExpert is an expert's mean load.
func (s mixtureShape) rowsPerExpert(tokens int) int { return ceilDiv(tokens*s.topK, s.experts) }

// likelyTilings lists those that may be the fastest for a batch, with the best guess first.
func (s mixtureShape) likelyTilings(tokens int) []kernels.ExpertTiling {
	switch rows := s.rowsPerExpert(tokens); {
	case rows <= kernels.SmallTiles.Rows/2:
		return []kernels.ExpertTiling{kernels.SmallTiles, kernels.MediumTiles}
	case rows <= kernels.MediumTiles.Rows:
		return []kernels.ExpertTiling{kernels.MediumTiles, kernels.SmallTiles, kernels.LargeTiles}
	default:
		return []kernels.ExpertTiling{kernels.LargeTiles, kernels.WideTiles, kernels.MediumTiles}
	}
}

// chooseTilings lets the card pick a tiling for each shape of layer and each doubling of the batch.
// It overwrites the layers' inputs.
func (d *Device) chooseTilings(p *plan) error {
	for _, site := range p.mixtures {
		shape := shapeOfMixture(site.layer)
		if p.mixture.tilings[shape] != nil {
			continue
		}
		// An expert has no more rows than the batch, so up to here larger tiles gain nothing.
		tokens := kernels.SmallTiles.Rows
		table := tilingTable{{tokens, kernels.SmallTiles}}
		for tokens < p.limits.Tokens && shape.rowsPerExpert(tokens) < fullRows {
			tokens = min(2*tokens, p.limits.Tokens)
			tiling, err := d.chooseTiling(p, site, tokens)
			if err != nil {
				return err
			}
			table = append(table, tilingUpTo{tokens, tiling})
		}
		p.mixture.tilings[shape] = table
	}
	return nil
}

func (d *Device) chooseTiling(p *plan, site mixtureSite, tokens int) (kernels.ExpertTiling, error) {
	if err := d.fillMixtureTrial(p, site, tokens); err != nil {
		return kernels.ExpertTiling{}, err
	}
	s := shapeOfMixture(site.layer)
	trial := comparison{
		name:   fmt.Sprintf("expert tiles, %d of %d experts of %d×%d", s.topK, s.experts, s.inner, s.hidden),
		shape:  fmt.Sprintf("%d tokens", tokens),
		output: p.mixture.outputs, outputBytes: 2 * tokens * s.topK * s.hidden,
		scratch: p.mixture.gated, scratchBytes: 2 * tokens * s.topK * s.inner,
	}
	if !s.gated {
		trial.name += ", ungated"
	}
	if s.held.Count < s.experts {
		trial.name += fmt.Sprintf(", %d on the card", s.held.Count)
	}
	for _, encoding := range slices.Compact([]backend.Encoding{s.gateUp, s.down}) {
		if encoding.Packed() {
			trial.name += fmt.Sprintf(" (%s)", encoding)
		}
	}
	tilings := slices.DeleteFunc(s.likelyTilings(tokens), func(t kernels.ExpertTiling) bool {
		return !d.hasTiling(site.layer.GateUp, t) || !d.hasTiling(site.layer.Down, t)
	})
	if len(tilings) == 0 || s.held.Count == 0 {
		return kernels.SmallTiles, nil
	}
	for _, tiling := range tilings {
		trial.candidates = append(trial.candidates, candidate{tiling.String(), func() error {
			run := &pass{device: d, plan: p, shape: shape{tokens: tokens}}
			run.runExperts(site.src.ptr, site.layer, tiling)
			return run.err
		}})
	}
	winner, err := d.choose(trial)
	return tilings[winner], err
}

// fillMixtureTrial makes a batch without padding. Its scores are noise too, each from two elements,
// so its tokens spread over the experts whatever the router's weights are.
func (d *Device) fillMixtureTrial(p *plan, site mixtureSite, tokens int) error {
	scores := p.mixture.scores[shapeOfMixture(site.layer).experts]
	if err := d.stream.Zero(p.inputs.at(p.inputs.positions), 4*tokens); err != nil {
		return err
	}
	if err := d.fillNoise(site.src.ptr, tokens, site.src.cols); err != nil {
		return err
	}
	return d.fillNoise(scores.ptr, tokens, 2*scores.stride())
}
