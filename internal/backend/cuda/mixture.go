package cuda

import (
	"cmp"
	"fmt"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

type expertPrograms struct {
	route, group, routeAndGroup nvidia.Kernel[kernels.RouteArgs]
	products                    map[kernels.ExpertTiling]*nvidia.Kernel[kernels.ProductArgs] // those that the card takes
	combine                     nvidia.Kernel[kernels.CombineArgs]
}

func (d *Device) loadExpertKernels(experts int) error {
	p, l := &d.programs.experts, d.link(kernels.Route, 0)
	l.find(&p.route, "route", kernels.Warp, 0)
	l.find(&p.group, "group_by_expert", kernels.GroupThreads, 4*experts)
	l.find(&p.routeAndGroup, "route_and_group", kernels.GroupThreads, 4*experts)
	l.find(&p.combine, "combine_experts", kernels.CombineThreads, 0)
	if l.err != nil {
		return l.err
	}
	l = d.link(kernels.Experts, 0)
	p.products = map[kernels.ExpertTiling]*nvidia.Kernel[kernels.ProductArgs]{}
	for i, tiling := range kernels.ExpertTilings() {
		kernel := &nvidia.Kernel[kernels.ProductArgs]{}
		if l.findVariant(i, kernel, tiling.Kernel(), tiling.Threads(), tiling.SharedMemory()) {
			p.products[tiling] = kernel
		}
	}
	return l.err
}

// mixtureShape is all that a layer's launches and their speed depend on.
type mixtureShape struct {
	experts, topK, hidden, inner int
	gated                        bool
	gateUp, down                 backend.Encoding // if packed
	held                         backend.Span     // the experts on this card
}

func shapeOfMixture(layer *backend.Mixture) mixtureShape {
	gateUp, down := layer.GateUp.(*experts), layer.Down.(*experts)
	count, _ := layer.Router.Shape()
	return mixtureShape{
		experts: count, topK: layer.TopK, hidden: down.out, inner: down.in, held: down.span(),
		gated: gateUp.out == 2*down.in, gateUp: gateUp.packing.encoding(), down: down.packing.encoding(),
	}
}

func routerInput(src backend.Buffer, layer *backend.Mixture) *buffer {
	return cmp.Or(layer.RouterInput, src).(*buffer)
}

// choosesByScores reports whether a layer's experts can be chosen by the router's product as it is.
func choosesByScores(layer *backend.Mixture) bool {
	return layer.Scoring == backend.SoftmaxScoring && layer.RouterBias == nil
}

// check refuses more choices than a warp has lanes, and operands that the 32-bit offsets of experts.cu would not reach.
func (s mixtureShape) check(tokens int) error {
	if s.topK > kernels.Warp {
		return fmt.Errorf("the model sends each token to %d experts, and the GPU kernels serve up to %d: use --device cpu", s.topK, kernels.Warp)
	}
	const limit = 1 << 32
	if 2*2*s.inner*s.hidden >= limit {
		return fmt.Errorf("experts of %d×%d are too large for the GPU kernels", s.inner, s.hidden)
	}
	if most := (limit - 1) / (2 * max(s.hidden, s.topK*s.inner)); tokens > most {
		return fmt.Errorf("the GPU kernels serve this mixture of experts with at most %d tokens in a step, not %d: lower --chunked-prefill-size", most, tokens)
	}
	return nil
}

// mostTiles bounds the tiles of any routing: each expert has at most one that is not full.
func (s mixtureShape) mostTiles(tokens int, tiling kernels.ExpertTiling) int {
	assignments := tokens * s.topK
	return min(assignments, assignments/tiling.Rows+s.held.Count)
}

// mixtureScratch is shared by all mixture-of-experts layers.
type mixtureScratch struct {
	scores  map[int]*buffer // by the number of experts
	keys    nvidia.Ptr      // see RouteArgs in routing.cu
	routing kernels.Routing
	// These hold each assignment's results of the first product and of the second.
	gated, outputs nvidia.Ptr
	tilings        map[mixtureShape]tilingTable
}

// newMixtureScratch allocates for the largest of the surveyed layers, and adds the routers to the sites.
func newMixtureScratch(a *allocator, s *survey) *mixtureScratch {
	m := &mixtureScratch{scores: map[int]*buffer{}, tilings: map[mixtureShape]tilingTable{}}
	var keyBytes, assignments, tiles, gated, outputs int
	for _, mix := range s.mixtures {
		shape := shapeOfMixture(mix.layer)
		if m.scores[shape.experts] == nil {
			scores := &buffer{kind: backend.Residual, rows: s.limits.Tokens, cols: shape.experts}
			scores.ptr = a.zeros(scores.bytes())
			m.scores[shape.experts] = scores
		}
		router := mix.layer.Router.(*matrix)
		router.isRouter = true
		s.sites = append(s.sites, site{m.scores[shape.experts], routerInput(mix.src, mix.layer), router})
		if !choosesByScores(mix.layer) {
			keyBytes = max(keyBytes, m.scores[shape.experts].bytes())
		}
		rows := s.limits.Tokens * shape.topK
		assignments, tiles = max(assignments, rows), max(tiles, shape.mostTiles(s.limits.Tokens, kernels.SmallTiles))
		gated, outputs = max(gated, rows*shape.inner), max(outputs, rows*shape.hidden)
	}
	m.routing = kernels.Routing{
		Experts: a.memory(4 * assignments), Weights: a.memory(4 * assignments),
		Order: a.memory(4 * assignments), Tokens: a.memory(4 * assignments),
		Tiles: a.memory(tiles * sizeOf[kernels.ExpertTile]()),
	}
	m.gated, m.outputs = a.zeros(2*gated), a.zeros(2*outputs)
	if keyBytes > 0 {
		m.keys = a.memory(keyBytes)
	}
	return m
}

func (p *pass) Mix(dst, src backend.Buffer, layer *backend.Mixture) {
	routing := p.expertOutputs(src, layer)
	launch(p, &p.device.programs.experts.combine, nvidia.Blocks(p.shape.tokens), kernels.CombineArgs{
		Routing: routing, Dst: address(dst), Outputs: p.plan.mixture.outputs, Cols: int32(dst.Cols()),
	})
}

// expertOutputs routes the tokens, and computes the output of each assignment to one of this card's experts.
func (p *pass) expertOutputs(src backend.Buffer, layer *backend.Mixture) kernels.Routing {
	m, shape := p.plan.mixture, shapeOfMixture(layer)
	p.MatMul(m.scores[shape.experts], routerInput(src, layer), layer.Router, nil)
	return p.runExperts(address(src), layer, m.tilings[shape].lookup(p.shape.tokens))
}

// runExperts goes from the router's scores to the output of each assignment.
func (p *pass) runExperts(src nvidia.Ptr, layer *backend.Mixture, tiling kernels.ExpertTiling) kernels.Routing {
	m, shape := p.plan.mixture, shapeOfMixture(layer)
	routing := p.route(layer, tiling)
	if shape.held.Count == 0 {
		return routing
	}
	p.expertProduct(tiling, layer.GateUp.(*experts), kernels.ProductArgs{
		Routing: routing, Dst: m.gated, Src: src, SrcRows: routing.Tokens,
		Out: int32(shape.inner), Chunks: int32(shape.hidden / kernels.Chunk),
		Epilogue: kernels.Epilogue{
			Bias: address(layer.GateUpBias), Gated: flag(shape.gated), Activated: 1, Activation: int32(layer.Activation),
			Limit: layer.Clamp.Limit, Alpha: layer.Clamp.Alpha,
		},
	})
	p.expertProduct(tiling, layer.Down.(*experts), kernels.ProductArgs{
		Routing: routing, Dst: m.outputs, Src: m.gated, SrcRows: routing.Order,
		Out: int32(shape.hidden), Chunks: int32(shape.inner / kernels.Chunk),
		Epilogue: kernels.Epilogue{Bias: address(layer.DownBias)},
	})
	return routing
}

// route assigns the tokens to experts, and cuts the assignments into tiles.
func (p *pass) route(layer *backend.Mixture, tiling kernels.ExpertTiling) kernels.Routing {
	m, in, programs := p.plan.mixture, &p.plan.inputs, &p.device.programs.experts
	shape, tokens := shapeOfMixture(layer), p.shape.tokens
	routing, scores := m.routing, m.scores[shape.experts]
	routing.ExpertCount, routing.TopK = int32(shape.experts), int32(shape.topK)
	routing.TileCount, routing.TileRows = int32(shape.mostTiles(tokens, tiling)), int32(tiling.Rows)
	args := kernels.RouteArgs{
		Routing: routing, Scores: scores.ptr, Positions: in.at(in.positions),
		Tokens: int32(tokens), Stride: int32(scores.stride()), Renormalize: flag(layer.Renormalize),
		FirstHeld: int32(shape.held.First), Held: int32(shape.held.Count),
		Bias: address(layer.RouterBias), ChoiceBias: address(layer.ChoiceBias), Scales: address(layer.ExpertScales),
		Sigmoid: flag(layer.Scoring == backend.SigmoidScoring),
	}
	if !choosesByScores(layer) {
		args.Keys = m.keys
	}
	if tokens <= kernels.GroupThreads/kernels.Warp {
		launch(p, &programs.routeAndGroup, nvidia.Blocks(1), args)
	} else {
		launch(p, &programs.route, nvidia.Blocks(tokens), args)
		launch(p, &programs.group, nvidia.Blocks(1), args)
	}
	return routing
}

// smallBlocksAtOnce is how many blocks with small tiles fit on a multiprocessor of an H100.
const smallBlocksAtOnce = 4

// expertProduct gives a block to each pair of a tile and a band of columns.
func (p *pass) expertProduct(tiling kernels.ExpertTiling, weights *experts, args kernels.ProductArgs) {
	bandWidth := tiling.Cols / int(1+args.Epilogue.Gated)
	blocks := int(args.Routing.TileCount) * ceilDiv(int(args.Out), bandWidth)
	if tiling == kernels.SmallTiles {
		// One stream in a graph for eight uses an eighth of the tiles. Starting thousands of blocks
		// that find no work would add much to so short a product, so fewer blocks take turns.
		blocks = min(blocks, smallBlocksAtOnce*p.device.gpu.Multiprocessors)
	}
	if weights.packing == nil {
		args.Weights = weights.ptr
		launch(p, p.device.programs.experts.products[tiling], nvidia.Blocks(blocks), args)
		return
	}
	launch(p, &weights.packing.programs.forExperts(tiling).kernel, nvidia.Blocks(blocks), kernels.PackedProductArgs{
		Routing: args.Routing, Matrix: weights.packed(), ExpertBytes: int64(weights.bytes()),
		Dst: args.Dst, Src: args.Src, SrcRows: args.SrcRows, Out: args.Out, Epilogue: args.Epilogue,
	})
}

// hasTiling reports whether the card has a kernel for the experts' products with a tiling.
func (d *Device) hasTiling(weights backend.ExpertMatrices, tiling kernels.ExpertTiling) bool {
	if packing := weights.(*experts).packing; packing != nil {
		return packing.programs.forExperts(tiling) != nil
	}
	return d.programs.experts.products[tiling] != nil
}
