package attach

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/observe/adminapi"
)

func startEngine(t *testing.T, kind, model string, flags ...string) *harness.Standin {
	t.Helper()
	return harness.StartStandin(t, kind, append(flags, "--model="+model, "--served-model-name="+harness.ModelName)...)
}

func TestUpAttachesEnginesAndFollowsTheirRestarts(t *testing.T) {
	t.Parallel()
	model, targets := harness.Model(t, nil), filepath.Join(t.TempDir(), "targets.json")
	prefill := startEngine(t, "sglang", model, append(harness.SplitFlags("sglang", discovery.Prefill), "--api-key=hush")...)
	decode := startEngine(t, "sglang", model, append(harness.SplitFlags("sglang", discovery.Decode), "--api-key=hush")...)
	// No hub answers, and the variable is that of the CUDA image.
	r := harness.Up(t, []string{"HF_HUB_OFFLINE=1", "BATON_DEVICE=cuda"}, "--engine-api-key=hush", "--targets-file="+targets,
		"--attach=prefill="+prefill.URL+"/v1/", "--attach", "decode="+strings.TrimPrefix(decode.URL, "http://"))
	wantSplit := func() error {
		answer, err := r.Try(t.Context(), greedy(harness.Prompt(1, 50), 5))
		if err == nil && answer.Timings.Worker("prefill_forward") == answer.Timings.Worker("decode_forward") {
			return fmt.Errorf("the request was not split: %+v", answer.Timings)
		}
		return err
	}
	must(t, wantSplit())
	for _, w := range r.Workers() {
		command, err := exec.Command("ps", "-ww", "-o", "args=", "-p", strconv.Itoa(w.PID)).Output()
		if err != nil || !strings.Contains(string(command), " attach ") || strings.Contains(string(command), "hush") {
			t.Errorf("the worker %s is %q: %v", w.ID, command, err)
		}
	}

	// An engine that comes back in the wrong role must not end the cluster.
	decode = decode.Restart("--disaggregation-mode=prefill")
	harness.Await(t, "the mistake is told twice", func() bool { return r.Exited() || strings.Count(r.Output(), "not as decode") > 1 })
	decode.Restart("--disaggregation-mode=decode")
	harness.Eventually(t, wantSplit)
	harness.Eventually(t, func() error { return wantTargets(t, targets, "decode-0", "prefill-0") })
	r.Stop()
	if strings.Contains(r.Output(), "hush") {
		t.Errorf("the key is in the log:\n%s", r.Output())
	}
}

// wantTargets scrapes each page that the file lists.
func wantTargets(t *testing.T, file string, want ...string) error {
	var groups []struct {
		Targets []string
		Labels  struct{ Job, Instance string }
	}
	text, err := os.ReadFile(file)
	must(t, err)
	must(t, json.Unmarshal(text, &groups))
	var instances []string
	for _, group := range groups {
		instances = append(instances, group.Labels.Instance)
	}
	if slices.Sort(instances); !slices.Equal(instances, want) {
		return fmt.Errorf("the targets are %s", text)
	}
	for _, group := range groups {
		harness.Scrape(t, "http://"+group.Targets[0]+"/metrics").Sum("baton_engine_info", "role="+group.Labels.Job)
	}
	return nil
}

func TestUpTakesItsEnginesFromAVariable(t *testing.T) {
	t.Parallel()
	model := harness.Model(t, nil)
	one, other := startEngine(t, "vllm", model), startEngine(t, "vllm", model)
	r := harness.Up(t, []string{"BATON_ATTACH=decode=" + one.URL + ", decode=" + other.URL, "BATON_MAX_RUNNING_REQUESTS=7"})
	r.Complete(greedy(harness.Prompt(1, 50), 5))
	if len(r.Workers()) != 2 || !strings.Contains(r.Stdout(), "0 prefill and 2 decode") {
		t.Errorf("it has %+v, and said: %s", r.Workers(), r.Stdout())
	}
	var listed adminapi.Workers
	r.Call("GET", "/admin/workers", nil, &listed)
	if got := listed.Workers[0].MaxRunningRequests; got != 7 {
		t.Errorf("a sidecar's batch limit is %d", got)
	}
}

func TestUpRefusesAMistakeInOneSentence(t *testing.T) {
	t.Parallel()
	engine := startEngine(t, "vllm", harness.Model(t, nil), "--api-key=right")
	decode, port := "--attach=decode="+engine.URL, engine.URL[strings.LastIndex(engine.URL, ":")+1:]
	twoPrefills := " --attach=prefill=" + engine.URL + "/a --attach=prefill=" + engine.URL + "/b"
	for args, says := range map[string]string{
		"--attach=" + engine.URL:                           "prefill=URL or decode=URL",
		"--attach=both=" + engine.URL:                      "prefill=URL or decode=URL",
		"--attach=decode=":                                 "URL is not valid",
		"--attach=decode=me:hush@127.0.0.1:" + port:        "must not hold a password",
		"--attach=prefill=" + engine.URL:                   "no decode engine",
		decode + " --attach=prefill=localhost:" + port:     "twice",
		decode + " --port=" + port:                         "another with --port",
		decode + " --prefill=2":                            "--attach prefill=URL",
		decode + " --device=cpu":                           "--device is for Baton's own workers",
		decode + " --max-model-len=99":                     "--context-length is for Baton's own workers",
		decode + " --bootstrap-port=1,2":                   "one for all, or one for each",
		decode + twoPrefills + " --kv-connector=mooncake":  "a port for each",
		"--engine-api-key=hush":                            "is for attached engines",
		decode + " --engine-api-key=hush":                  "--engine-api-key",
		decode + " --targets-file=" + t.TempDir() + "/a/b": "--targets-file",
	} {
		status, output := harness.Run(t, nil, append([]string{"up", "--port=0", "--log-level=error"}, strings.Fields(args)...)...)
		if status != 1 || strings.Count(output, "\n") != 1 || !strings.Contains(output, says) || strings.Contains(output, "hush") {
			t.Errorf("%s: status %d: %s", args, status, output)
		}
	}
}
