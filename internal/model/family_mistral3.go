package model

// mistral3 is the text of Mistral Small 3.1 and its successors.
func mistral3() family {
	f := mistral().multimodal("mistral3", "Mistral3ForConditionalGeneration", "vision_tower.", "multi_modal_projector.")
	f.language, f.parse, f.flatFingerprint = findMistral3Text, parseMistral3, false
	return f
}

// findMistral3Text ties the head only if the language model's own keys say so. The outer key is true
// by default, even beside a head of its own, and so says no more than that the head may be left out.
func findMistral3Text(outer keys) keys {
	k := textKeys(outer)
	if k.has("model_type") && k.text("model_type") != "mistral" {
		k.refuse("model_type", "%s. Here it runs only mistral", attachAdvice)
	}
	mayTie := !outer.has(tieKey) || outer.flag(tieKey)
	k.values[optionalHeadKey], k.values[tieKey] = mayTie, mayTie && outer.object(textKey).flag(tieKey)
	return k
}

func parseMistral3(k keys, c *config) {
	refuseMixedLayers(k, k.countOr("sliding_window", 0))
	parseMistral(k, c)
}
