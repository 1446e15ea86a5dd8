package cuda

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

// cuBLASLt promises no batch invariance, and one algorithm for all batch sizes would be slow at
// one end. So the rows of a product are rounded up to one of a few buckets, and each bucket is
// pinned to its fastest algorithm (algorithms.go) that gives, on a probe (probe.go), the very bits
// of the largest bucket's. No other pair of algorithm and row count ever runs.

const workspaceBytes = 32 << 20 // what NVIDIA recommends for Hopper

// bucket rounds a number of rows up: to a multiple of 8, and above 128 by at most an eighth.
func bucket(rows int) int {
	if rows <= 0 {
		return 0
	}
	return roundUp(rows, max(8, 1<<bits.Len(uint(rows-1))/16))
}

// buckets lists the buckets of 1 to rows rows, largest first.
func buckets(rows int) []int {
	var all []int
	for n := bucket(1); n <= bucket(rows); n = bucket(n + 1) {
		all = append(all, n)
	}
	slices.Reverse(all)
	return all
}

// site is one use of a weight matrix in the forward pass.
type site struct {
	dst, src *buffer
	weights  *matrix
}

func (s site) maxRows(limits backend.Limits) int {
	return max(probeRows, rowsOf(s.dst, limits.Tokens, limits.LogitRows))
}

type productKey struct {
	shape nvidia.Shape
	whole *reference // for a rank's share of a matrix
	// isRouter keeps routers apart on one card, as they are on ranks, so that both give one digest.
	isRouter bool
	rows     int
}

func (d *Device) keyOf(s site, rows int) productKey {
	return productKey{d.shapeOf(s), s.weights.share.of, s.weights.isRouter, bucket(rows)}
}

// products are the pinned matrix products of a forward pass.
type products struct {
	multiplier *nvidia.Multiplier
	pinned     map[productKey]nvidia.Product
	// digest covers the probe's results, so devices agree on it if their products agree.
	digest uint64
	// varying describes a product whose bits depend on the batch or on the number of ranks, if there is one.
	varying string
	// rowsVary is set if, for some product, no algorithm treats all rows alike.
	rowsVary bool
}

func (d *Device) shapeOf(s site) nvidia.Shape {
	element := nvidia.BFloat16
	if d.element == backend.F16 {
		element = nvidia.Float16
	}
	shape := nvidia.Shape{Out: s.dst.stride(), In: s.weights.in, Operand: element, Result: element}
	if s.dst.isFloat() {
		shape.Result = nvidia.Float32
	}
	return shape
}

// pinProducts chooses the algorithms of every site, and overwrites their buffers. Its findings continue those of whole.
func (d *Device) pinProducts(whole products, sites []site, limits backend.Limits) (_ *products, err error) {
	temporary := d.temporary()
	defer temporary.free(&err)
	probe, err := d.newProbe(temporary, sites)
	if err != nil {
		return nil, err
	}
	p := &whole
	p.multiplier, p.pinned = probe.multiplier, map[productKey]nvidia.Product{}
	for _, s := range sites {
		maxRows := s.maxRows(limits)
		if _, done := p.pinned[d.keyOf(s, maxRows)]; done {
			continue
		}
		if err := probe.useSite(s); err != nil {
			return nil, err
		}
		search := algorithmSearch{device: d, probe: probe, shape: d.shapeOf(s), share: s.weights.share, isRouter: s.weights.isRouter}
		if err := search.pin(p, buckets(maxRows)); err != nil {
			return nil, fmt.Errorf("cuBLASLt %s: %w", d.blas.Version, err)
		}
	}
	return p, nil
}
