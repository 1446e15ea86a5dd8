package model

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/baton-serving/baton/internal/hf/pyjson"
)

// Overrides is a JSON object whose keys replace those of config.json. It may be empty.
type Overrides string

// Check reports a mistake that needs no model to be seen.
func (o Overrides) Check() error {
	_, err := o.parse()
	return err
}

func (o Overrides) parse() (values map[string]any, err error) {
	if o != "" && pyjson.Unmarshal([]byte(o), &values) != nil {
		return nil, fmt.Errorf("--hf-overrides must be a JSON object, not %.80s", o)
	}
	return values, nil
}

// Apply returns the text of a config.json with the overrides in it.
func (o Overrides) Apply(text []byte) ([]byte, error) {
	changes, err := o.parse()
	if err != nil || len(changes) == 0 {
		return text, err
	}
	k, err := parseKeys(text)
	if err != nil {
		return nil, err
	}
	if inner, ok := k.values[textKey].(map[string]any); ok {
		for _, key := range slices.Sorted(maps.Keys(changes)) {
			_, outer := k.values[key]
			if _, inside := inner[key]; !outer && (inside || strings.HasPrefix(key, "rope_") || key == "max_position_embeddings") {
				return nil, fmt.Errorf(`%s would change nothing, since this model reads it from text_config: write {"text_config": {%[1]q: …}}`, key)
			}
		}
	}
	override(k.values, changes)
	return json.Marshal(k.values)
}

// override replaces values whole, as vLLM does, except that it goes into a part's own configuration.
func override(config, changes map[string]any) {
	releaseRope(config, changes)
	for key, change := range changes {
		part, isObject := config[key].(map[string]any)
		if partChanges, ok := change.(map[string]any); ok && isObject && strings.HasSuffix(key, "_config") && key != "quantization_config" {
			override(part, partChanges)
		} else {
			config[key] = change
		}
	}
}

// releaseRope removes what would contradict the changes in the other spelling of RoPE's settings,
// so that they work whichever release of transformers saved the file.
func releaseRope(config, changes map[string]any) {
	_, theta := changes["rope_theta"]
	_, scaling := changes["rope_scaling"]
	_, whole := changes["rope_parameters"]
	if !theta && !scaling && !whole {
		return
	}
	holder, key := config, "rope_parameters"
	if byType, _ := config[key].(map[string]any); byType["full_attention"] != nil {
		holder, key = byType, "full_attention"
	}
	if saved, _ := holder[key].(map[string]any); saved["rope_theta"] != nil {
		config["rope_theta"] = saved["rope_theta"]
		delete(saved, "rope_theta")
	}
	if scaling || whole {
		delete(holder, key)
		delete(config, "rope_scaling")
	}
}
