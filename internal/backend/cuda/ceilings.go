package cuda

import (
	"cmp"
	"errors"
	"math"
	"time"

	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

// Ceilings are the best rates that a card was seen to reach, for benchmarks to be compared with.
type Ceilings struct {
	// BytesPerSecond counts what a device-to-device copy reads and what it writes.
	BytesPerSecond float64
	// FLOPS is that of the fastest cuBLASLt algorithm for a square product of noise.
	FLOPS float64
}

// MeasureCeilings times products of size × size matrices, and copies of four of them. It keeps their memory until Close.
func (d *Device) MeasureCeilings(size int) (c Ceilings, err error) {
	err = d.call(func() error {
		a, square := d.scratch(), 2*size*size
		operands, results, workspace := a.memory(4*square), a.memory(4*square), a.memory(workspaceBytes)
		if a.err != nil {
			return a.err
		}
		fill := kernels.ProbeArgs{Rows: operands, Chunks: int32(size / kernels.Chunk), Period: math.MaxInt32, Mirror: 1}
		if err := d.programs.fillProbe.Launch(d.stream, nvidia.Blocks(4*size), fill); err != nil {
			return err
		}
		copies, err := d.rate(func() error { return d.stream.Copy(results, operands, 4*square) })
		if err != nil {
			return err
		}
		products, err := d.bestProductRate(size, results, operands, workspace)
		c = Ceilings{BytesPerSecond: copies * 8 * float64(square), FLOPS: products * float64(square) * float64(size)}
		return err
	})
	return c, err
}

func (d *Device) bestProductRate(size int, dst, operands, workspace nvidia.Ptr) (best float64, err error) {
	multiplier, err := d.blas.NewMultiplier(workspace, workspaceBytes)
	if multiplier, err = own(d, multiplier, err); err != nil {
		return 0, err
	}
	product, err := multiplier.NewProduct(d.shapeOf(site{dst: &buffer{cols: size}, weights: &matrix{in: size}}), size)
	if err != nil {
		return 0, err
	}
	candidates, err := multiplier.Candidates(product)
	for _, product.Algorithm = range candidates {
		rate, failure := d.rate(func() error { return multiplier.Multiply(d.stream, product, dst, operands, operands.Add(2*size*size)) })
		if !errors.Is(failure, nvidia.ErrNotSupported) {
			best, err = max(best, rate), cmp.Or(err, failure)
		}
	}
	return best, err
}

// rate is how many times a second the stream runs what queue gives it, once it is warm.
func (d *Device) rate(queue func() error) (float64, error) {
	const repeats = 30
	err := cmp.Or(queue(), queue(), d.stream.Wait())
	began := time.Now()
	for range repeats {
		err = cmp.Or(err, queue())
	}
	err = cmp.Or(err, d.stream.Wait())
	return repeats / time.Since(began).Seconds(), err
}
