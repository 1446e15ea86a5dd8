package model_test

import (
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/backend"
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

func TestFingerprintSeesEveryTensorOfTheNewParts(t *testing.T) {
	for _, name := range []string{"qwen3-next", "nemotron-h-moe", "gpt-oss-mxfp4", "gemma4", "gemma4-moe"} {
		original := fingerprint(t, modeltest.Dir(name))
		set := must(safetensors.Open(modeltest.Dir(name)))
		for tensor := range set.Tensors {
			if strings.Contains(tensor, "vision") || strings.Contains(tensor, "layers.2.") || strings.Contains(tensor, "layers.3.") {
				continue // for speed
			}
			unused := strings.HasPrefix(tensor, "mtp.")
			if unseen := fingerprint(t, edited(t, name, flipBit(tensor))) == original; unseen != unused {
				t.Errorf("%s: a change to %s goes unseen: %t, want %t", name, tensor, unseen, unused)
			}
		}
		set.Close()
	}
}
