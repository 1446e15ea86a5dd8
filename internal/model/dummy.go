package model

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"runtime/debug"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/baton-serving/baton/internal/backend"
)

const (
	// noisePeriod is prime, so that the rows of a matrix all start at different phases.
	noisePeriod = 1_048_573
	// noiseDeviation is that of transformers' initialization, which keeps activations finite.
	noiseDeviation = 0.02
	// maxKeptNoise bounds the memory that is kept from one weight to the next.
	maxKeptNoise = 128 << 20
)

// dummy is the source of seeded random BF16 weights. Each is a window on one periodic
// sequence, at a phase that its name picks, so making it costs a copy at most.
type dummy struct {
	noise []byte // a whole number of periods, never written once made
}

func newDummy() *dummy {
	random := rand.NewPCG(1, 2)
	noise := make([]byte, 2*noisePeriod)
	for i := range noisePeriod {
		uniform := float32(int32(random.Uint64())) * 0x1p-31 // in [-1, 1], with a deviation of 1/√3
		value := uniform * float32(noiseDeviation*math.Sqrt(3))
		binary.LittleEndian.PutUint16(noise[2*i:], uint16(math.Float32bits(value)>>16))
	}
	return &dummy{noise}
}

func (d *dummy) read(w weight) (backend.Tensor, error) {
	t := backend.Tensor{DType: backend.BF16}
	t.Rows, t.Cols = w.size()
	if strings.HasSuffix(w.name, "norm.weight") {
		t.Data = bytes.Repeat([]byte{0x80, 0x3f}, t.Cols) // ones
		return t, nil
	}
	from := 2 * int(xxh3.HashString(w.name)%noisePeriod)
	to := from + 2*t.Rows*t.Cols
	if to > len(d.noise) {
		d.noise = bytes.Repeat(d.noise[:2*noisePeriod], to/(2*noisePeriod)+2)
	}
	t.Data = d.noise[from:to:to]
	return t, nil
}

func (d *dummy) release() {
	if len(d.noise) > maxKeptNoise {
		d.noise = bytes.Clone(d.noise[:2*noisePeriod])
		debug.FreeOSMemory()
	}
}

// digest must change with the values. The shapes are in the architecture's fingerprint.
func (*dummy) digest() string { return "dummy:1" }

func (*dummy) find(weight) (backend.DType, error) { return backend.BF16, nil }
func (*dummy) leftover() error                    { return nil }
func (*dummy) close() error                       { return nil }
