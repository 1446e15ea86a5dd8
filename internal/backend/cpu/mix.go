package cpu

import (
	"cmp"
	"slices"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cpu/kernel"
)

// mixTokens is how many tokens go through the experts together. It bounds the
// working memory, which has a row for each choice of each token.
const mixTokens = 256

// mixer sorts the tokens' choices by expert, so that each expert is read once for
// all of its tokens. As a job, it sums each token's weighted outputs.
type mixer struct {
	kernels *kernel.Set
	memory  workspace
	topK    int
	choices []choice // [token, rank]
	order   []int    // indexes in choices, by expert
	top     []backend.TokenLogprob

	dst, outputs grid
}

type choice struct {
	expert int
	weight float32
	row    int // in the grids that are sorted by expert
}

func (p *pass) Mix(dst, src backend.Buffer, layer *backend.Mixture) {
	to, from := p.live(dst), p.live(src)
	count, _ := layer.Router.Shape()
	if !p.fits("Mix", sameShape(to, from) && layer.TopK > 0 && layer.TopK <= count &&
		len(layer.GateUp.(experts)) == count && len(layer.Down.(experts)) == count) {
		return
	}
	for first := 0; first < from.rows && p.running(); first += mixTokens {
		n := min(mixTokens, from.rows-first)
		p.mixRows(to.slice(first, n), from.slice(first, n), layer)
	}
}

func (p *pass) mixRows(dst, src grid, layer *backend.Mixture) {
	m, router := &p.mix, layer.Router.(*matrix)
	_, _, inner := layer.Down.Shape()
	rows := src.rows * layer.TopK
	memory, err := m.memory.reserve(4 * (src.rows*strideFor(router.out) + rows*(strideFor(src.cols)+strideFor(2*inner)+strideFor(inner))))
	if p.err = err; err != nil {
		return
	}
	free := view[float32](memory)
	scores, sorted := carve(&free, src.rows, router.out), carve(&free, rows, src.cols)
	gateUp, gated := carve(&free, rows, 2*inner), carve(&free, rows, inner)

	p.multiply(scores, src, router, nil)
	m.kernels, m.topK, m.dst, m.outputs = p.kernels, layer.TopK, dst, sorted
	m.route(scores, layer.Renormalize)
	for i, c := range m.choices {
		copy(sorted.row(c.row), src.row(i/m.topK))
	}
	p.multiplyExperts(gateUp, sorted, layer.GateUp.(experts))
	p.applyGate(gated, gateUp, layer.Activation)
	p.multiplyExperts(sorted, gated, layer.Down.(experts))
	p.team.runRows(m, dst.rows, dst.cols*m.topK)
}

// route picks each token's experts, and gives every choice its row.
func (m *mixer) route(scores grid, renormalize bool) {
	m.choices, m.order = m.choices[:0], m.order[:0]
	for token := range scores.rows {
		row := scores.row(token)
		m.top = highest(m.kernels, m.top, row, m.topK)
		total := m.kernels.Exp(row, row, m.top[0].Logprob, 1)
		if renormalize {
			total = 0
			for _, expert := range m.top {
				total += row[expert.Token]
			}
		}
		for _, expert := range m.top {
			m.order = append(m.order, len(m.choices))
			m.choices = append(m.choices, choice{expert: int(expert.Token), weight: row[expert.Token] / total})
		}
	}
	slices.SortFunc(m.order, func(a, b int) int { return cmp.Compare(m.choices[a].expert, m.choices[b].expert) })
	for row, index := range m.order {
		m.choices[index].row = row
	}
}

func (p *pass) multiplyExperts(dst, src grid, all experts) {
	m, bands := &p.mix, p.matMul.bands[:0]
	for first, end := 0, 0; first < len(m.order); first = end {
		expert := m.choices[m.order[first]].expert
		for end < len(m.order) && m.choices[m.order[end]].expert == expert {
			end++
		}
		bands = appendBands(bands, all[expert], first, end-first)
	}
	p.matMul.bands = bands
	p.multiplyBands(dst, src, nil)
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
