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

// tolerance is how far a log probability may be from that of transformers in float32.
const tolerance = 0.05

func score(t *testing.T, dir string, tokens []int32) modeltest.Scores {
	t.Helper()
	return modeltest.Score(t, cpu(t), openFolder(t, dir, model.Options{}), tokens, 37)
}

func checkAgainstTransformers(t *testing.T, name, dir string) {
	t.Helper()
	want := modeltest.Expected(t, name)
	got := score(t, dir, want.Tokens)
	worst, mean := want.Error(got)
	t.Logf("error: worst %.4f, mean %.5f; transformers in BF16: %.4f, %.5f", worst, mean, want.BF16MaxError, want.BF16MeanError)
	if worst > tolerance {
		t.Errorf("log probabilities are up to %g from transformers', want at most %g", worst, tolerance)
	}
}

func TestLogprobsMatchTransformers(t *testing.T) {
	for _, name := range modeltest.Names() {
		t.Run(name, func(t *testing.T) { checkAgainstTransformers(t, name, modeltest.Dir(name)) })
	}
}

// Random checkpoints are evidence only if getting a detail wrong would show in them.
func TestEachDetailMovesTheLogprobs(t *testing.T) {
	for _, c := range []struct{ name, keys string }{
		{"llama", `{"rope_theta": 11000}`},
		{"llama", `{"rms_norm_eps": 1e-2}`},
		{"llama", `{"hidden_act": "gelu_pytorch_tanh"}`},
		{"llama3-rope", `{"rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 3,
			"original_max_position_embeddings": 128}}`},
		{"llama-yarn", `{"rope_parameters": {"rope_type": "yarn", "rope_theta": 20000, "factor": 16, "truncate": false,
			"original_max_position_embeddings": 256}}`},
		{"llama-linear-bias", `{"rope_scaling": null}`},
		{"qwen2-window", `{"max_window_layers": 0}`},
		{"qwen3-moe", `{"norm_topk_prob": false}`},
		{"qwen3-moe", `{"num_experts_per_tok": 3}`},
		{"mistral", `{"sliding_window": 33}`},
		{"gemma3", `{"sliding_window": 39}`},
		{"gemma3", `{"query_pre_attn_scalar": 64}`},
		{"gemma3", `{"rope_local_base_freq": 100000}`},
		{"gemma3", `{"rope_scaling": null}`},
	} {
		want, dir := modeltest.Expected(t, c.name), edited(t, c.name, set(c.keys))
		if worst, _ := want.Error(score(t, dir, want.Tokens)); worst <= tolerance {
			t.Errorf("%s with %s is still within %g", c.name, c.keys, worst)
		}
		if fingerprint(t, dir) == fingerprint(t, modeltest.Dir(c.name)) {
			t.Errorf("%s with %s has the same fingerprint", c.name, c.keys)
		}
	}
}

func TestFingerprintSeesOneBitOfAnyTensor(t *testing.T) {
	const name = "qwen3-moe"
	set := must(safetensors.Open(modeltest.Dir(name)))
	defer set.Close()
	original := fingerprint(t, modeltest.Dir(name))
	for tensor := range set.Tensors {
		got := fingerprint(t, edited(t, name, flipBit(tensor)))
		if got.Weights == original.Weights {
			t.Errorf("a change to %s goes unseen", tensor)
		}
		if got.Weights = original.Weights; got != original {
			t.Errorf("a change to %s shows in the wrong part: %+v", tensor, got)
		}
	}
}

