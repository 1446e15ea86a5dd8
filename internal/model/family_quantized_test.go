package model_test

import (
	"encoding/binary"
	"maps"
	"math"
	"math/rand/v2"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/backend"
	cpudevice "github.com/baton-serving/baton/internal/backend/cpu"
	"github.com/baton-serving/baton/internal/hf/safetensors"
	"github.com/baton-serving/baton/internal/model"
	"github.com/baton-serving/baton/internal/model/modeltest"
)

// groupCols is how many columns share a scale in each format, and in FP8 how many rows too.
const groupCols = 16

// format makes random matrices as one tool stores them.
type format struct {
	config string
	// random gives the tensors of a matrix, by what they add to its name, and its values in BF16. It gives none for one that stays plain.
	random func(name string, shape []int, random *rand.Rand) (stored map[string]safetensors.Tensor, twin []byte)
}

func formats() map[string]format {
	return map[string]format{
		"fp8": {`{"quant_method": "fp8", "weight_block_size": [16, 16]}`, randomFP8},
		"int4": {`{"quant_method": "compressed-tensors", "format": "pack-quantized",
			"ignore": ["lm_head", "re:.*gate$", "re:.*router", "re:.*linear_attn.*"],
			"config_groups": {"all": {"targets": ["Linear"], "weights": {"num_bits": 4, "group_size": 16}}}}`, randomInt4},
		"nvfp4": {`{"quant_method": "modelopt", "quant_algo": "NVFP4",
			"ignore": ["lm_head", "*gate", "*router*", "*conv1d", "*in_proj_a", "*in_proj_b*", "backbone.layers.0.mixer.in_proj", "mtp*"]}`, randomNVFP4},
	}
}

// These are the layers that the formats' configurations ignore.
var (
	notInt4  = regexp.MustCompile(`gate\.weight|router|linear_attn`)
	notNVFP4 = regexp.MustCompile(`gate\.weight|router|in_proj_[ab]|layers\.0\.mixer\.in_proj`)
)

func appendBF16(data []byte, value float32) []byte {
	return binary.LittleEndian.AppendUint16(data, uint16(math.Float32bits(value)>>16))
}

func appendF32(data []byte, value float32) []byte {
	return binary.LittleEndian.AppendUint32(data, math.Float32bits(value))
}

// randomFP8 also takes a stack of matrices.
func randomFP8(_ string, shape []int, random *rand.Rand) (stored map[string]safetensors.Tensor, twin []byte) {
	blocks := func(size int) int { return (size + groupCols - 1) / groupCols }
	last := len(shape) - 1
	count, rows, cols := 1, shape[last-1], shape[last]
	if last == 2 {
		if count = shape[0]; rows%(2*groupCols) != 0 || cols%(2*groupCols) != 0 {
			return nil, nil
		}
	}
	elements := safetensors.Tensor{DType: "F8_E4M3", Shape: shape}
	scales := safetensors.Tensor{DType: "F32", Shape: append(slices.Clone(shape[:last-1]), blocks(rows), blocks(cols))}
	for range count * blocks(rows) * blocks(cols) {
		scales.Data = appendF32(scales.Data, 1/float32(int(4)<<random.IntN(3)))
	}
	for i := range count * rows * cols {
		const one = 0x38
		elements.Data = append(elements.Data, byte(one-random.IntN(16)+0x80*random.IntN(2)))
		block := (i/(rows*cols)*blocks(rows)+i/cols%rows/groupCols)*blocks(cols) + i%cols/groupCols
		twin = appendBF16(twin, backend.FP8.Value(elements.Data, i)*backend.F32.Value(scales.Data, block))
	}
	return map[string]safetensors.Tensor{"": elements, "_scale_inv": scales}, twin
}

// randomNibbles makes groups of 4-bit codes, each with a scale that is a power of two.
func randomNibbles(count int, values [16]float32, random *rand.Rand) (codes []byte, scales []float32, twin []byte) {
	for range count / groupCols {
		scale := 1 / float32(int(16)<<random.IntN(3))
		scales = append(scales, scale)
		for range groupCols / 2 {
			pair := byte(random.Uint32())
			codes, twin = append(codes, pair), appendBF16(appendBF16(twin, scale*values[pair&15]), scale*values[pair>>4])
		}
	}
	return codes, scales, twin
}

func randomInt4(name string, shape []int, random *rand.Rand) (map[string]safetensors.Tensor, []byte) {
	if len(shape) != 2 || shape[1]%groupCols != 0 || notInt4.MatchString(name) {
		return nil, nil
	}
	rows, cols := shape[0], shape[1]
	codes, scales, twin := randomNibbles(rows*cols, [16]float32{-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7}, random)
	var stored []byte
	for _, scale := range scales {
		stored = appendBF16(stored, scale)
	}
	return map[string]safetensors.Tensor{
		"_packed": {DType: "I32", Shape: []int{rows, cols / 8}, Data: codes},
		"_scale":  {DType: "BF16", Shape: []int{rows, cols / groupCols}, Data: stored},
	}, twin
}

