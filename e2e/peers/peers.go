// Package peers starts the routers of vLLM and SGLang on loopback. They are real clients of their
// engines' protocols, so they check the stand-ins, and they are the live benchmark's baselines.
package peers

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os/exec"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

// Kind is a router, by the name of its program.
type Kind string

// The routers.
const (
	VLLM   Kind = "vllm-router"
	SGLang Kind = "sglang-router"
)

// Fleet has the engines behind a router. Without Prefill, the Decode engines serve whole requests.
type Fleet struct {
	Prefill []Prefill
	// Decode has URLs.
	Decode []string
}

// Prefill is a prefill engine. SGLang's has a BootstrapPort, and so has vLLM's with Mooncake.
type Prefill struct {
	URL           string
	BootstrapPort int
}

// Router is a running router.
type Router struct {
	*harness.Process
	URL string
}

// offline keeps a router from every address but its engines'. Tracing is off unless a flag turns it
// on. SGLang's router reads the tokenizer that an engine names, and would ask the hub for one that
// is not a folder, so the hub gets an address that cannot be dialled.
var offline = []string{"HF_HUB_OFFLINE=1", "HF_ENDPOINT=offline:", "OTEL_SDK_DISABLED=true", "DO_NOT_TRACK=1", "NO_PROXY=*", "no_proxy=*"}

// Start runs a router until the test ends, and returns when all the engines are healthy in its
// eyes. The flags, such as a policy, come last.
func Start(t testing.TB, kind Kind, fleet Fleet, flags ...string) *Router {
	t.Helper()
	program, err := exec.LookPath(string(kind))
	if err != nil {
		t.Fatalf("%s is not on PATH: .ci/setup/peers.sh installs it, so run this target through .ci/run", kind)
	}
	ports := freePorts(t, 2)
	var args []string
	if kind == SGLang {
		args = []string{"launch"}
	}
	args = append(args,
		"--host", "127.0.0.1", "--port", ports[0], "--prometheus-host", "127.0.0.1", "--prometheus-port", ports[1],
		"--worker-startup-check-interval", "1", "--log-level", "error")
	args = append(append(args, fleet.flags(kind)...), flags...)
	r := &Router{Process: harness.StartBinary(t, program, offline, args...), URL: "http://127.0.0.1:" + ports[0]}
	harness.Eventually(t, func() error {
		if r.Exited() {
			t.Fatalf("%s exited as it started", kind)
		}
		return r.hasHealthy(t, len(fleet.Prefill)+len(fleet.Decode))
	})
	return r
}

func (f Fleet) flags(kind Kind) []string {
	if len(f.Prefill) == 0 {
		return append([]string{"--worker-urls"}, f.Decode...)
	}
	flags := []string{map[Kind]string{VLLM: "--vllm-pd-disaggregation", SGLang: "--pd-disaggregation"}[kind]}
	for _, engine := range f.Prefill {
		flags = append(flags, "--prefill", engine.URL)
		if engine.BootstrapPort != 0 {
			flags = append(flags, strconv.Itoa(engine.BootstrapPort))
		}
	}
	for _, url := range f.Decode {
		flags = append(flags, "--decode", url)
	}
	return flags
}

func (r *Router) hasHealthy(t testing.TB, engines int) error {
	body, err := harness.NewClient(t, r.URL).Do(t.Context(), http.MethodGet, "/workers", nil)
	if err != nil {
		return err
	}
	defer body.Close()
	var reply struct {
		Workers []struct {
			Healthy bool `json:"is_healthy"`
		}
	}
	if err := json.NewDecoder(body).Decode(&reply); err != nil {
		return err
	}
	healthy := 0
	for _, worker := range reply.Workers {
		if worker.Healthy {
			healthy++
		}
	}
	if healthy != engines {
		return fmt.Errorf("%d of %d engines are healthy", healthy, engines)
	}
	return nil
}

// The routers cannot pick their own ports and say which. Theirs come from below the range that the
// kernel hands out, so that no other socket takes one while a router starts.
const firstPort, portCount = 20000, 10000

var (
	portOffset  = rand.Int64N(portCount)
	portsPicked atomic.Int64
)

func freePorts(t testing.TB, count int) (ports []string) {
	t.Helper()
	for range portCount {
		port := strconv.FormatInt(firstPort+(portOffset+portsPicked.Add(1))%portCount, 10)
		listener, err := net.Listen("tcp", "127.0.0.1:"+port)
		if err != nil {
			continue
		}
		listener.Close()
		if ports = append(ports, port); len(ports) == count {
			return ports
		}
	}
	t.Fatal("no port is free")
	return nil
}
