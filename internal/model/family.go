package model

import (
	"slices"
	"strings"
)

// family is one model_type. Each has a file, which reads its keys and names its tensors.
type family struct {
	modelType string
	// classes are the values of "architectures" that are this language model.
	classes []string
	// textKey, in a multimodal model, holds the language model's keys.
	textKey string
	// skipped are the prefixes of stored tensors that are no part of the language model.
	skipped []string
	// defaults are what transformers assumes for absent keys. Sizes have none, so that
	// leaving one out is an error, except where published checkpoints rely on them.
	defaults map[string]any
	// parse fills in the layers. It may set any other field of the decoder.
	parse func(keys, *config)
	// flatFingerprint marks the families whose architecture is hashed as a [flatShape].
	flatFingerprint bool
}

func families() []family {
	return []family{
		gemma3(),
		gemma3Text(),
		llama(),
		mistral(),
		qwen2(),
		qwen3(),
		qwen3MoE(),
	}
}

func findFamily(k keys) (family, bool) {
	var supported []string
	modelType := k.text("model_type")
	for _, f := range families() {
		supported = append(supported, f.modelType)
		if f.modelType != modelType {
			continue
		}
		// Another class is another head, or code that ships with the checkpoint.
		for _, class := range k.list("architectures") {
			name, _ := class.(string)
			if !slices.ContainsFunc(f.classes, func(known string) bool { return strings.EqualFold(known, name) }) {
				k.refuse("architectures", "want %s", f.classes[0])
			}
		}
		return f, true
	}
	k.refuse("model_type", "Baton's engine does not run this family. Serve it with vLLM or SGLang, "+
		"and join that engine to the cluster with `baton attach`. The engine runs %s", strings.Join(supported, ", "))
	return family{}, false
}

// languageKeys finds the language model's keys, which a multimodal configuration has within it.
func (f family) languageKeys(outer keys) keys {
	k := outer
	if f.textKey != "" {
		if !outer.has(f.textKey) {
			outer.refuse(f.textKey, "want the language model's configuration")
		}
		k = outer.object(f.textKey).withDefaults(nil)
		if outer.has("tie_word_embeddings") {
			k.values["tie_word_embeddings"] = outer.flag("tie_word_embeddings")
		}
	}
	return k.withDefaults(f.defaults).withDefaults(map[string]any{"hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4})
}

// multimodal is the family that has f as its language model.
func (f family) multimodal(modelType, class string, skipped ...string) family {
	f.modelType, f.classes, f.textKey = modelType, []string{class}, "text_config"
	f.skipped = slices.Concat(f.skipped, skipped)
	return f
}
