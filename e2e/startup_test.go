package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

// noEtcd is a socket that does not exist, for commands that must fail before they need one.
func noEtcd(t *testing.T) string { return "--etcd=unix://" + filepath.Join(t.TempDir(), "none") }

func refused(t *testing.T, args []string, mentions ...string) {
	t.Helper()
	status, output := harness.Run(t, nil, args...)
	if status <= 0 {
		t.Errorf("%v: exit status %d", args, status)
	}
	for _, want := range mentions {
		if !strings.Contains(output, want) {
			t.Errorf("%v: the message does not mention %q:\n%s", args, want, output)
		}
	}
}

func TestBadModelFolderIsRefusedByName(t *testing.T) {
	t.Parallel()
	rewritten := func(name string, edit func(string) string) string {
		dir := harness.Model(t, nil)
		content, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		harness.WriteFile(t, dir, name, edit(string(content)))
		return dir
	}
	without := func(name string) string {
		dir := harness.Model(t, nil)
		if err := os.Remove(filepath.Join(dir, name)); err != nil {
			t.Fatal(err)
		}
		return dir
	}
	half := func(s string) string { return s[:len(s)/2] }

	for name, tc := range map[string]struct {
		dir      string
		mentions []string
	}{
		"no config":         {without("config.json"), []string{"config.json"}},
		"no weights":        {without("model.safetensors"), []string{"safetensors"}},
		"no tokenizer":      {without("tokenizer.json"), []string{"tokenizer.json"}},
		"cut-off config":    {rewritten("config.json", half), []string{"config.json"}},
		"cut-off weights":   {rewritten("model.safetensors", half), []string{"model.safetensors"}},
		"cut-off tokenizer": {rewritten("tokenizer.json", half), []string{"tokenizer.json"}},
		"other architecture": {
			harness.Model(t, harness.JSON{"architectures": []string{"MambaForCausalLM"}, "model_type": "mamba"}),
			[]string{"config.json", "amba"},
		},
		"other activation": {harness.Model(t, harness.JSON{"hidden_act": "relu"}), []string{"config.json", "hidden_act"}},
		"missing tensor":   {harness.Model(t, harness.JSON{"num_hidden_layers": 9}), []string{"model.layers."}},
		"wrong shape":      {harness.Model(t, harness.JSON{"intermediate_size": 1024}), []string{"mlp."}},
	} {
		t.Run(name, func(t *testing.T) {
			refused(t, append([]string{"decode", noEtcd(t), "--port=0", "--kv-port=0", "--metrics-port=0"}, harness.WorkerFlags(tc.dir)...), tc.mentions...)
		})
	}
}

func TestBadFlagsAreRefusedByName(t *testing.T) {
	t.Parallel()
	model := "--model=" + harness.Model(t, nil)
	refused(t, []string{"decode", noEtcd(t)}, "--model")
	refused(t, []string{"decode", noEtcd(t), model, "--device=tpu"}, "tpu")
	refused(t, []string{"decode", noEtcd(t), model, "--chunked-prefill-size=-1"}, "--chunked-prefill-size")
	refused(t, []string{"router", noEtcd(t), "--port=0", "--policy=best"}, "best")
	refused(t, []string{"up", model, "--decode=0"}, "--decode")
	refused(t, []string{"up", model, "--prefill=-1"}, "--prefill")
	refused(t, []string{"up", "--prefil=1"}, "--prefill")
}

func TestKubernetesServiceVariablesAreNotSettings(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Env = []string{"BATON_PORT=tcp://127.0.0.1:80", "BATON_METRICS_PORT=tcp://127.0.0.1:90", "BATON_CONTEXT_LENGTH=300", "BATON_MAX_RUNNING_REQUESTS="}
	c.Decode()
	var models struct {
		Data []struct {
			MaxModelLen int `json:"max_model_len"`
		}
	}
	c.Router().Call("GET", "/v1/models", nil, &models)
	if len(models.Data) != 1 || models.Data[0].MaxModelLen != 300 {
		t.Errorf("BATON_CONTEXT_LENGTH was not read: %+v", models)
	}
}
