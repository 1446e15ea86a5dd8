package model_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/hf/safetensors"
	"github.com/baton-serving/baton/internal/model"
	"github.com/baton-serving/baton/internal/model/modeltest"
)

// inText makes edits to the language model's keys, wherever the configuration has them.
func inText(edits ...edit) edit {
	return func(f *folder) {
		text := &folder{config: f.config}
		if inner, ok := f.config["text_config"].(map[string]any); ok {
			text.config = inner
		}
		for _, e := range edits {
			e(text)
		}
	}
}

func replaceInNames(pairs ...string) edit { return rename(strings.NewReplacer(pairs...).Replace) }

// ropeKeys changes keys within rope_scaling.
func ropeKeys(keys string) edit {
	return func(f *folder) { set(keys)(&folder{config: f.config["rope_scaling"].(map[string]any)}) }
}

func TestEachKeyOfAFamilyMovesTheLogprobsAndTheFingerprint(t *testing.T) {
	for _, c := range []struct{ name, keys string }{
		{"gemma4", `{"sliding_window": 39}`},
		{"gemma4", `{"hidden_activation": "silu"}`},
		{"gemma4", `{"final_logit_softcapping": 5}`},
		{"gemma4", `{"rope_parameters": {"sliding_attention": {}, "full_attention":
			{"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.5}}}`},
		{"gemma4-moe", `{"top_k_experts": 3}`},
		{"glm4-moe", `{"partial_rotary_factor": 0.25}`},
		{"glm4-moe", `{"routed_scaling_factor": 2}`},
		{"glm4-moe", `{"norm_topk_prob": false}`},
		{"gpt-oss", `{"swiglu_limit": 5}`},
		{"gpt-oss", `{"swiglu_alpha": 1}`},
		{"gpt-oss", `{"sliding_window": 23}`},
		{"granite-hybrid", `{"position_embedding_type": "rope"}`},
		{"granite-hybrid", `{"time_step_limit": [0.3, 10]}`},
		{"granite", `{"attention_multiplier": 0.01}`},
		{"granite", `{"embedding_multiplier": 10}`},
		{"granite", `{"residual_multiplier": 0.25}`},
		{"granite", `{"logits_scaling": 15}`},
		{"minimax-m2", `{"rotary_dim": 64}`},
		{"mistral3", `{"sliding_window": 50}`},
		{"mixtral", `{"sliding_window": 50}`},
		{"nemotron-h", `{"time_step_limit": [0, 0.1]}`},
		{"nemotron-h", `{"layer_norm_epsilon": 1e-2}`},
		{"nemotron-h-moe", `{"routed_scaling_factor": 4}`},
		{"phi3", `{"original_max_position_embeddings": 256}`},
		{"phi4-mini", `{"sliding_window": 50}`},
		{"qwen2.5-vl", `{"use_sliding_window": true, "max_window_layers": 0}`},
		{"qwen3-next", `{"norm_topk_prob": false}`},
		{"qwen3-next", `{"partial_rotary_factor": 0.5}`},
		{"qwen3.5-moe", `{"num_experts_per_tok": 3}`},
		{"qwen3-vl", `{"rope_scaling": {"rope_type": "yarn", "factor": 4, "mrope_section": [12, 10, 10]}}`},
	} {
		want, dir := modeltest.Expected(t, c.name), edited(t, c.name, inText(set(c.keys)))
		if worst, _ := want.Error(score(t, dir, want.Tokens)); worst <= tolerance {
			t.Errorf("%s with %s is still within %g", c.name, c.keys, worst)
		}
		if fingerprint(t, dir) == fingerprint(t, modeltest.Dir(c.name)) {
			t.Errorf("%s with %s has the same fingerprint", c.name, c.keys)
		}
	}
}

// fuseMixtral stacks the experts as transformers 5 holds them.
func fuseMixtral(f *folder) {
	for layer := range 2 {
		stackExperts(f, fmt.Sprintf("model.layers.%d.block_sparse_moe.experts.", layer), "gate_up_proj", "w1", "w3")
		stackExperts(f, fmt.Sprintf("model.layers.%d.block_sparse_moe.experts.", layer), "down_proj", "w2")
	}
	replaceInNames(".block_sparse_moe.", ".mlp.")(f)
}

// transposeExperts swaps the last two dimensions of each tensor of BF16 experts.
func transposeExperts(f *folder) {
	for name, t := range f.tensors {
		if !strings.Contains(name, ".experts.") {
			continue
		}
		rows, cols := t.Shape[1], t.Shape[2]
		swapped := safetensors.Tensor{DType: t.DType, Shape: []int{t.Shape[0], cols, rows}}
		for expert := range slices.Chunk(t.Data, 2*rows*cols) {
			for i := range rows * cols {
				swapped.Data = append(swapped.Data, expert[2*(i%rows*cols+i/rows):][:2]...)
			}
		}
		f.tensors[name] = swapped
	}
}

func nestText(f *folder) {
	f.config = map[string]any{"model_type": f.config["model_type"], "text_config": f.config, "tie_word_embeddings": false}
	replaceInNames("model.", "model.language_model.", "visual.", "model.visual.")(f)
}

