package cpu

import (
	"cmp"
	"slices"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cpu/kernel"
)

// mixTokens is how many tokens go through the experts together. It bounds the
// working memory, which has a row for each choice of each token.
const mixTokens = 512

// mixer sorts the tokens' choices by expert, so that each expert is read once for
// all of its tokens. As a job, it sums each token's weighted outputs.
type mixer struct {
	kernels *kernel.Set
	memory  workspace
	topK    int
	choices []choice // [token, rank]
	order   []int    // indexes in choices, by expert
	top     []backend.TokenLogprob
	biased  []float32 // a token's sigmoid weights, with the bias for choosing

	scatter      scatterJob
	dst, outputs grid
}

type choice struct {
	expert int
	weight float32
	row    int // in the grids that are sorted by expert
}

func (p *pass) Mix(dst, src backend.Buffer, layer *backend.Mixture) {
	to, from := p.live(dst), p.live(src)
	routed := from
	if layer.RouterInput != nil {
		routed = p.live(layer.RouterInput)
	}
	if !p.fits("Mix", sameShape(to, from) && routed.rows == from.rows && mixtureFits(layer)) {
		return
	}
	for first := 0; first < from.rows && p.running(); first += mixTokens {
		n := min(mixTokens, from.rows-first)
		p.mixRows(to.slice(first, n), from.slice(first, n), routed.slice(first, n), layer)
	}
}

// mixtureFits reports whether the parts of a layer agree with each other. Its products check the rest.
func mixtureFits(layer *backend.Mixture) bool {
	count, _ := layer.Router.Shape()
	ups, upOutputs, _ := layer.GateUp.Shape()
	downs, downOutputs, inner := layer.Down.Shape()
	routes := layer.TopK > 0 && layer.TopK <= count && layer.Scoring <= backend.SigmoidScoring &&
		sizedOrNil(layer.ChoiceBias, count) && sizedOrNil(layer.ExpertScales, count)
	return routes && ups == count && downs == count && (upOutputs == inner || upOutputs == 2*inner) &&
		sizedOrNil(layer.GateUpBias, count*upOutputs) && sizedOrNil(layer.DownBias, count*downOutputs)
}

func (p *pass) mixRows(dst, src, routed grid, layer *backend.Mixture) {
	m, router := &p.mix, layer.Router.(*matrix)
	_, upOutputs, _ := layer.GateUp.Shape()
	_, _, inner := layer.Down.Shape()
	rows := src.rows * layer.TopK
	memory, err := m.memory.reserve(4 * (src.rows*strideFor(router.out) + rows*(strideFor(src.cols)+strideFor(upOutputs)+strideFor(inner))))
	if p.err = err; err != nil {
		return
	}
	free := view[float32](memory)
	scores, sorted := carve(&free, src.rows, router.out), carve(&free, rows, src.cols)
	gateUp, gated := carve(&free, rows, upOutputs), carve(&free, rows, inner)

	p.multiply(scores, routed, router, floats(layer.RouterBias))
	m.kernels, m.topK, m.dst, m.outputs = p.kernels, layer.TopK, dst, sorted
	m.route(scores, layer)
	m.scatter = scatterJob{sorted, src, m.choices}
	p.team.runRows(&m.scatter, src.rows, src.cols*m.topK)
	p.multiplyExperts(gateUp, sorted, layer.GateUp.(experts), floats(layer.GateUpBias))
	p.applyGate(gated, gateUp, gating{layer.Activation, layer.Clamp})
	p.multiplyExperts(sorted, gated, layer.Down.(experts), floats(layer.DownBias))
	p.team.runRows(m, dst.rows, dst.cols*m.topK)
}

// route picks each token's experts, and gives every choice its row.
func (m *mixer) route(scores grid, layer *backend.Mixture) {
	m.choices, m.order = m.choices[:0], m.order[:0]
	scales := floats(layer.ExpertScales)
	for token := range scores.rows {
		row := scores.row(token)
		total := m.choose(row, layer)
		if layer.Renormalize {
			total = 0
			for _, expert := range m.top {
				total += row[expert.Token]
			}
			total = max(total, 1e-20) // sigmoids may all be 0
		}
		for _, expert := range m.top {
			c := choice{expert: int(expert.Token), weight: row[expert.Token] / total}
			if scales != nil {
				c.weight *= scales[c.expert]
			}
			m.order, m.choices = append(m.order, len(m.choices)), append(m.choices, c)
		}
	}
	slices.SortFunc(m.order, func(a, b int) int { return cmp.Compare(m.choices[a].expert, m.choices[b].expert) })
	for row, index := range m.order {
		m.choices[index].row = row
	}
}

// choose sets m.top to a token's experts, and turns the router's row into weights that are still to be divided by total.
func (m *mixer) choose(row []float32, layer *backend.Mixture) (total float32) {
	if layer.Scoring == backend.SoftmaxScoring {
		m.top = highest(m.kernels, m.top, row, m.topK)
		return m.kernels.Exp(row, row, m.top[0].Logprob, 1)
	}
	for piece := range slices.Chunk(row, pieceCols) {
		m.kernels.Sigmoid(piece, piece, ones, 1)
	}
	m.biased = append(m.biased[:0], row...)
	if layer.ChoiceBias != nil {
		m.kernels.Combine(m.biased, floats(layer.ChoiceBias), 1, 1)
	}
	m.top = highest(m.kernels, m.top, m.biased, m.topK)
	return 1
}

func (p *pass) multiplyExperts(dst, src grid, all experts, biases []float32) {
	m, bands := &p.mix, p.matMul.bands[:0]
	for first, end := 0, 0; first < len(m.order); first = end {
		expert := m.choices[m.order[first]].expert
		for end < len(m.order) && m.choices[m.order[end]].expert == expert {
			end++
		}
		var bias []float32
		if out := all[expert].out; biases != nil {
			bias = biases[expert*out:][:out]
		}
		bands = appendBands(bands, all[expert], bias, first, end-first)
	}
	p.matMul.bands = bands
	p.multiplyBands(dst, src)
}

func (m *mixer) run(_ *scratch, from, to int) {
	for token := from; token < to; token++ {
		sum := m.dst.row(token)
		clear(sum)
		for _, c := range m.choices[token*m.topK:][:m.topK] {
			m.kernels.Combine(sum, m.outputs.row(c.row), 1, c.weight)
		}
	}
}

// scatterJob copies each token to the rows of its choices.
type scatterJob struct {
	sorted, src grid
	choices     []choice
}

func (j *scatterJob) run(_ *scratch, from, to int) {
	topK := len(j.choices) / j.src.rows
	for i := from * topK; i < to*topK; i++ {
		copy(j.sorted.row(j.choices[i].row), j.src.row(i/topK))
	}
}