func randomNVFP4(name string, shape []int, random *rand.Rand) (map[string]safetensors.Tensor, []byte) {
	if len(shape) != 2 || shape[1]%groupCols != 0 || notNVFP4.MatchString(name) {
		return nil, nil
	}
	const factor, exponentBias = 0.25, 7
	rows, cols := shape[0], shape[1]
	codes, scales, twin := randomNibbles(rows*cols, [16]float32{0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6}, random)
	var stored []byte
	for _, scale := range scales {
		stored = append(stored, byte(math.Ilogb(float64(scale/factor))+exponentBias)<<3)
	}
	return map[string]safetensors.Tensor{
		"":         {DType: "U8", Shape: []int{rows, cols / 2}, Data: codes},
		"_scale":   {DType: "F8_E4M3", Shape: []int{rows, cols / groupCols}, Data: stored},
		"_scale_2": {DType: "F32", Shape: []int{}, Data: appendF32(nil, factor)},
	}, twin
}

// randomize makes the layers' matrices random, packed or as their 16-bit twins.
func (q format) randomize(seed uint64, packed bool) edit {
	return func(f *folder) {
		random := rand.New(rand.NewPCG(seed, 0))
		for _, name := range slices.Sorted(maps.Keys(f.tensors)) {
			shape := f.tensors[name].Shape
			matrix := len(shape) == 2 && strings.HasSuffix(name, ".weight") && !strings.Contains(name, "embed") && !strings.HasSuffix(name, head)
			if experts := len(shape) == 3 && strings.Contains(name, ".experts."); !matrix && !experts {
				continue
			}
			stored, twin := q.random(name, shape, random)
			switch {
			case stored == nil:
			case packed:
				delete(f.tensors, name)
				for suffix, tensor := range stored {
					f.tensors[name+suffix] = tensor
				}
			default:
				f.tensors[name] = safetensors.Tensor{DType: "BF16", Shape: shape, Data: twin}
			}
		}
		if packed {
			set(`{"quantization_config": ` + q.config + `}`)(f)
		}
	}
}

func (q format) check(t *testing.T, name string, first edit) {
	t.Helper()
	dir := edited(t, name, first, q.randomize(1, true))
	c := openFolder(t, dir, model.Options{})
	if len(c.Encodings) == 0 {
		t.Error("no matrix stays packed")
	}
	got := modeltest.Score(t, cpuWith(t, cpudevice.Options{Threads: 1, Ranks: 2}), c, shortPrompt, 5)
	if !reflect.DeepEqual(got, score(t, edited(t, name, first, q.randomize(1, false)), shortPrompt)) {
		t.Error("the scores differ from the twin's")
	}
	checkReplacement(t, dir, edited(t, name, first, q.randomize(2, true)), backend.QuantizeNone)
}

func TestEveryFamilyInEachFormatEqualsItsTwin(t *testing.T) {
	eachPlainFamily(t, func(t *testing.T, name string) {
		for about, q := range formats() {
			t.Run(about, func(t *testing.T) { q.check(t, name, inText()) })
		}
	})
}

func TestTransposedExpertsInFP8EqualTheirTwin(t *testing.T) {
	formats()["fp8"].check(t, "qwen3-vl-moe", func(f *folder) {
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

func TestGPTOSSKeepsItsExpertsInMXFP4AndTakesNewOnes(t *testing.T) {
	const name = "gpt-oss-mxfp4"
	c := openFolder(t, modeltest.Dir(name), model.Options{Quantization: "mxfp4"})
	for _, m := range c.Inventory(smallLimits(c)).Matrices {
		if (m.Packed.DType == backend.FP4) != (m.Experts > 0) {
			t.Errorf("want the experts in FP4 and nothing else, got %+v", m)
		}
	}
	if dummy := openFolder(t, edited(t, name, configOnly), model.Options{LoadFormat: model.Dummy}); dummy.WeightBytes != c.WeightBytes {
		t.Errorf("the configuration alone gives %d bytes, want %d", dummy.WeightBytes, c.WeightBytes)
	}
	other := edited(t, name, change("model.layers.0.mlp.experts.down_proj_blocks", func(t *safetensors.Tensor) { slices.Reverse(t.Data) }))
	checkReplacement(t, modeltest.Dir(name), other, backend.QuantizeNone)
}

func TestEveryFamilyStaysCloseInInt8AndWithFP8KV(t *testing.T) {
	eachPlainFamily(t, func(t *testing.T, name string) {
		want := modeltest.Expected(t, name)
		c := openFolder(t, modeltest.Dir(name), model.Options{KV: backend.KVFP8})
		device := cpuWith(t, cpudevice.Options{Threads: 1, Quantization: backend.QuantizeInt8})
		// FP8 has four bits fewer than BF16.
		limit := 16 * want.BF16MeanError
		if _, mean := want.Error(modeltest.Score(t, device, c, want.Tokens, 64)); mean > limit {
			t.Errorf("log probabilities are %g from transformers' on average, want at most %g", mean, limit)
		}
	})
}
