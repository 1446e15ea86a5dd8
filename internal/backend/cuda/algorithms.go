package cuda

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

// The bits of a shape are those of the first algorithm, in cuBLASLt's order, that treats all rows of
// the largest bucket alike. No timing enters into that, so equal cards have equal arithmetic. Each
// bucket then takes the fastest algorithm with those bits.

const (
	// shortlist is how many algorithms of a ranking are worth the time of a trial.
	shortlist = 6
	// nearby is how many buckets on each side have their rankings tried for one that lacks a match.
	nearby = 2
)

// algorithmSearch pins the buckets of one shape.
type algorithmSearch struct {
	device   *Device
	probe    *probe
	shape    nvidia.Shape
	share    share
	isRouter bool
	buckets  []method // largest first, without algorithms
}

// describe sets the buckets, largest first.
func (s *algorithmSearch) describe(buckets []int) error {
	for _, rows := range buckets {
		product, err := s.probe.multiplier.NewProduct(s.shape, rows)
		if err != nil {
			return err
		}
		s.buckets = append(s.buckets, method{product: product, rows: rows})
	}
	return nil
}

// findReference leaves the shape's reference in the probe, and notes the outcome in p.
func (s *algorithmSearch) findReference(p *products) (*reference, error) {
	found := &reference{shape: s.shape, rows: s.buckets[0].rows}
	methods, first, err := s.gather(0, s.guarded(0, s.probe.setReference))
	if err != nil {
		return nil, err
	}
	if first < 0 {
		p.rowsVary = true
		p.varying = cmp.Or(p.varying, fmt.Sprintf("cuBLASLt %s rounds the rows of a product with a %d×%d matrix differently", s.device.blas.Version, s.shape.Out, s.shape.In))
		return found, nil
	}
	found.algorithm = methods[first].product.Algorithm
	found.results, err = s.probe.results()
	for _, row := range found.results {
		p.digest = xxh3.HashSeed(row, p.digest)
	}
	return found, err
}

// settleBits leaves in the probe the bits that every bucket must give, and reports whether there are any.
func (s *algorithmSearch) settleBits(p *products) (bool, error) {
	if s.share.of != nil {
		return s.followWhole(p)
	}
	found, err := s.findReference(p)
	return err == nil && found.results != nil, err
}

// pin adds the given buckets, largest first, to p.
func (s *algorithmSearch) pin(p *products, buckets []int) error {
	if err := s.describe(buckets); err != nil {
		return err
	}
	settled, err := s.settleBits(p)
	if err != nil {
		return err
	}
	pinBucket := s.fastest
	if !settled {
		pinBucket = s.firstThatRuns
	}

	var (
		pinned    method // of the last bucket, which is the next larger one
		unmatched []int
	)
	for i, rows := range buckets {
		var own bool
		if pinned, own, err = pinBucket(i, pinned); err != nil {
			return err
		}
		p.pinned[productKey{s.shape, s.share.of, s.isRouter, rows}] = pinned.product
		if !own {
			unmatched = append(unmatched, rows)
		}
	}
	if len(unmatched) > 0 {
		s.device.chooser.log.Warn("cuBLASLt offers no usable algorithm for some batch sizes, so they use that of a larger batch and may be slow", "for", s.shape.String(), "rows", unmatched)
	}
	return nil
}

// fastest returns the fastest method with the reference's bits, and whether bucket i has such a
// method of its own. If not, it can always be padded to the rows of the larger one.
func (s *algorithmSearch) fastest(i int, larger method) (_ method, own bool, err error) {
	matches := s.guarded(i, s.probe.matches)
	methods, first, err := s.gather(i, matches)
	if err != nil {
		return method{}, false, err
	}
	if i > 0 {
		methods = s.extend(methods, i, []nvidia.Algorithm{larger.product.Algorithm})
		if first < 0 {
			methods = append(methods, s.padded(larger))
		}
	}
	winner, err := s.pick(i, methods, matches)
	return winner, first >= 0, err
}

