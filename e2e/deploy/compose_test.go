//go:build deploy

package deploy

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

func compose(args ...string) []string {
	return append([]string{"docker-compose", "--env-file=/dev/null", "--file=compose.yaml"}, args...)
}

// TestCompose follows one cluster through its life, so each step needs those before it.
func TestCompose(t *testing.T) {
	sh := startEngine(t).with("HF_ENDPOINT="+hubURL, "BATON_SERVED_MODEL_NAME="+harness.ModelName)
	hub := startHub(t, "")
	// As on a company's laptop, Docker gives every container a proxy that cannot reach the others.
	settings := t.TempDir()
	harness.WriteFile(t, settings, "config.json", fmt.Sprintf(
		`{"proxies": {"default": {"httpProxy": %[1]q, "httpsProxy": %[1]q, "noProxy": %q}}}`, "http://"+gateway+":3128", gateway))
	sh = sh.with("DOCKER_CONFIG=" + settings)
	t.Cleanup(func() {
		if t.Failed() {
			logs, _ := sh.try(compose("--profile=demo", "logs", "--tail=15")...)
			t.Log(logs)
		}
	})
	sh.run(compose("up", "--detach", "--wait")...)
	step := func(name string, test func(*testing.T, shell, *harness.Client)) {
		if !t.Run(name, func(t *testing.T) { test(t, shell{t, sh.env}, harness.NewClient(t, "http://127.0.0.1:8000")) }) {
			t.FailNow()
		}
	}
	step("a chat is split across the workers", chatIsSplit)
	step("containers are confined", containersAreConfined)
	step("Grafana's files lead to Prometheus and the dashboards", grafanaIsProvisioned)
	step("Prometheus finds new workers", prometheusFindsNewWorkers)
	step("a stream survives a killed decode container", streamSurvivesKill)
	step("the demo profile sends load", demoSendsLoad)
	step("the GPU override never falls back to the CPU", gpuOverrideNeedsGPU)
	step("the CUDA image needs NVRTC, and no particular driver", cudaImageSuitsAnyDriver)
	step("a second start keeps the secret and the model", restartKeepsVolumes)
	step("the attach override serves through engines on the host", attachOverrideServesEngines)
	if n := hub.weightDownloads.Load(); n != 1 {
		t.Errorf("the weights were downloaded %d times", n)
	}
}

func chatIsSplit(t *testing.T, _ shell, client *harness.Client) {
	awaitWorkers(t, client, 1, 1)
	if timings := chat(t, client); timings.Worker("decode_transfer") == "" {
		t.Errorf("no KV was transferred: %+v", timings)
	}
}

func containersAreConfined(t *testing.T, sh shell, _ *harness.Client) {
	var published []string
	for _, match := range regexp.MustCompile(`(\S+)->`).FindAllStringSubmatch(sh.run("docker", "ps", "--format={{.Ports}}"), -1) {
		published = append(published, match[1])
	}
	if slices.Sort(published); !slices.Equal(published, []string{"127.0.0.1:3000", "127.0.0.1:8000", "127.0.0.1:9090"}) {
		t.Errorf("published ports: %v", published)
	}
	if user := sh.run(compose("exec", "-T", "decode", "id", "-u")...); user != "65532" {
		t.Errorf("the worker runs as user %s", user)
	}
}

func grafanaIsProvisioned(t *testing.T, sh shell, _ *harness.Client) {
	inGrafana := func(script string) string { return sh.run(compose("exec", "-T", "grafana", "sh", "-ec", script)...) }
	setting := func(kind, key string) string {
		return strings.Fields(inGrafana("grep ' " + key + ": ' /etc/grafana/provisioning/" + kind + "/*.yaml"))[1]
	}
	inGrafana("wget -q -Y off -O /dev/null " + setting("datasources", "url") + "/api/v1/query?query=up")
	inGrafana(`grep -q '"panels"' "$GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"`)
	for _, source := range dashboards(t) {
		if inGrafana("cat "+path.Join(setting("dashboards", "path"), filepath.Base(source))) != strings.TrimSpace(readFile(t, source)) {
			t.Errorf("Grafana has another %s", source)
		}
	}
}

func dashboards(t *testing.T) []string {
	sources, _ := filepath.Glob(filepath.Join(harness.Root(), "deploy/grafana/dashboards/*.json"))
	if len(sources) == 0 {
		t.Fatal("there are no dashboards")
	}
	return sources
}

// awaitQuery waits until Prometheus gives just these values, by job.
func awaitQuery(t *testing.T, query string, want map[string]string) {
	t.Helper()
	prometheus := harness.NewClient(t, "http://127.0.0.1:9090")
	harness.Eventually(t, func() error {
		var reply struct {
			Data struct {
				Result []struct {
					Metric struct{ Job string }
					Value  [2]any
				}
			}
		}
		prometheus.Call("GET", "/api/v1/query?query="+url.QueryEscape(query), nil, &reply)
		got := map[string]string{}
		for _, series := range reply.Data.Result {
			got[series.Metric.Job] = fmt.Sprint(series.Value[1])
		}
		if !maps.Equal(got, want) {
			return fmt.Errorf("%s is %v, want %v", query, got, want)
		}
		return nil
	})
}

