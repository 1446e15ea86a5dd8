package attach

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/testkit/standin"
)

func TestAMistakeIsOneSentenceWithItsRemedy(t *testing.T) {
	const key = "the-engines-key"
	eachKind(t, func(t *testing.T, f *fleet) {
		engine := f.Standin(f.kind, "--api-key="+key)
		stranger := httptest.NewServer(http.NotFoundHandler())
		defer stranger.Close()
		closed := httptest.NewServer(nil)
		closed.Close()
		url, withKey := "--url="+engine.URL, "--engine-api-key="+key
		otherKind := map[string]string{"vllm": "sglang", "sglang": "vllm"}[f.kind]
		splitOption := map[string]string{"vllm": "--kv-transfer-config", "sglang": "--disaggregation-mode"}[f.kind]

		for _, c := range []struct {
			flags  []string
			remedy string
		}{
			{nil, "--url is required"},
			{[]string{"--url=ftp://127.0.0.1"}, "http://127.0.0.1:8000"},
			{[]string{"--url=" + closed.URL, "--engine-wait=1ms"}, "check the URL"},
			{[]string{"--url=" + stranger.URL}, "the engine itself"},
			{[]string{url}, "--engine-api-key"},
			{[]string{url, "--engine-api-key=not-" + key}, "refuses the key"},
			{[]string{url, withKey, "--engine=" + otherKind}, "--engine"},
			{[]string{url, withKey, "--role=unified"}, "prefill or decode"},
			{[]string{url, withKey, "--role=prefill"}, splitOption},
			{[]string{url, withKey, "--role=decode", "--kv-connector=nixl"}, "leave --kv-connector"},
			{[]string{url, withKey, "--model=" + t.TempDir() + "/absent"}, "no such folder"},
		} {
			args := append([]string{"attach", "--etcd=" + f.Etcd.Address(), "--log-level=error"}, c.flags...)
			status, output := harness.Run(t, []string{"VLLM_API_KEY="}, args...)
			if status != 1 || strings.Count(output, "\n") != 1 || !strings.Contains(output, c.remedy) || strings.Contains(output, key) {
				t.Errorf("%q: status %d and %q, want a line with %q", c.flags, status, output, c.remedy)
			}
		}

		f.Env = []string{"VLLM_API_KEY=" + key}
		f.attach(engine)
		f.complete(harness.Prompt(1, 20), 5)
	})
}

func TestASidecarWaitsForAnEngineThatIsLoading(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fleet) {
		engine := f.Standin(f.kind)
		engine.Kill()
		sidecar := f.StartSidecar(engine.URL)
		harness.Await(t, "the sidecar says what it waits for", func() bool { return strings.Contains(sidecar.Output(), "no engine answers at "+engine.URL) })
		engine.Restart()
		f.Rejoined(&harness.Worker{Process: sidecar})
		f.complete(harness.Prompt(1, 20), 5)
	})
}

func TestASidecarWaitsForItsTurnOnABusyEngine(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "vllm")
	engine := f.Standin(f.kind)
	must(t, engine.Hold(standin.Queue))
	sidecar := f.StartSidecar(engine.URL, "--engine-wait=1s")
	harness.Await(t, "the sidecar says what it waits for", func() bool { return strings.Contains(sidecar.Output(), "the engine is busy") })
	must(t, engine.Release(standin.Queue))
	f.Rejoined(&harness.Worker{Process: sidecar})
	f.complete(harness.Prompt(1, 20), 5)
}
