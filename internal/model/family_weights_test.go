package model_test

import (
	"encoding/binary"
	"maps"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/backend"
	cpudevice "github.com/baton-serving/baton/internal/backend/cpu"
	"github.com/baton-serving/baton/internal/hf/safetensors"
	"github.com/baton-serving/baton/internal/model"
	"github.com/baton-serving/baton/internal/model/modeltest"
)

// eachPlainFamily runs a test for each checkpoint of [modeltest.Families] that is not quantized.
func eachPlainFamily(t *testing.T, test func(t *testing.T, name string)) {
	t.Helper()
	for _, name := range modeltest.Families() {
		if openFolder(t, modeltest.Dir(name), model.Options{}).Quantization == "" {
			t.Run(name, func(t *testing.T) { test(t, name) })
		}
	}
}

func TestEveryFamilysWeightsCanBeReplaced(t *testing.T) {
	eachPlainFamily(t, func(t *testing.T, name string) {
		other := modeltest.OtherWeights(t, modeltest.Dir(name), 1)
		checkReplacement(t, modeltest.Dir(name), other, backend.QuantizeNone)
		checkReplacement(t, modeltest.Dir(name), other, backend.QuantizeInt8)
	})
}

// countingDevice notes what a model asks for.
type countingDevice struct {
	backend.Device
	*backend.Inventory
}

func (d countingDevice) LoadVector(values []float32) (backend.Vector, error) {
	d.VectorValues += int64(len(values))
	return d.Device.LoadVector(values)
}

func (d countingDevice) LoadMatrix(split backend.Split, parts ...backend.Tensor) (backend.Matrix, error) {
	m, err := d.Device.LoadMatrix(split, parts...)
	out, in := m.Shape()
	d.Matrices = append(d.Matrices, backend.MatrixShape{Split: split, Out: out, In: in})
	return m, err
}

func (d countingDevice) NewBuffer(kind backend.BufferKind, rows, cols int) (backend.Buffer, error) {
	d.Buffers = append(d.Buffers, backend.BufferShape{Kind: kind, Rows: rows, Cols: cols})
	return d.Device.NewBuffer(kind, rows, cols)
}

func TestEveryFamilyRunsFromItsConfigAloneWithinItsInventory(t *testing.T) {
	eachPlainFamily(t, func(t *testing.T, name string) {
		c := openFolder(t, edited(t, name, configOnly), model.Options{LoadFormat: model.Dummy})
		if want := openFolder(t, modeltest.Dir(name), model.Options{}).Parameters; c.Parameters != want {
			t.Errorf("got %d parameters, want %d", c.Parameters, want)
		}
		const context = 100 // beyond LongRoPE's original one
		device := countingDevice{cpu(t), &backend.Inventory{}}
		scores := modeltest.Load(t, device, c, context, 8).Score(t, shortPrompt).NextLogprobs
		if low, high := slices.Min(scores), slices.Max(scores); math.IsNaN(float64(low)) || low < -30 || low == high {
			t.Errorf("log probabilities run from %g to %g", low, high)
		}
		want := c.Inventory(backend.Limits{Tokens: 8, LogitRows: 8, Context: context})
		want.Matrices = slices.DeleteFunc(slices.Clone(want.Matrices), func(m backend.MatrixShape) bool { return m.IsTable || m.Experts > 0 })
		if !reflect.DeepEqual(*device.Inventory, want) {
			t.Errorf("it loads %+v, but its inventory is %+v", *device.Inventory, want)
		}
	})
}

const fp8Block = 16

// randomFP8 replaces a matrix, or a stack of them, by random FP8 with a scale for each block, and gives the same values in BF16.
func randomFP8(shape []int, random *rand.Rand) (elements, scales, twin safetensors.Tensor) {
	blocks := func(size int) int { return (size + fp8Block - 1) / fp8Block }
	last := len(shape) - 1
	count, rows, cols := 1, shape[last-1], shape[last]
	if last == 2 {
		count = shape[0]
	}
	elements, twin = safetensors.Tensor{DType: "F8_E4M3", Shape: shape}, safetensors.Tensor{DType: "BF16", Shape: shape}
	scales = safetensors.Tensor{DType: "F32", Shape: append(slices.Clone(shape[:last-1]), blocks(rows), blocks(cols))}
	for range count * blocks(rows) * blocks(cols) {
		scales.Data = binary.LittleEndian.AppendUint32(scales.Data, math.Float32bits(1/float32(int(4)<<random.IntN(3))))
	}
	for i := range count * rows * cols {
		const one = 0x38
		elements.Data = append(elements.Data, byte(one-random.IntN(16)+0x80*random.IntN(2)))
		block := (i/(rows*cols)*blocks(rows)+i/cols%rows/fp8Block)*blocks(cols) + i%cols/fp8Block
		value := backend.FP8.Value(elements.Data, i) * backend.F32.Value(scales.Data, block)
		twin.Data = binary.LittleEndian.AppendUint16(twin.Data, uint16(math.Float32bits(value)>>16))
	}
	return elements, scales, twin
}

// withFP8 makes the layers' matrices random, in FP8 or as their 16-bit twins.
func withFP8(seed uint64, packed bool) edit {
	return func(f *folder) {
		random := rand.New(rand.NewPCG(seed, 0))
		for _, name := range slices.Sorted(maps.Keys(f.tensors)) {
			shape := f.tensors[name].Shape
			matrix := len(shape) == 2 && strings.HasSuffix(name, ".weight") && !strings.Contains(name, "embed") && !strings.HasSuffix(name, head)
			experts := len(shape) == 3 && strings.Contains(name, ".experts.") && shape[1]%(2*fp8Block) == 0 && shape[2]%(2*fp8Block) == 0
			if !matrix && !experts {
				continue
			}
			elements, scales, twin := randomFP8(shape, random)
			if f.tensors[name] = twin; packed {
				f.tensors[name], f.tensors[name+"_scale_inv"] = elements, scales
			}
		}
		if packed {
			set(`{"quantization_config": {"quant_method": "fp8", "weight_block_size": [16, 16]}}`)(f)
		}
	}
}

func checkFP8(t *testing.T, name string, first edit) {
	t.Helper()
	dir := edited(t, name, first, withFP8(1, true))
	c := openFolder(t, dir, model.Options{})
	if len(c.Encodings) == 0 {
		t.Error("no matrix stays packed")
	}
	got := modeltest.Score(t, cpuWith(t, cpudevice.Options{Threads: 1, Ranks: 2}), c, shortPrompt, 5)
	if !reflect.DeepEqual(got, score(t, edited(t, name, first, withFP8(1, false)), shortPrompt)) {
		t.Error("the scores differ from the twin's")
	}
	checkReplacement(t, dir, edited(t, name, first, withFP8(2, true)), backend.QuantizeNone)
}

func TestEveryFamilyInFP8EqualsItsTwin(t *testing.T) {
	eachPlainFamily(t, func(t *testing.T, name string) { checkFP8(t, name, inText()) })
}

func TestTransposedExpertsInFP8EqualTheirTwin(t *testing.T) {
	checkFP8(t, "qwen3-vl-moe", func(f *folder) {
		inText(set(`{"moe_intermediate_size": 64}`))(f)
		for name := range f.tensors {
			if strings.HasSuffix(name, ".experts.gate_up_proj") {
				f.tensors[name] = safetensors.Tensor{Shape: []int{4, 32, 128}}
			} else if strings.HasSuffix(name, ".experts.down_proj") {
				f.tensors[name] = safetensors.Tensor{Shape: []int{4, 64, 32}}
			}
		}
	})
}