func prometheusFindsNewWorkers(t *testing.T, sh shell, client *harness.Client) {
	sh.run(compose("up", "--detach", "--wait", "--scale", "decode=3")...)
	awaitWorkers(t, client, 1, 3)
	awaitQuery(t, "sum by (job) (up)", map[string]string{"etcd": "1", "router": "1", "prefill": "1", "decode": "3", "prometheus": "1", "grafana": "1"})
	awaitQuery(t, `model_role:baton_workers_ready:max{role="decode"}`, map[string]string{"": "3"})
}

func streamSurvivesKill(t *testing.T, sh shell, client *harness.Client) {
	request := harness.Completion(harness.Prompt(1, 100), 6000, harness.JSON{"stream": true, "stream_options": harness.JSON{"include_usage": true}})
	want := client.Complete(request)

	// With the others cordoned, the victim is known beforehand and the kill takes no time.
	decoders := slices.DeleteFunc(awaitWorkers(t, client, 1, 3), func(w workerInfo) bool { return w.Role != "decode" })
	victim, others := decoders[0], decoders[1:]
	command := func(verb, state string) {
		for _, w := range others {
			client.Call("POST", "/admin/workers/"+w.ID+"/"+verb, nil, nil)
			client.AwaitState(w.ID, state)
		}
	}
	command("cordon", "cordoned")
	pid, err := strconv.Atoi(sh.run("docker", "inspect", "--format={{.State.Pid}}", victim.Host))
	if err != nil || pid <= 1 {
		t.Fatalf("the container's process is %d: %v", pid, err)
	}
	stream := client.Begin(t.Context(), request)
	harness.Await(t, "tokens flow", func() bool { return stream.Received() > 2 })
	check(t, syscall.Kill(pid, syscall.SIGKILL))
	command("uncordon", "ready")

	got, err := stream.Result()
	check(t, err)
	check(t, got.Diff(want))
	if got.Timings.Attempts < 2 {
		t.Errorf("the stream took %d attempt", got.Timings.Attempts)
	}
	client.AwaitState(victim.ID, "")
	awaitWorkers(t, client, 1, 3) // Docker has restarted it
}

func demoSendsLoad(t *testing.T, sh shell, client *harness.Client) {
	finished := func() float64 { return client.Metrics().Sum("baton_generation_tokens_total") }
	before := finished()
	sh.run(compose("--profile=demo", "up", "--detach", "--no-deps", "load")...)
	harness.Await(t, "the demo's requests are answered", func() bool { return finished() > before })
	sh.run(compose("--profile=demo", "rm", "--stop", "--force", "load")...)
}

func gpuOverrideNeedsGPU(t *testing.T, sh shell, _ *harness.Client) {
	gpu := func(args ...string) []string { return compose(append([]string{"--file=compose.gpu.yaml"}, args...)...) }
	sh.run(gpu("build", "model")...)
	sh.refuses(`device driver "nvidia"`, gpu("run", "--rm", "--no-deps", "-T", "prefill")...)

	// The same container without its GPU must get as far as looking for the driver.
	var config struct {
		Services map[string]struct {
			Image       string
			Environment map[string]*string
		}
	}
	check(t, json.Unmarshal([]byte(sh.run(gpu("config", "--format=json")...)), &config))
	for _, role := range []string{"prefill", "decode"} {
		run := []string{"docker", "run", "--rm", "--network=none", "--volume=baton_models:/data/models:ro", "--volume=baton_secrets:/data/secrets:ro"}
		for name, value := range config.Services[role].Environment {
			if value != nil {
				run = append(run, "--env="+name+"="+*value)
			}
		}
		sh.refuses("libcuda", append(run, config.Services[role].Image, role)...)
	}
}

func cudaImageSuitsAnyDriver(t *testing.T, sh shell, _ *harness.Client) {
	got := sh.run("docker", "run", "--rm", "--network=none", "--entrypoint=sh", "baton:local-cuda",
		"-c", `echo "$NVIDIA_REQUIRE_CUDA" "$LD_LIBRARY_PATH" $(ls /usr/local/cuda)`)
	if want := "cuda>=12.0 /usr/local/nvidia/lib64:/usr/local/cuda/lib64"; got != want {
		t.Errorf("the image has %q, want %q", got, want)
	}
	sh.with("CUDA_IMAGE=cuda-base").refuses("CUDA_IMAGE lacks libnvrtc", compose("--file=compose.gpu.yaml", "build", "model")...)
}

func restartKeepsVolumes(t *testing.T, sh shell, client *harness.Client) {
	secret := func() string { return sh.run(compose("exec", "-T", "router", "cat", "/data/secrets/cluster")...) }
	before := secret()
	sh.run(compose("stop")...)
	for _, service := range []string{"router", "prefill", "decode"} {
		if status := sh.run("docker", "inspect", "--format={{.State.ExitCode}}", "baton-"+service+"-1"); status != "0" {
			t.Errorf("%s stopped with status %s", service, status)
		}
	}
	sh.run(compose("down")...)
	sh.run(compose("up", "--detach", "--wait", "router")...)
	chat(t, client)
	if after := secret(); after != before || len(after) < 20 {
		t.Errorf("the secret was %q and is %q", before, after)
	}
}
