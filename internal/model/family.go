package model

import (
	"slices"
	"strings"
)

const (
	// textKey holds the language model's keys in a multimodal configuration.
	textKey = "text_config"
	tieKey  = "tie_word_embeddings"
	// optionalHeadKey is in no file. A [family.language] sets it for [config.headOptional].
	optionalHeadKey = "optional head"

	attachAdvice = "Baton's engine does not run this family. Serve it with vLLM or SGLang, and join that engine to the cluster with `baton attach`"
)

// family is one model_type. Each has a file, which reads its keys and names its tensors.
type family struct {
	modelType string
	// classes are the values of "architectures" that are this language model.
	classes []string
	// language, unless nil, finds the language model's keys within those of a multimodal model.
	language func(outer keys) keys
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
		gemma4(),
		gemma4Text(),
		gemma4Unified(),
		gemma4UnifiedText(),
		glm4MoE(),
		gptOSS(),
		granite(),
		graniteHybrid(),
		llama(),
		miniMaxM2(),
		mistral(),
		mistral3(),
		mixtral(),
		nemotronH(),
		phi3(),
		qwen2(),
		qwen25VL(),
		qwen2VL(),
		qwen3(),
		qwen35(),
		qwen35MoE(),
		qwen35MoEText(),
		qwen35Text(),
		qwen3MoE(),
		qwen3Next(),
		qwen3VL(),
		qwen3VLMoE(),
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
	k.refuse("model_type", "%s. Baton's engine runs %s", attachAdvice, strings.Join(supported, ", "))
	return family{}, false
}

// languageKeys gives the language model's keys, with their defaults.
func (f family) languageKeys(k keys) keys {
	if f.language != nil {
		k = f.language(k)
	}
	return k.withDefaults(f.defaults).withDefaults(map[string]any{"hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4})
}

// textKeys gives the keys within text_config, where the outer tie_word_embeddings wins.
func textKeys(outer keys) keys {
	if !outer.has(textKey) {
		outer.refuse(textKey, "want the language model's configuration")
	}
	k := outer.object(textKey).withDefaults(nil)
	if outer.has(tieKey) {
		k.values[tieKey] = outer.flag(tieKey)
	}
	return k
}

// multimodal is the family that has f as its language model.
func (f family) multimodal(modelType, class string, skipped ...string) family {
	f.modelType, f.classes = modelType, []string{class}
	tiedByDefault := f.defaults[tieKey] == true
	f.language = func(outer keys) keys {
		k := textKeys(outer)
		// Transformers 4 heeds the inner key, and 5 the outer one's default. So the tensors decide.
		if !outer.has(tieKey) && k.has(tieKey) && k.flag(tieKey) != tiedByDefault {
			k.values[tieKey], k.values[optionalHeadKey] = false, true
		}
		return k
	}
	f.skipped = slices.Concat(f.skipped, skipped)
	return f
}
