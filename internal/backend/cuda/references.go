package cuda

import (
	"cmp"
	"fmt"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

// cuBLASLt may add in another order for a share of a matrix than for all of it. So the lead first
// probes each whole matrix, just as a single card would, and every rank's algorithms must then give
// its columns of that result. The digest is that of the whole results, and so is the same at every size.

// groupSite is a use of any matrix but a router. Its buffers are the lead's, with all their columns.
type groupSite struct {
	dst, src *buffer
	weights  *groupMatrix
}

// reference is the probe's result for a shape.
type reference struct {
	shape     nvidia.Shape
	rows      int      // of the bucket that it was computed in
	results   [][]byte // for each probe row; nil if no algorithm treats all rows alike
	algorithm nvidia.Algorithm
}

// share says which rows of a whole matrix a rank's matrix has. They are padded to whole chunks.
type share struct {
	of    *reference
	spans []backend.Span
}

// algorithms has that of the whole matrix, which cuBLASLt may not think of offering for a share.
func (s share) algorithms() []nvidia.Algorithm {
	if s.of == nil || s.of.results == nil {
		return nil
	}
	return []nvidia.Algorithm{s.of.algorithm}
}

// findReferences gives each rank's matrices their references, and notes in p what a single card would.
func (g *Group) findReferences(p *products, sites []groupSite, limits backend.Limits) error {
	lead, found := g.lead(), map[nvidia.Shape]*reference{}
	for _, s := range sites {
		whole := site{s.dst, s.src, &matrix{out: s.weights.out, in: s.weights.in}}
		shape, maxRows := lead.shapeOf(whole), whole.maxRows(limits)
		if found[shape] == nil || found[shape].rows < bucket(maxRows) {
			ref, err := g.findReference(p, whole, s.weights, maxRows)
			if err != nil {
				return err
			}
			found[shape] = ref
		}
		for i, m := range s.weights.shares {
			if m != nil {
				m.share = share{of: found[shape], spans: paddedRows(s.weights, g.ranks[i])}
			}
		}
	}
	return nil
}

func paddedRows(m *groupMatrix, r *rank) []backend.Span {
	return m.split.Rows(r.Rank, roundUp(m.out, kernels.Chunk), kernels.Chunk)
}

func (g *Group) findReference(p *products, whole site, weights *groupMatrix, maxRows int) (_ *reference, err error) {
	d := g.lead().Device
	temporary := d.temporary()
	defer temporary.free(&err)
	if whole.dst.isFloat() { // such a product is probed with the model's own weights
		if whole.weights.ptr, err = g.assemble(temporary, weights); err != nil {
			return nil, err
		}
	}
	probe, err := d.newProbe(temporary, []site{whole})
	if err != nil {
		return nil, err
	}
	if err := probe.useSite(whole); err != nil {
		return nil, err
	}
	search := algorithmSearch{device: d, probe: probe, shape: d.shapeOf(whole)}
	if err := search.describe(buckets(maxRows)); err != nil {
		return nil, fmt.Errorf("cuBLASLt %s: %w", d.blas.Version, err)
	}
	return search.findReference(p)
}

// assemble copies a whole matrix to the lead's card at 16 bits, by way of the host.
func (g *Group) assemble(temporary *allocator, m *groupMatrix) (nvidia.Ptr, error) {
	lead, rowBytes := g.lead(), 2*m.in
	bytes := roundUp(m.out, kernels.Chunk) * rowBytes
	whole, host := temporary.memory(bytes), temporary.shared(min(bytes, uploadBytes))
	if temporary.err != nil {
		return 0, temporary.err
	}
	for _, r := range g.ranks {
		if m.shares[r.Index] == nil {
			continue
		}
		var plain *matrix
		err := lead.context.Visit(r.context, func() (err error) {
			plain, err = r.plain(m.shares[r.Index])
			return err
		})
		if err != nil {
			return 0, err
		}
		from := plain.ptr
		for _, span := range paddedRows(m, r) {
			for at, end := span.First*rowBytes, span.End()*rowBytes; at < end; at += len(host) {
				piece := host[:min(len(host), end-at)]
				if err := lead.context.Visit(r.context, func() error { return r.read(piece, from) }); err != nil {
					return 0, err
				}
				if err := lead.write(whole.Add(at), piece); err != nil {
					return 0, err
				}
				from = from.Add(len(piece))
			}
		}
	}
	return whole, nil
}

// followWhole is settleBits for a share. If no algorithm has the whole matrix's bits, it settles for others.
func (s *algorithmSearch) followWhole(p *products) (bool, error) {
	whole := s.share.of
	if whole.results == nil {
		return false, nil
	}
	if err := s.probe.adopt(s.share); err != nil {
		return false, err
	}
	if _, first, err := s.gather(0, s.guarded(0, s.probe.matches)); first >= 0 || err != nil {
		return true, err
	}
	p.varying = cmp.Or(p.varying, fmt.Sprintf("cuBLASLt %s rounds a product with %d of the rows of a %d×%d matrix unlike one with all of them",
		s.device.blas.Version, s.shape.Out, whole.shape.Out, whole.shape.In))
	var own products // The ranks' digests must stay that of the whole results.
	_, err := s.findReference(&own)
	p.rowsVary = p.rowsVary || own.rowsVary
	return err == nil && !own.rowsVary, err
}

// adopt makes the reference of a share's columns of the whole matrix's results.
func (p *probe) adopt(s share) error {
	dst := p.site.dst
	size := dst.rowBytes() / dst.stride()
	for i, result := range s.of.results {
		row := p.host[:0]
		for _, span := range s.spans {
			row = append(row, result[size*span.First:size*span.End()]...)
		}
		if err := p.device.write(p.reference.Add(i*dst.rowBytes()), row); err != nil {
			return err
		}
	}
	return nil
}