// firstThatRuns stands in for fastest when there is no reference. It times nothing, since the bits would follow the times.
func (s *algorithmSearch) firstThatRuns(i int, larger method) (_ method, own bool, err error) {
	runs := s.guarded(i, s.probe.runs)
	methods, first, err := s.gather(i, runs)
	switch {
	case err != nil:
		return method{}, false, err
	case first >= 0:
		methods = methods[:first+1]
	case i > 0:
		methods = append(methods, s.padded(larger))
	}
	winner, err := s.pick(i, methods, runs)
	return winner, first >= 0, err
}

func (s *algorithmSearch) padded(larger method) method {
	larger.name = fmt.Sprintf("%s on %d rows", s.probe.multiplier.Name(larger.product.Algorithm), larger.rows)
	return larger
}

func (s *algorithmSearch) pick(i int, methods []method, test methodTest) (method, error) {
	var candidates []candidate
	for _, m := range methods {
		candidates = append(candidates, candidate{m.name, func() error { return s.probe.multiply(m) }})
	}
	winner, err := s.device.chooser.pick(s.shape.String(), s.bucketName(i), candidates, func(index int) (string, error) { return test(methods[index]) })
	if err != nil {
		return method{}, err
	}
	return methods[winner], nil
}

// gather looks for bucket i's methods, first among the best ranked, until one passes. It returns all that it has
// found by then, and the index of that one, or -1.
func (s *algorithmSearch) gather(i int, test methodTest) (methods []method, first int, err error) {
	multiplier := s.probe.multiplier
	ranking := s.ask(multiplier.Candidates, i)
	for _, source := range []func() []nvidia.Algorithm{
		func() []nvidia.Algorithm { return best(ranking) },
		func() []nvidia.Algorithm {
			return slices.Concat(ranking, best(s.ask(multiplier.Unsplit, i)), s.ofNearbyBuckets(i), s.share.algorithms())
		},
	} {
		tested := len(methods)
		methods = s.extend(methods, i, source())
		for j := tested; j < len(methods); j++ {
			if reason, err := test(methods[j]); reason == "" || err != nil {
				return methods, j, err
			}
		}
	}
	return methods, -1, nil
}

// ask treats a list that cuBLASLt fails to give as an empty one, since another may do.
func (s *algorithmSearch) ask(list func(nvidia.Product) ([]nvidia.Algorithm, error), i int) []nvidia.Algorithm {
	algorithms, err := list(s.buckets[i].product)
	if err != nil {
		s.device.chooser.log.Debug("cuBLASLt gave no list of algorithms", "for", s.shape.String(), "rows", s.buckets[i].rows, "error", err)
	}
	return algorithms
}

func (s *algorithmSearch) ofNearbyBuckets(i int) (algorithms []nvidia.Algorithm) {
	for j := max(0, i-nearby); j <= min(len(s.buckets)-1, i+nearby); j++ {
		algorithms = append(algorithms, best(s.ask(s.probe.multiplier.Candidates, j))...)
	}
	return algorithms
}

func best(ranking []nvidia.Algorithm) []nvidia.Algorithm {
	return ranking[:min(shortlist, len(ranking))]
}

// extend adds the algorithms that are new and can compute bucket i.
func (s *algorithmSearch) extend(methods []method, i int, algorithms []nvidia.Algorithm) []method {
	for _, algorithm := range algorithms {
		m := s.buckets[i]
		m.name, m.product.Algorithm = s.probe.multiplier.Name(algorithm), algorithm
		known := slices.ContainsFunc(methods, func(other method) bool { return other.name == m.name })
		if !known && s.probe.multiplier.Supports(m.product) {
			methods = append(methods, m)
		}
	}
	return methods
}

func (s *algorithmSearch) bucketName(i int) string { return fmt.Sprint(s.buckets[i].rows, " rows") }

// guarded makes a test run once for each of bucket i's methods, and never for one that has faulted.
func (s *algorithmSearch) guarded(i int, test methodTest) methodTest {
	work := s.shape.String()
	if i == 0 {
		// Its faults are kept apart, so that one in a smaller bucket cannot change the shape's bits.
		work = "largest bucket of the " + work
	}
	reasons := map[string]string{}
	return func(m method) (string, error) {
		if reason, ok := reasons[m.name]; ok {
			return reason, nil
		}
		reason, err := s.device.chooser.guard(work, s.bucketName(i), m.name, func() (string, error) { return test(m) })
		reasons[m.name] = reason
		return reason, err
	}
}