func TestSpellingsOfAFamilyAreOneModel(t *testing.T) {
	for _, c := range []struct {
		about, name string
		edits       []edit
	}{
		{"fused experts", "mixtral", []edit{fuseMixtral, unset("num_local_experts"), set(`{"num_experts": 4}`)}},
		{"fused experts and a fraction", "minimax-m2", []edit{
			fuseMixtral, unset("rotary_dim"), set(`{"rope_parameters": {"partial_rotary_factor": 0.5}}`),
		}},
		{"experts with their outputs first", "qwen3-vl-moe", []edit{transposeExperts}},
		{"LongRoPE as su", "phi3", []edit{ropeKeys(`{"type": "su"}`)}},
		{"LongRoPE as yarn", "phi4-mini", []edit{ropeKeys(`{"type": "yarn"}`)}},
		{"defaults", "glm4-moe", []edit{unset("partial_rotary_factor", "num_nextn_predict_layers", "norm_topk_prob")}},
		{"every group of experts", "glm4-moe", []edit{set(`{"n_group": 2, "topk_group": 2}`)}},
		{"a list of layers", "nemotron-h", []edit{
			unset("hybrid_override_pattern", "num_hidden_layers", "time_step_limit"), replaceInNames("backbone.", "model."),
			set(`{"layers_block_type": ["mamba", "mlp", "linear_attention", "attention", "mlp"]}`),
		}},
		{"as transformers 5.9 saves it", "nemotron-h", []edit{replaceInNames(".embeddings.", ".embedding.")}},
		{"a list of layers", "qwen3-next", []edit{
			unset("full_attention_interval"), set(`{"layer_types": ["linear_attention", "linear_attention", "full_attention"]}`),
		}},
		{"transformers' names", "granite-hybrid", []edit{set(`{"mamba_d_head": 32, "position_embedding_type": "nope"}`), replaceInNames(
			"moe.input_linear.weight", "moe.experts.gate_up_proj", "moe.output_linear.weight", "moe.experts.down_proj", "router.layer", "router"),
		}},
		{"text_config", "qwen2.5-vl", []edit{nestText}},
		{"a head beside a key that ties it", "mistral3", []edit{set(`{"tie_word_embeddings": true}`)}},
		{"per_layer_config", "gemma4-moe", []edit{inText(unset("global_head_dim", "num_global_key_value_heads"),
			set(`{"per_layer_config": {"01": {"head_dim": 512, "num_key_value_heads": 1}}}`))}},
		{"a last layer that is listed as sliding", "gemma4-moe", []edit{inText(set(`{"layer_types": ["sliding_attention", "sliding_attention"]}`))}},
		{"K stored for a layer that borrows it", "gemma4", []edit{duplicate(finalNorm, "model.layers.3.self_attn.k_proj.weight")}},
		{"unified", "gemma4", []edit{set(`{"model_type": "gemma4_unified_text", "architectures": ["Gemma4UnifiedForCausalLM"]}`)}},
	} {
		t.Run(c.name+"/"+c.about, func(t *testing.T) {
			if got, want := fingerprint(t, edited(t, c.name, c.edits...)), fingerprint(t, modeltest.Dir(c.name)); got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
		})
	}
}

func TestTheTensorsDecideWhereTheKeysDisagreeOnTying(t *testing.T) {
	const name, table = "qwen3-vl", "model.language_model.embed_tokens.weight"
	want, outerDefault := score(t, modeltest.Dir(name), shortPrompt), unset("tie_word_embeddings")
	if !reflect.DeepEqual(score(t, edited(t, name, outerDefault), shortPrompt), want) {
		t.Error("without a stored head, the embedding is not used")
	}
	if reflect.DeepEqual(score(t, edited(t, name, outerDefault, duplicate(table, head), flipBit(head)), shortPrompt), want) {
		t.Error("a stored head is not used")
	}
	untied := edited(t, "mistral3", set(`{"tie_word_embeddings": false}`), drop("language_model."+head))
	checkRefused(t, untied, "model.safetensors", `tensor "lm_head.weight" is missing`)
}