// Workers of neighbouring releases pair only while these stay as they are.
func TestFingerprintIsStable(t *testing.T) {
	for name, parts := range map[string]struct{ weights, positions, architecture string }{
		"llama":             {"8d927ddd5dda8c54af1f60f14a3f7cd0", "default theta=10000", "4d0125ae6572629e"},
		"llama3-rope":       {"47347291b3c9ebf0677d04e38c4160fe", "llama3 theta=500000 factor=8 original=128 turns=1..4", "b5563606d05fe6d0"},
		"llama-yarn":        {"cfa6eedd0047eac35f5e914a0f378ca5", "yarn theta=20000 factor=16 original=256 turns=1..32 truncate=true gain=1.2772589", "b5563606d05fe6d0"},
		"llama-linear-bias": {"de1a38a38f302f3350bbd4f7c88ae3f9", "linear theta=10000 factor=4", "9cdbe9c8752dc21e"},
		"qwen2":             {"e018cdeee2e0a93a1cb89faf4d0d7fa1", "default theta=1e+06", "2bd7f88a574ae4bf"},
		"qwen2-window":      {"c85c2fcf9d73d2998ef3b021eea954ef", "default theta=10000; default theta=10000", "255708c13c6112e4"},
		"qwen3":             {"9e8c7d0b57c049aaca79705c6a78ede5", "default theta=1e+06", "bbc45d5a48e273b6"},
		"qwen3-moe":         {"b029f5576b38001534d512c4e558a3f9", "default theta=10000", "348a9db359e0dfc7"},
		"mistral":           {"3f2b24c9e4f0af7fe28433baf4867092", "default theta=10000", "80a3b6ec43bcd2dc"},
		"gemma3":            {"dd7252b6b5f38352185899d5816b6a47", "linear theta=100000 factor=8; default theta=1000", "ce4b09968e981bb6"},
	} {
		want := model.Fingerprint{Weights: "xxh3:" + parts.weights, PositionEncoding: parts.positions, Architecture: "xxh3:" + parts.architecture}
		if got := fingerprint(t, modeltest.Dir(name)); got != want {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
	}
}

func TestLayerGroups(t *testing.T) {
	group := func(layers, window int) backend.KVLayout {
		return backend.KVLayout{Layers: layers, KVHeads: 1, HeadDim: 64, PageSize: 8, Window: window}
	}
	for _, c := range []struct {
		name, keys string
		want       []backend.KVLayout
	}{
		{"qwen2", `{}`, []backend.KVLayout{group(2, 0)}},
		{"mistral", `{}`, []backend.KVLayout{group(2, 32)}},
		{"mistral", `{"sliding_window": null}`, []backend.KVLayout{group(2, 0)}},
		{"mistral", `{"sliding_window": 4096}`, []backend.KVLayout{group(2, 0)}},
		{"gemma3", `{}`, []backend.KVLayout{group(1, 0), group(2, 40)}},
	} {
		if got := openFolder(t, edited(t, c.name, set(c.keys)), model.Options{}).KVLayouts(8); !slices.Equal(got, c.want) {
			t.Errorf("%s with %s: got %+v, want %+v", c.name, c.keys, got, c.want)
		}
	}
}

func TestAttachRefusesTheWrongPools(t *testing.T) {
	d, c := cpu(t), openFolder(t, modeltest.Dir("gemma3"), model.Options{})
	m := must(c.Load(d, smallLimits(c)))
	full, window := must(d.NewKVPool(c.KVLayouts(16)[0], 1)), must(d.NewKVPool(c.KVLayouts(16)[1], 1))
	if m.Attach() == nil || m.Attach(full) == nil || m.Attach(window, full) == nil {
		t.Error("pools that do not fit the model were attached")
	}
}

func TestContextLength(t *testing.T) {
	dir := modeltest.Dir("qwen3")
	if got := openFolder(t, dir, model.Options{ContextLength: 100}).ContextLength; got != 100 {
		t.Errorf("got %d, want the 100 asked for", got)
	}
	if _, err := model.Open(dir, model.Options{ContextLength: 4097}); err == nil || !strings.Contains(err.Error(), "1 to 4096") {
		t.Errorf("a context past the model's: got %v", err)
	}
	stretched := edited(t, "qwen3", set(`{"rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 2048}}`))
	if got := openFolder(t, stretched, model.Options{}).ContextLength; got != 8192 {
		t.Errorf("with YaRN: got %d, want 8192", got)
	}
}

func configOnly(f *folder) { f.shards = 0 }

func TestDummyWeightsAreRepeatableAndNeedNoFile(t *testing.T) {
	tokens := modeltest.Expected(t, "llama").Tokens[:32]
	for _, name := range []string{"qwen2", "qwen3-moe", "gemma3"} {
		c := openFolder(t, edited(t, name, configOnly), model.Options{LoadFormat: model.Dummy})
		first, second := modeltest.Score(t, cpu(t), c, tokens, 32), modeltest.Score(t, cpu(t), c, tokens, 5)
		if !reflect.DeepEqual(first, second) {
			t.Errorf("%s: two loads differ", name)
		}
		if low, high := slices.Min(first.NextLogprobs), slices.Max(first.NextLogprobs); math.IsNaN(float64(low)) || low < -30 || low == high {
			t.Errorf("%s: log probabilities run from %g to %g", name, low, high)
		}
	}
}

// The counts are those of transformers for the same configurations.
func TestPublishedShapesHaveTheirParameterCounts(t *testing.T) {
	for keys, want := range map[string]int64{
		`{"model_type": "llama", "vocab_size": 128256, "hidden_size": 4096, "intermediate_size": 14336,
			"num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8}`: 8_030_261_248,
		`{"model_type": "qwen3_moe", "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144,
			"num_hidden_layers": 48, "num_attention_heads": 32, "head_dim": 128, "num_experts": 128,
			"moe_intermediate_size": 768}`: 30_532_122_624,
		`{"model_type": "gemma3", "text_config": {"hidden_size": 2560, "intermediate_size": 10240,
			"num_hidden_layers": 34, "sliding_window": 1024}}`: 3_880_263_168,
	} {
		c := openFolder(t, (&folder{config: object(keys)}).save(t), model.Options{LoadFormat: model.Dummy})
		if c.Parameters != want {
			t.Errorf("%s has %d parameters, want %d", c.Architecture, c.Parameters, want)
		}
		limits := smallLimits(c)
		if full, int8 := c.DeviceBytes(backend.QuantizeNone, limits), c.DeviceBytes(backend.QuantizeInt8, limits); full/want != 2 || int8/want != 1 {
			t.Errorf("%s needs %d bytes, or %d in int8", c.Architecture, full, int8)
		}
	}
}
