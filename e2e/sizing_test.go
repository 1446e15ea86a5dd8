package e2e

import (
	"crypto/sha1"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cli/fit/fittest"
	"github.com/baton-serving/baton/internal/hf/text/texttest"
)

// largeHub serves a 70B model under any name, and counts the requests for its weights, which it lacks.
// A file that is empty in more is left out.
func largeHub(t *testing.T, quantization string, more map[string]string) (env []string, weightRequests *atomic.Int32) {
	config, err := os.ReadFile(filepath.Join(fittest.Llama70B(t, quantization), "config.json"))
	if err != nil {
		t.Fatal(err)
	}
	files := texttest.Files()
	files["config.json"], files["1.safetensors"] = config, nil
	files["model.safetensors.index.json"] = []byte(`{"weight_map": {"lm_head.weight": "1.safetensors"}}`)
	for name, content := range more {
		if files[name] = []byte(content); content == "" {
			delete(files, name)
		}
	}
	weightRequests = new(atomic.Int32)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch name := path.Base(r.URL.Path); {
		case strings.HasPrefix(r.URL.Path, "/api/"):
			var siblings []harness.JSON
			for name := range files {
				siblings = append(siblings, harness.JSON{"rfilename": name})
			}
			_ = json.NewEncoder(w).Encode(harness.JSON{"sha": strings.Repeat("a", 40), "siblings": siblings})
		case strings.HasSuffix(name, ".safetensors"):
			weightRequests.Add(1)
			http.NotFound(w, r)
		default:
			w.Header().Set("Etag", fmt.Sprintf(`"%x"`, sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(files[name]), files[name]))))
			w.Header().Set("Content-Length", fmt.Sprint(len(files[name])))
			_, _ = w.Write(files[name])
		}
	}))
	t.Cleanup(server.Close)
	return []string{"HF_ENDPOINT=" + server.URL, "HF_HUB_CACHE=" + t.TempDir(), "HF_HUB_OFFLINE=0"}, weightRequests
}

func TestAModelIsJudgedBeforeItsWeightsAreAskedFor(t *testing.T) {
	t.Parallel()
	env, weightRequests := largeHub(t, "null", map[string]string{"hf_quant_config.json": `{"quantization": {"quant_algo": "FP8"}}`})
	for _, c := range []struct {
		line   string
		status int
		want   string
	}{
		{"doctor --gpu-memory 80GB -tp 2", 0, "modelopt:fp8, 72.7 GB"},
		{"doctor --gpu-memory 82GiB", 0, "too few for most requests"},
		{"doctor --gpu-memory 24GiB", 1, "recommended                --tensor-parallel-size 8 --kv-cache-dtype auto"},
		{"doctor --gpu-memory 80GiB --gpu-count 2 -tp 4", 1, "these flags need 4 cards, but --gpu-count is 2"},
		{"doctor --gpu-memory 80GiB -tp 3", 1, "use 1, 2, 4, 8"},
		{"doctor --gpu-memory 80GB", 1, "; try --tensor-parallel-size 2 --kv-cache-dtype auto"},
		{"doctor --gpu-memory 82GiB --max-model-len 32768", 1, "not the 32768 of --context-length; try --tensor-parallel-size 2"},
		{"doctor --gpu-memory 80GiB -tp 2 --max-model-len 32768 --kv-cache-dtype FP8", 0, "yes, with"},
		{"doctor --gpu-memory 80GiB -tp 2 --max-total-tokens 9999999", 1, "too few for it with --max-total-tokens 9999999"},
		{"doctor --gpu-memory 80", 2, "with its unit"},
		{"doctor --device cpu --memory-share 0.001", 1, "it would fit 2 cards of 80 GiB"},
		{"up --port 0 --device cpu --memory-share 0.001", 1, "it would fit 2 cards of 80 GiB"},
		{"up --port 0 --device cpu --decode-tp-size 3", 1, "--decode-tensor-parallel-size 3 cannot divide"},
	} {
		status, output := harness.Run(t, env, append(strings.Fields(c.line), "--model=acme/large")...)
		if status != c.status || !strings.Contains(output, c.want) || weightRequests.Load() != 0 {
			t.Errorf("%s: want %d and %q, got %d after %d requests for weights:\n%s", c.line, c.status, c.want, status, weightRequests.Load(), output)
		}
	}
	if harness.Run(t, env, "pull", "acme/large"); weightRequests.Load() == 0 {
		t.Error("the hub does not count requests for weights")
	}
}

func TestAMissingFamilyPointsToAttachBeforeItsWeightsAreAskedFor(t *testing.T) {
	t.Parallel()
	etcd := " --etcd=" + harness.New(t).Etcd.Address()
	for want, files := range map[string]map[string]string{
		`"deepseek_v3".*baton attach`: {"config.json": `{"model_type": "deepseek_v3"}`},
		`"kimi_k2".*baton attach`:     {"config.json": `{"model_type": "kimi_k2"}`, "tokenizer.json": ""},
		`it has no tokenizer.json`:    {"tokenizer.json": ""},
	} {
		env, weightRequests := largeHub(t, "null", files)
		for _, line := range []string{"doctor", "decode" + etcd, "prefill -tp 2" + etcd} {
			status, output := harness.Run(t, env, append(strings.Fields(line), "--device=cpu", "--model=acme/large")...)
			if status != 1 || !regexp.MustCompile(want).MatchString(output) || weightRequests.Load() != 0 {
				t.Errorf("%s: want %s, got %d after %d requests for weights:\n%s", line, want, status, weightRequests.Load(), output)
			}
		}
	}
}

func TestDoctorSaysWhatTheManualShows(t *testing.T) {
	t.Parallel()
	env, _ := largeHub(t, fittest.FP8, nil)
	status, output := harness.Run(t, env, strings.Fields(fittest.Example(t, "baton doctor"))[1:]...)
	if status != 0 || !strings.Contains(output, fittest.Example(t, "Model RedHatAI")) {
		t.Errorf("baton exited with %d, and docs/large-models.md should have:\n%s", status, output)
	}
}

func TestUpGivesEachRoleItsSizeAndThePoolThatDoctorForetold(t *testing.T) {
	t.Parallel()
	flags := []string{"--model=" + harness.Model(t, nil), "--served-model-name=" + harness.ModelName, "--device=cpu", "--kv-cache-dtype=fp8", "--context-length=1000"}
	split := harness.Up(t, nil, append(flags, "--prefill-tp-size=2", "--local-prefill=never")...)
	whole := harness.Up(t, nil, append(flags, "--prefill=0")...)
	request := harness.Completion(harness.Prompt(1, 200), 20, harness.JSON{"logprobs": 3})
	answer := split.Complete(request)
	same(t, answer, whole.Complete(request))
	if answer.Timings.Worker("decode_transfer") == "" {
		t.Errorf("the request was not split: %+v", answer.Timings)
	}

	_, report := harness.Run(t, nil, slices.Concat([]string{"doctor", "-tp=2"}, flags)...)
	tokens := regexp.MustCompile(`yes, with (\d+) KV tokens`).FindStringSubmatch(report)
	if tokens == nil {
		t.Fatalf("doctor has no verdict:\n%s", report)
	}
	for name, size := range map[string]int{"prefill-0": 2, "decode-0": 1} {
		ready := regexp.MustCompile(fmt.Sprintf(`worker ready" process=%s .* tensor_parallel_size=%d kv_tokens=%s kv_cache_dtype=fp8 quantization=none `, name, size, tokens[1]))
		harness.Await(t, "the log matches "+ready.String(), func() bool { return ready.MatchString(split.Output()) })
	}
}
