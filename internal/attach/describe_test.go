package attach

import (
	"testing"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/cluster/fingerprint"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

func TestWhichEnginesPair(t *testing.T) {
	type edit func(*Config, *driver.Info)
	of := func(change edit) *batonv1.Fingerprint {
		var cfg Config
		info := driver.Info{Engine: &batonv1.Engine{Kind: "vllm"}, Source: "Qwen/Qwen3-8B", Transport: "nixl"}
		change(&cfg, &info)
		return cfg.describe(info, textFiles{}).GetModel().GetFingerprint()
	}
	from := func(source string) edit { return func(_ *Config, info *driver.Info) { info.Source = source } }
	for name, c := range map[string]struct {
		change edit
		pairs  bool
	}{
		"a folder of the same name": {from("/mnt/models/qwen3-8b/"), true},
		"the hub's cached copy":     {from("/root/.cache/huggingface/hub/models--Qwen--Qwen3-8B/snapshots/0123abc"), true},
		"the operator's word":       {func(cfg *Config, info *driver.Info) { cfg.WeightsName, info.Source = "Qwen3-8B", "/weights" }, true},
		"another checkpoint":        {from("/runs/Qwen3-8B/step-200"), false},
		"updated weights":           {func(_ *Config, info *driver.Info) { info.WeightVersion = "2" }, false},
		"another kind":              {func(_ *Config, info *driver.Info) { info.Engine.Kind = "sglang" }, false},
		"another transport":         {func(_ *Config, info *driver.Info) { info.Transport = "mooncake" }, false},
	} {
		if differences := fingerprint.Differences(of(from("Qwen/Qwen3-8B")), of(c.change)); (len(differences) == 0) != c.pairs {
			t.Errorf("%s: they differ in %q", name, differences)
		}
	}
}

func TestTheVocabularyIsReadFromAnyConfig(t *testing.T) {
	for config, want := range map[string]int{
		`{"vocab_size": 7}`:                                 7,
		`{"text_config": {"vocab_size": 8}}`:                8,
		`{"limit": [-Infinity, Infinity], "vocab_size": 9}`: 9,
		"\ufeff" + `{"architectures": 1, "vocab_size": 10}`: 10,
		``: 0,
	} {
		if _, got := readConfig([]byte(config)); got != want {
			t.Errorf("%s: got %d, want %d", config, got, want)
		}
	}
}
