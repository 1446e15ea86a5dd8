//go:build realvllm && linux

// Package realvllm puts real sidecars and a real router in front of real vLLM engines, which it
// starts on loopback. It needs NIXL, about 12 GB of memory, and two small models from the hub.
package realvllm

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/baton-serving/baton/e2e/harness"
)

const (
	model    = "HuggingFaceTB/SmolLM2-135M-Instruct"
	embedder = "sentence-transformers/all-MiniLM-L6-v2"
	adapter  = "scrambled"

	layers, hidden = 30, 576
	// tokenBytes is one token's keys and values: 3 heads of 64 float32s in each layer.
	tokenBytes = 2 * layers * 3 * 64 * 4

	// slots is how many requests an engine runs at once.
	slots     = 2
	startTime = 15 * time.Minute
)

func TestMain(m *testing.M) {
	harness.Patience = 5 * time.Minute // the engines may be on a CPU
	os.Exit(harness.Main(m))
}

// engine is a vLLM server, and a client that asks it directly.
type engine struct {
	*harness.Client

	command, env []string
	log          string

	// pid is that of the API server, and of the group that also has the scheduler's process.
	pid    int
	exited chan struct{}
}

// startGenerator starts the model with NIXL in a role, and does not wait for it.
func startGenerator(t *testing.T, kvRole, adapterDir string, args ...string) *engine {
	// The lease outlasts the test, so no block is freed by its end.
	const transfer = `{"kv_connector":"NixlConnector","kv_role":%q,"kv_connector_extra_config":{"kv_lease_duration":7200}}`
	return startEngine(t, model, append(args,
		"--kv-transfer-config", fmt.Sprintf(transfer, kvRole),
		"--max-model-len=4096", "--kv-cache-memory-bytes=536870912",
		// Small steps make a long prompt last, on any device.
		"--max-num-batched-tokens=32", fmt.Sprintf("--max-num-seqs=%d", slots),
		"--enable-lora", "--lora-modules", adapter+"="+adapterDir,
	)...)
}

func startEngine(t *testing.T, model string, args ...string) *engine {
	t.Helper()
	command := os.Getenv("E2E_VLLM")
	if command == "" {
		t.Fatal("run this with: make test-vllm VLLM=path/to/vllm")
	}
	port := freePort(t)
	// In float32, neither a split nor a batch changes which token is the likeliest.
	shared := []string{command, "serve", model, "--dtype=float32", "--enforce-eager", "--gpu-memory-utilization=0.15"}
	e := &engine{
		Client:  harness.NewClient(t, "http://127.0.0.1:"+port),
		command: slices.Concat(shared, args, strings.Fields(os.Getenv("ENGINE_ARGS")), []string{"--host=127.0.0.1", "--port=" + port}),
		env: append(os.Environ(),
			"VLLM_NO_USAGE_STATS=1", "DO_NOT_TRACK=1", "HF_HUB_DISABLE_TELEMETRY=1", "VLLM_API_KEY=",
			"TORCH_COMPILE_DISABLE=1", // or the samplers are compiled in the middle of a request
			"VLLM_HOST_IP=127.0.0.1", "GLOO_SOCKET_IFNAME=lo", "NCCL_SOCKET_IFNAME=lo", "UCX_NET_DEVICES=lo",
			"VLLM_NIXL_SIDE_CHANNEL_HOST=127.0.0.1", "VLLM_NIXL_SIDE_CHANNEL_PORT="+freePort(t),
		),
		log: filepath.Join(t.TempDir(), "vllm.log"),
	}
	e.start(t)
	t.Cleanup(func() {
		e.kill()
		if t.Failed() {
			t.Logf("vllm at %s\n%s", e.URL, e.lastLines())
		}
	})
	return e
}

// start runs an engine that is new, or has been killed.
func (e *engine) start(t *testing.T) {
	t.Helper()
	log, err := os.OpenFile(e.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	check(t, err)
	defer log.Close()
	cmd := exec.Command(e.command[0], e.command[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = e.env, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	check(t, cmd.Start())
	exited := make(chan struct{})
	e.pid, e.exited = cmd.Process.Pid, exited
	go func() {
		_ = cmd.Wait() // it is always killed
		close(exited)
	}()
}

func freePort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	return fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
}

func (e *engine) awaitHealth(t *testing.T) {
	t.Helper()
	for deadline := time.Now().Add(startTime); e.alive() && time.Now().Before(deadline); time.Sleep(time.Second) {
		if e.healthy(t) {
			return
		}
	}
	t.Fatalf("vllm at %s did not start", e.URL)
}

func (e *engine) healthy(t *testing.T) bool {
	reply, err := e.Do(t.Context(), http.MethodGet, "/health", nil)
	if err == nil {
		reply.Close()
	}
	return err == nil
}

func (e *engine) alive() bool {
	select {
	case <-e.exited:
		return false
	default:
		return true
	}
}

func (e *engine) signal(sig syscall.Signal) { _ = syscall.Kill(-e.pid, sig) }

// freezeScheduler stops all of the engine but its API server, whose port goes on answering.
func (e *engine) freezeScheduler() {
	e.signal(syscall.SIGSTOP)
	_ = syscall.Kill(e.pid, syscall.SIGCONT)
}

func (e *engine) kill() {
	if e.alive() {
		e.signal(syscall.SIGKILL)
	}
	<-e.exited
}

// lastLines leaves out the sidecar's polls.
func (e *engine) lastLines() string {
	text, _ := os.ReadFile(e.log)
	lines := slices.DeleteFunc(strings.Split(string(text), "\n"), func(line string) bool { return strings.Contains(line, `"GET /`) })
	return strings.Join(lines[max(0, len(lines)-60):], "\n")
}

// gauge is the sum of one of vLLM's families.
func (e *engine) gauge(t *testing.T, family string, labels ...string) float64 {
	t.Helper()
	return harness.Scrape(t, e.URL+"/metrics").Sum("vllm:"+family, labels...)
}

// imported counts the prompt tokens whose KV came from another engine.
func (e *engine) imported(t *testing.T) int {
	t.Helper()
	return int(e.gauge(t, "prompt_tokens_by_source_total", "source=external_kv_transfer"))
}

// bytesRead is what NIXL has read from other engines.
func (e *engine) bytesRead(t *testing.T) (sum int) {
	t.Helper()
	for _, series := range harness.Scrape(t, e.URL+"/metrics").Families["vllm:nixl_bytes_transferred"].GetMetric() {
		sum += int(series.GetHistogram().GetSampleSum())
	}
	return sum
}

func (e *engine) awaitAbove(t *testing.T, floor float64, family string, labels ...string) {
	t.Helper()
	harness.Await(t, fmt.Sprint(family, labels, " is above ", floor), func() bool { return e.gauge(t, family, labels...) > floor })
}

func (e *engine) awaitZero(t *testing.T, families ...string) {
	t.Helper()
	for _, family := range families {
		harness.Await(t, family+" is 0 at "+e.URL, func() bool { return e.gauge(t, family) == 0 })
	}
}

func (e *engine) awaitEmpty(t *testing.T) {
	t.Helper()
	e.awaitZero(t, "num_requests_waiting", "num_requests_running", "kv_cache_usage_perc")
}

// occupy fills the engine's slots with a request that does not come through Baton.
func (e *engine) occupy(t *testing.T) (free func()) {
	t.Helper()
	p := e.Begin(t.Context(), completion("Count:", 4000, harness.JSON{"n": slots, "temperature": 1, "ignore_eos": true}))
	e.awaitAbove(t, slots-1, "num_requests_running")
	return p.Cancel
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
