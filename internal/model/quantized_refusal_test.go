package model_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/hf/safetensors"
	"github.com/baton-serving/baton/internal/model"
	"github.com/baton-serving/baton/internal/model/modeltest"
)

func TestSchemesThatCannotBeRunAreRefusedByName(t *testing.T) {
	weights := func(keys string) string {
		return `"quant_method": "compressed-tensors", "config_groups": {"g": {"targets": ["Linear"], "weights": {` + keys + `}}}`
	}
	for keys, want := range map[string]string{
		`"quant_method": "bitsandbytes"`: `quant_method is "bitsandbytes": Baton cannot run`,
		`"load_in_4bit": true`:           `quant_method is "bitsandbytes"`,
		`"quant_method": "gguf"`:         `quant_method is "gguf"`,
		`"bits": 4`:                      "quant_method is missing",

		`"quant_method": "fp8", "fmt": "e5m2"`:              `fmt is "e5m2"`,
		`"quant_method": "fp8", "weight_block_size": [128]`: "weight_block_size is [128]",

		`"quant_method": "gptq"`:                                            "bits is missing",
		`"quant_method": "gptq", "bits": "4"`:                               "bits cannot be a JSON string",
		`"quant_method": "gptq", "bits": 3`:                                 "bits is 3: Baton cannot run 3-bit weights",
		`"quant_method": "gptq", "bits": 4, "group_size": 0`:                "group_size is 0",
		`"quant_method": "gptq", "bits": 4, "checkpoint_format": "marlin"`:  `checkpoint_format is "marlin"`,
		`"quant_method": "gptq", "bits": 4, "is_marlin_format": true`:       "is_marlin_format is true",
		`"quant_method": "gptq", "bits": 4, "pack_dtype": "int16"`:          `pack_dtype is "int16"`,
		`"quant_method": "gptq", "bits": 4, "dynamic": {".*": {"bits": 2}}`: `dynamic.".*".bits is 2`,
		`"quant_method": "awq", "version": "gemv"`:                          `version is "gemv"`,
		`"quant_method": "awq", "bits": 8`:                                  "bits is 8",
		`"quant_method": "auto-round", "bits": 2`:                           "bits is 2",
		`"quant_method": "auto-round", "bits": 4, "data_type": "nv_fp"`:     `data_type is "nv_fp"`,

		`"quant_method": "modelopt"`:                            "quant_algo is missing",
		`"quant_method": "modelopt", "quant_algo": "W4A16_AWQ"`: `quant_algo is "W4A16_AWQ"`,

		weights(`"num_bits": 2`):                                    "config_groups.g.weights.num_bits is 2",
		weights(`"num_bits": 6, "type": "float"`):                   "config_groups.g.weights.num_bits is 6: Baton cannot run FP6",
		weights(`"num_bits": 4, "type": "float", "group_size": 64`): "config_groups.g.weights.group_size is 64",
		weights(`"strategy": "token"`):                              `config_groups.g.weights.strategy is "token"`,
		weights(``) + `, "format": "marlin-24"`:                     `format is "marlin-24"`,
		weights(``) + `, "format": "dense"`:                         `format is "dense": these weights have scales but are not quantized yet`,
		weights(``) + `, "ignore": ["re:("]`:                        `ignore is "(": want a regular expression`,

		`"sparsity_config": {"format": "sparse-24-bitmask"}`:                                               `sparsity_config.format is "sparse-24-bitmask"`,
		weights(``) + `, "transform_config": {"config_groups": {"u": {"apply": [{"location": "input"}]}}}`: `transform_config.config_groups.u.apply.location is "input": Baton cannot run online transforms`,
	} {
		checkRefused(t, edited(t, "llama", configOnly, set(`{"quantization_config": {`+keys+`}}`)), "config.json", "quantization_config."+want)
	}
	checkRefused(t, edited(t, "llama", set(`{"quantization_config": "fp8"}`)), "config.json", "quantization_config must hold a JSON object")
	checkRefused(t, edited(t, "llama", set(`{"quantization": {"bits": 4}}`)), "config.json", `quantization is {"bits":4}: Baton cannot run MLX's`)
}

