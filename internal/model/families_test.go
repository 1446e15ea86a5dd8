package model_test

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/zeebo/xxh3"

	"github.com/baton-serving/baton/internal/backend"
	cpudevice "github.com/baton-serving/baton/internal/backend/cpu"
	"github.com/baton-serving/baton/internal/model"
	"github.com/baton-serving/baton/internal/model/modeltest"
)

func TestFamiliesMatchTransformers(t *testing.T) {
	for _, name := range modeltest.Families() {
		t.Run(name, func(t *testing.T) { checkAgainstTransformers(t, name, modeltest.Dir(name)) })
	}
}

func TestFamiliesKeepTheirBitsUnderChunkingAndRanks(t *testing.T) {
	for _, name := range modeltest.Families() {
		t.Run(name, func(t *testing.T) {
			tokens := modeltest.Expected(t, name).Tokens
			c := openFolder(t, modeltest.Dir(name), model.Options{})
			want := modeltest.Score(t, cpu(t), c, tokens, len(tokens))
			for _, chunk := range []int{1, 16, 37} {
				if !reflect.DeepEqual(modeltest.Score(t, cpu(t), c, tokens, chunk), want) {
					t.Errorf("chunks of %d tokens change the bits", chunk)
				}
			}
			ranks := cpuWith(t, cpudevice.Options{Ranks: 2, Threads: 2})
			if !reflect.DeepEqual(modeltest.Score(t, ranks, c, tokens, 50), want) {
				t.Error("two ranks change the bits")
			}
		})
	}
}

// The checkpoints have too few heads for four ranks, so this takes random weights.
func TestFamiliesKeepTheirBitsWithFourRanksInEveryPrecision(t *testing.T) {
	fourHeads := func(f *folder) {
		if f.config["head_dim"] == nil {
			f.config["head_dim"] = f.config["hidden_size"].(float64) / f.config["num_attention_heads"].(float64)
		}
		set(`{"num_attention_heads": 4, "linear_num_key_heads": 4, "linear_num_value_heads": 8, "n_groups": 4, "mamba_n_groups": 4}`)(f)
	}
	for _, name := range modeltest.Families() {
		t.Run(name, func(t *testing.T) {
			tokens, dir := modeltest.Expected(t, name).Tokens[:70], edited(t, name, configOnly, inText(fourHeads))
			for kv, q := range map[backend.KVType]backend.Quantization{backend.KV16: backend.QuantizeNone, backend.KVFP8: backend.QuantizeInt8} {
				c := openFolder(t, dir, model.Options{LoadFormat: model.Dummy, KV: kv})
				if c.Quantization != "" {
					q = backend.QuantizeNone
				}
				run := func(ranks, chunk int) modeltest.Scores {
					return modeltest.Score(t, cpuWith(t, cpudevice.Options{Threads: 1, Ranks: ranks, Quantization: q}), c, tokens, chunk)
				}
				if want := run(1, len(tokens)); !reflect.DeepEqual(run(2, 50), want) || !reflect.DeepEqual(run(4, 23), want) {
					t.Errorf("with %v KV and the quantization %q, ranks change the bits", kv, q)
				}
			}
		})
	}
}

func TestLongRopesShortFactorsMatchTransformers(t *testing.T) {
	for _, name := range []string{"phi3", "phi4-mini"} {
		checkAgainstTransformers(t, name+"-short", modeltest.Dir(name))
	}
}

// These hashes have the names of the parts' fields in them. Workers of neighbouring releases pair only while they stay as they are.
func TestFamiliesFingerprintsAreStable(t *testing.T) {
	want := map[string]string{
		"gemma4":         "7f871b06ebbe6ef0",
		"gemma4-moe":     "07315661e7aea61f",
		"glm4-moe":       "c3ab83c283d0b21e",
		"granite":        "25d1a020644571f4",
		"minimax-m2":     "9e60c1c8498f8e91",
		"mistral3":       "a0be47bcb5341d8c",
		"mixtral":        "5b3dfb43953132d8",
		"phi3":           "2b502f2545d0c0bb",
		"phi4-mini":      "168592fc7b172c40",
		"qwen2.5-vl":     "fffe7630c0ce6c29",
		"qwen3-vl":       "e516dab32f0eebec",
		"qwen3-vl-moe":   "8f667c84dd7b4c62",
		"gpt-oss":        "1a93d02987a5237e",
		"gpt-oss-mxfp4":  "fc833900c1c75da6",
		"qwen3-next":     "f208e28b6dffa27d",
		"qwen3.5":        "0bd6e8fa60526223",
		"qwen3.5-moe":    "eb7185310c76ba54",
		"nemotron-h":     "4a7c9894484b037f",
		"nemotron-h-moe": "e7595a60eb88a550",
		"granite-hybrid": "ef496fa7a62dedba",
	}
	for _, name := range modeltest.Families() {
		f := fingerprint(t, modeltest.Dir(name))
		if got := fmt.Sprintf("%016x", xxh3.HashString(f.Weights+f.PositionEncoding+f.Architecture)); got != want[name] {
			t.Errorf("%s: %+v hashes to %s, want %s", name, f, got, want[name])
		}
	}
}
