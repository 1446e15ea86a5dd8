package model

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime/debug"

	"github.com/zeebo/xxh3"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/model/quant"
)

const (
	// noisePeriod is prime, so that the rows of a matrix all start at different phases.
	noisePeriod = 1_048_573
	// noiseDeviation is that of transformers' initialization, which keeps activations finite.
	noiseDeviation = 0.02
	// maxKeptNoise bounds the memory that is kept from one weight to the next.
	maxKeptNoise = 128 << 20
	// packedPhases is how many different weights are cut from one random packed tensor.
	packedPhases = 251
)

// dummy is the source of seeded random weights. Each is a window on one periodic BF16 sequence, or on
// the rows of a packed tensor, at a phase that its name picks, so making it costs a copy at most.
type dummy struct {
	noise  []byte // a whole number of periods, never written once made
	quant  *quant.Config
	packed map[packedShape]backend.Tensor
	// encodings is a hash of how the packed weights were made.
	encodings *xxh3.Hasher
}

type packedShape struct {
	encoding   backend.Encoding
	rows, cols int
}

func newDummy(dir string, c *config) (*dummy, error) {
	d := &dummy{noise: newNoise(), quant: c.quant, packed: map[packedShape]backend.Tensor{}, encodings: xxh3.New()}
	var err error
	if d.quant == nil {
		d.quant, err = quant.ReadSideFile(dir)
	}
	return d, err
}

func newNoise() []byte {
	random := rand.NewPCG(1, 2)
	noise := make([]byte, 2*noisePeriod)
	for i := range noisePeriod {
		uniform := float32(int32(random.Uint64())) * 0x1p-31 // in [-1, 1], with a deviation of 1/√3
		value := uniform * float32(noiseDeviation*math.Sqrt(3))
		binary.LittleEndian.PutUint16(noise[2*i:], uint16(math.Float32bits(value)>>16))
	}
	return noise
}

func (d *dummy) find(w weight) (stored, error) {
	if len(w.shape) == 2 {
		if e, ok := d.quant.Expected(w.layer(), w.shape[1], backend.BF16); ok && w.packable(e) {
			return stored{Encoding: e}, nil
		}
	}
	return stored{Encoding: backend.Encoding{DType: backend.BF16}}, nil
}

func (d *dummy) read(w weight) (backend.Tensor, error) {
	rows, cols := w.size()
	if s, _ := d.find(w); s.Packed() {
		return d.packedRows(w.name, packedShape{s.Encoding, rows, cols}), nil
	}
	if w.ones {
		ones := bytes.Repeat([]byte{0x80, 0x3f}, rows*cols)
		return backend.Tensor{DType: backend.BF16, Rows: rows, Cols: cols, Data: ones}, nil
	}
	return d.noiseRows(w, 0, rows), nil
}

func (d *dummy) noiseRows(w weight, first, count int) backend.Tensor {
	_, cols := w.size()
	from := 2 * ((int(xxh3.HashString(w.name)%noisePeriod) + w.columns.First + first*cols) % noisePeriod)
	to := from + 2*count*cols
	if to > len(d.noise) {
		d.noise = bytes.Repeat(d.noise[:2*noisePeriod], to/(2*noisePeriod)+2)
	}
	return backend.Tensor{DType: backend.BF16, Rows: count, Cols: cols, Data: d.noise[from:to:to]}
}

func (d *dummy) packedRows(name string, s packedShape) backend.Tensor {
	fmt.Fprintln(d.encodings, name, s.encoding)
	t, ok := d.packed[s]
	if !ok {
		t = s.encoding.Random(uint64(s.rows), s.rows+packedPhases, s.cols)
	}
	if name != headName { // which is large, and alone in its shape
		d.packed[s] = t
	}
	return t.Slice(int(xxh3.HashString(name)%packedPhases), s.rows)
}

// stream serves only matrices that are not packed.
func (d *dummy) stream(w weight, use func(rows backend.Tensor) error) error {
	rows, cols := w.size()
	for first, count := 0, pieceRows(cols); first < rows; first += count {
		if err := use(d.noiseRows(w, first, min(count, rows-first))); err != nil {
			return err
		}
	}
	return nil
}

func (d *dummy) release() {
	if len(d.noise) > maxKeptNoise {
		d.noise = bytes.Clone(d.noise[:2*noisePeriod])
		debug.FreeOSMemory()
	}
}

// digest must change with the values. The shapes are in the architecture's fingerprint.
func (d *dummy) digest() string {
	if d.quant.Name() == "" {
		return "dummy:1"
	}
	return fmt.Sprintf("dummy:1:%016x", d.encodings.Sum64())
}

func (d *dummy) quantization() *quant.Config { return d.quant }
func (*dummy) leftover() error               { return nil }
func (*dummy) close() error                  { return nil }