func TestDamagedQuantizedTensorsAreRefusedByName(t *testing.T) {
	ending := func(role string, bits ...byte) edit {
		return change(query+role, func(t *safetensors.Tensor) { copy(t.Data[len(t.Data)-len(bits):], bits) })
	}
	retyped := func(role, dtype string) edit {
		return change(query+role, func(t *safetensors.Tensor) { t.DType = dtype })
	}
	transposed := change(query+"weight_scale_inv", func(t *safetensors.Tensor) { t.Shape = []int{t.Shape[1], t.Shape[0]} })
	for _, c := range []struct {
		name string
		edit edit
		want string
	}{
		{"fp8-block", drop(query + "weight_scale_inv"), `weight_scale_inv" is missing`},
		{"fp8-block", transposed, `weight_scale_inv" has the shape [2 4]`},
		{"fp8-block", setQuantization(`{"weight_block_size": [128, 128]}`), `weight_scale_inv" has the shape [4 2]`},
		{"fp8-block", ending("weight_scale_inv", 0, 0, 0x80, 0x7f), `weight_scale_inv" has a value that is NaN or infinite`},
		{"fp8-block", ending("weight", 0xff), `weight" has a value that is NaN`},
		{"fp8-block", retyped("weight", "F8_E5M2"), `weight" is F8_E5M2: Baton cannot run`},
		{"fp8-block", retyped("weight", "F8_E4M3FNUZ"), `weight" is F8_E4M3FNUZ: Baton cannot run`},
		{"fp8-block", unset("quantization_config"), `weight" is F8_E4M3, but config.json has no quantization_config`},
		{"fp8-block", setQuantization(`{"modules_to_not_convert": ["self_attn"]}`), `weight" is quantized, but quantization_config says`},
		{"fp8-block", setQuantization(`{"quant_method": "awq"}`), `qweight" is missing`},
		{"modelopt-fp8", addTensor(query+"pre_quant_scale", "F32", make([]byte, 4), 1), `pre_quant_scale" has no place`},
		{"modelopt-nvfp4", drop(query + "weight_scale_2"), `weight_scale_2" is missing`},
		{"modelopt-nvfp4", ending("weight_scale_2", 0, 0, 0xc0, 0x7f), `weight_scale_2" is NaN`},
		{"modelopt-nvfp4", ending("weight_scale", 0x7f), `weight_scale" has a value that is NaN`},
		{"compressed-nvfp4", ending("weight_global_scale", 0, 0, 0, 0), `weight_global_scale" is 0`},
		{"compressed-mxfp4", ending("weight_scale", 0xff), `weight_scale" has a value that is NaN`},
		{"compressed-int4", ending("weight_shape", 63, 0, 0, 0, 0, 0, 0, 0), `weight_shape" holds [128 63]`},
		{"compressed-int4-zeros", drop(query + "weight_zero_point"), `weight_zero_point" is missing`},
		{"compressed-w8a8", addTensor(query+"weight_zero_point", "I8", bytes.Repeat([]byte{1}, 128), 128, 1), `weight_zero_point" is not all zeros`},
		{"gptq-int4", ending("g_idx", 2, 0, 0, 0), `g_idx" puts column 63 in group 2, want 0 to 1`},
		{"gptq-int4", ending("g_idx", 0xff, 0xff, 0xff, 0xff), `g_idx" puts column 63 in group -1`},
		{"gptq-int4", ending("g_idx", 0, 0, 0, 0), `g_idx" reorders the columns`},
		{"gptq-int4", setQuantization(`{"checkpoint_format": "gptq_v2"}`), `qzeros" has zero points off the middle`},
		{"gptq-int4", setQuantization(`{"bits": 8}`), `qweight" has the shape [8 128]`},
		{"gptq-int4", setQuantization(`{"quant_method": "awq"}`), `qweight" has the shape [8 128]`},
		{"gptq-int4", addTensor(query+"bias", "F16", bytes.Repeat([]byte{1}, 256), 128), `bias" has no place`},
		{"awq", retyped("scales", "I16"), `scales" is I16`},
		{"awq", drop(query + "qzeros"), `qzeros" is missing`},
	} {
		checkRefused(t, quantized(t, c.name, c.edit), "model.safetensors", `tensor "`+query+c.want)
	}
	checkRefused(t, edited(t, "llama", set(`{"quantization_config": {"quant_method": "awq"}}`)),
		"model.safetensors", "no tensor is quantized, but quantization_config says awq:int4")
}

func TestTheQuantizationFlagMustSuitTheCheckpoint(t *testing.T) {
	for _, c := range []struct{ name, format, suit, others string }{
		{"llama", "", "none int8", "fp8 awq"},
		{"quantized/fp8-block", "fp8", "none fp8", "int8 modelopt gptq"},
		{"quantized/awq", "awq:int4", "awq awq_marlin moe_wna16", "int8 gptq"},
		{"quantized/gptq-int4", "gptq:int4", "gptq gptq_marlin", "awq"},
		{"quantized/auto-round", "auto-round:int4+int8", "auto-round gptq", "awq"},
		{"quantized/compressed-w8a8", "compressed-tensors:int8", "compressed-tensors w8a8_int8", "int8 fp8"},
		{"quantized/compressed-mxfp4", "compressed-tensors:mxfp4", "compressed-tensors mxfp4", "modelopt_fp4"},
		{"quantized/modelopt-fp8", "modelopt:fp8", "modelopt modelopt_fp8 fp8", "modelopt_fp4"},
		{"quantized/modelopt-nvfp4", "modelopt:nvfp4", "modelopt modelopt_fp4", "mxfp4 fp8"},
	} {
		for flag := range strings.FieldsSeq(c.suit) {
			if got := openFolder(t, modeltest.Dir(c.name), model.Options{Quantization: flag}).Quantization; got != c.format {
				t.Errorf("%s with %s is named %q, want %q", c.name, flag, got, c.format)
			}
		}
		for flag := range strings.FieldsSeq(c.others) {
			_, err := model.Open(modeltest.Dir(c.name), model.Options{Quantization: flag})
			if err == nil || !strings.HasPrefix(err.Error(), "--quantization") || !strings.Contains(err.Error(), c.format) {
				t.Errorf("%s with %s: got %v", c.name, flag, err)
			}
		}
	}
}