func TestAFamilysKeysThatCannotBeHonouredAreRefused(t *testing.T) {
	for _, c := range []struct{ name, keys, want string }{
		{"gemma4", `{"use_bidirectional_attention": "all"}`, "use_bidirectional_attention"},
		{"gemma4", `{"attn_logit_softcapping": 50}`, "attn_logit_softcapping"},
		{"gemma4", `{"num_kv_shared_layers": 3}`, "num_kv_shared_layers"},
		{"gemma4", `{"vocab_size_per_layer_input": 100}`, "vocab_size_per_layer_input"},
		{"gemma4", `{"global_head_dim": 7}`, "global_head_dim"},
		{"gemma4", `{"per_layer_config": {"1": {"sliding_window": 8}}}`, "per_layer_config.1.sliding_window"},
		{"gemma4", `{"per_layer_config": {"3": {"head_dim": 128}}}`, "per_layer_config.3"},
		{"gemma4", `{"per_layer_config": {"4": {}}}`, "per_layer_config.4"},
		{"gemma4", `{"rope_parameters": {"sliding_attention": {}}}`, "rope_parameters.full_attention"},
		{"gemma4", `{"rope_scaling": {"type": "linear", "factor": 2}}`, "rope_scaling"},
		{"gemma4-moe", `{"top_k_experts": 5}`, "text_config.top_k_experts"},
		{"glm4-moe", `{"n_group": 2}`, "topk_group"},
		{"glm4-moe", `{"partial_rotary_factor": 0.01}`, "rope_parameters.partial_rotary_factor"},
		{"gpt-oss", `{"swiglu_limit": 0}`, "swiglu_limit"},
		{"granite-hybrid", `{"position_embedding_type": "alibi"}`, "position_embedding_type"},
		{"granite-hybrid", `{"mamba_n_heads": 6}`, "mamba_d_head"},
		{"nemotron-h", `{"hybrid_override_pattern": "M-X*-"}`, "hybrid_override_pattern"},
		{"nemotron-h", `{"n_groups": 3}`, "n_groups"},
		{"nemotron-h", `{"mamba_hidden_act": "gelu"}`, "mamba_hidden_act"},
		{"nemotron-h", `{"time_step_limit": [1, 0.5]}`, "time_step_limit"},
		{"qwen3-next", `{"linear_conv_kernel_dim": 17}`, "linear_conv_kernel_dim"},
		{"qwen3.5", `{"layer_types": ["sliding_attention", "full_attention"]}`, "text_config.layer_types"},
		{"granite", `{"logits_scaling": 0}`, "logits_scaling"},
		{"minimax-m2", `{"scoring_func": "softmax"}`, "scoring_func"},
		{"minimax-m2", `{"attn_type_list": [1, 0]}`, "attn_type_list"},
		{"minimax-m2", `{"rotary_dim": 128}`, "rotary_dim"},
		{"mixtral", `{"partial_rotary_factor": 0.5}`, "partial_rotary_factor"},
		{"mixtral", `{"sliding_window": 8, "layer_types": ["full_attention", "sliding_attention"]}`, "layer_types"},
		{"phi4-mini", `{"partial_rotary_factor": 1}`, "rope_scaling.short_factor"},
		{"qwen3-vl", `{"use_sliding_window": true}`, "text_config.use_sliding_window"},
		{"qwen3-vl-moe", `{"norm_topk_prob": false}`, "text_config.norm_topk_prob"},
	} {
		checkRefused(t, edited(t, c.name, inText(set(c.keys))), "config.json", c.want+" is ")
	}
}

func TestAMissingFamilyIsSentToAttach(t *testing.T) {
	dirs := []string{edited(t, "mistral3", inText(set(`{"model_type": "ministral3"}`)))}
	for _, modelType := range []string{"deepseek_v3", "kimi_k2", "llama4", "gemma2"} {
		dirs = append(dirs, (&folder{config: map[string]any{"model_type": modelType}}).save(t))
	}
	for _, dir := range dirs {
		if _, err := load(t, dir); err == nil || !strings.Contains(err.Error(), "model_type is ") || !strings.Contains(err.Error(), "`baton attach`") {
			t.Errorf("got %v", err)
		}
	}
}

func TestLongRopeHasItsShortFactorsUpToTheOriginalContext(t *testing.T) {
	const name, original = "phi4-mini", 64
	if after, _ := openFolder(t, modeltest.Dir(name), model.Options{}).LongRope(); after != original {
		t.Errorf("the long factors start after %d tokens, want %d", after, original)
	}
	if after, _ := openFolder(t, modeltest.Dir(name), model.Options{ContextLength: original}).LongRope(); after != 0 {
		t.Errorf("the long factors start after %d tokens, which the context does not reach", after)
	}
	swapped := edited(t, name, func(f *folder) {
		rope := f.config["rope_scaling"].(map[string]any)
		rope["short_factor"], rope["long_factor"] = rope["long_factor"], rope["short_factor"]
	})
	tokens := modeltest.Expected(t, name).Tokens
	long := score(t, modeltest.Dir(name), tokens[:original+1])
	m := modeltest.Load(t, cpu(t), openFolder(t, swapped, model.Options{}), len(tokens), original)
	if !slices.Equal(m.Score(t, tokens[:original]).NextLogprobs, long.NextLogprobs[:original-1]) {
		t.Error("the same factors give other scores as short ones than as long ones")
	}
}

func TestGemma4sGroupsHaveTheirOwnHeadsAndNoPagesForLayersThatBorrow(t *testing.T) {
	for name, want := range map[string][]backend.KVLayout{
		"gemma4":     {{Layers: 1, KVHeads: 1, HeadDim: 128, PageSize: 8}, {Layers: 1, KVHeads: 1, HeadDim: 64, PageSize: 8, Window: 40}},
		"gemma4-moe": {{Layers: 1, KVHeads: 1, HeadDim: 512, PageSize: 8}, {Layers: 1, KVHeads: 2, HeadDim: 64, PageSize: 8, Window: 40}},
	} {
		if got := openFolder(t, modeltest.Dir(name), model.Options{}).KVLayouts(8); !slices.Equal(got, want) {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
	}
}
