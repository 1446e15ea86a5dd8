package model_test

import (
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/model"
	"github.com/baton-serving/baton/internal/model/modeltest"
)

func TestOverridesGiveTheModelOfAnEditedConfig(t *testing.T) {
	const linear = `{"rope_type": "linear", "factor": 2}`
	byLayerType := []edit{unset("rope_theta", "rope_scaling"), set(`{"rope_parameters": {
		"full_attention": {"rope_type": "linear", "factor": 8, "rope_theta": 1e5}, "sliding_attention": {"rope_theta": 1e3}}}`)}
	for _, c := range []struct {
		name      string
		saved     []edit
		overrides model.Overrides
		same      []edit
	}{
		{"llama", nil, `{"rms_norm_eps": 0.001}`, []edit{set(`{"rms_norm_eps": 0.001}`)}},
		{"llama3-rope", nil, `{"rope_scaling": null}`, []edit{unset("rope_scaling")}},
		{"llama3-rope", nil, `{"rope_parameters": ` + linear + `}`, []edit{set(`{"rope_scaling": ` + linear + `}`)}},
		{"llama-yarn", nil, `{"rope_scaling": ` + linear + `}`, []edit{set(`{"rope_theta": 20000, "rope_parameters": ` + linear + `}`)}},
		{"llama-yarn", nil, `{"rope_theta": 500}`, []edit{
			set(`{"rope_parameters": {"rope_type": "yarn", "rope_theta": 500, "factor": 16, "original_max_position_embeddings": 256}}`),
		}},
		{"gemma3", byLayerType, `{"rope_scaling": ` + linear + `}`, []edit{set(`{"rope_scaling": ` + linear + `}`)}},
		{"gemma3", []edit{multimodal("model.language_model.")}, `{"text_config": {"rope_theta": 500}}`, []edit{set(`{"rope_theta": 500}`)}},
	} {
		dir := edited(t, c.name, c.saved...)
		checkpoint := openFolder(t, dir, model.Options{Overrides: c.overrides})
		m := must(checkpoint.Load(cpu(t), smallLimits(checkpoint)))
		if want := fingerprint(t, edited(t, c.name, c.same...)); m.Fingerprint != want || want == fingerprint(t, dir) {
			t.Errorf("%s with %s: got %+v, want %+v, which must not be the saved model's", c.name, c.overrides, m.Fingerprint, want)
		}
		if _, err := m.CheckWeights(t.Context(), dir); err != nil {
			t.Errorf("%s with %s cannot take weights that were saved as its own were: %v", c.name, c.overrides, err)
		}
	}
}

func TestBadOverridesAreRefusedByKey(t *testing.T) {
	for _, c := range []struct{ dir, overrides, want string }{
		{modeltest.Dir("llama"), `[1]`, "JSON object"},
		{modeltest.Dir("llama"), `{"rope_scaling": {"rope_type": "spiral"}}`, "rope_scaling.rope_type"},
		{edited(t, "gemma3", multimodal("model.language_model.")), `{"max_position_embeddings": 99}`, "text_config"},
	} {
		_, err := model.Open(c.dir, model.Options{Overrides: model.Overrides(c.overrides)})
		if err == nil || !strings.Contains(err.Error(), "--hf-overrides") || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.overrides, err, c.want)
		}
	}
}
