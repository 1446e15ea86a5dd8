package e2e

import (
	"encoding/hex"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/baton-serving/baton/e2e/harness"
)

func fetchWith(t *testing.T, method, url, body, header, value string) string {
	t.Helper()
	request, _ := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set(header, value)
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if err != nil || reply.StatusCode != http.StatusOK {
		t.Fatalf("%s: status %d, %v: %s", url, reply.StatusCode, err, text)
	}
	return string(text)
}

func TestACallersTraceReachesTheSpansTheLogAndTheExemplars(t *testing.T) {
	const trace = "0af7651916cd43dd8448eb211c80319c"
	var traceOf sync.Map
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var export collectorpb.ExportTraceServiceRequest
		if body, _ := io.ReadAll(r.Body); proto.Unmarshal(body, &export) == nil {
			for _, span := range export.GetResourceSpans()[0].GetScopeSpans()[0].GetSpans() {
				traceOf.Store(span.GetName(), hex.EncodeToString(span.GetTraceId()))
			}
		}
	}))
	defer collector.Close()
	c := harness.New(t)
	c.Env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + collector.URL, "OTEL_BSP_SCHEDULE_DELAY=10"}
	p, _, r := c.Prefill(), c.Decode(), c.Router()
	fetchWith(t, http.MethodPost, r.URL+"/v1/completions", `{"prompt": "hello", "max_tokens": 3, "ignore_eos": true}`, "traceparent", "00-"+trace+"-b7ad6b7169203331-01")
	c.AwaitClean()

	for _, name := range append(strings.Fields(`tokenize router_queue prefill_bootstrap prefill_waiting prefill_forward prefill_transfer
		decode_prealloc decode_transfer decode_waiting decode_forward`), "POST /v1/completions") {
		harness.Await(t, name+" is in the caller's trace", func() bool { id, _ := traceOf.Load(name); return id == trace })
	}
	harness.Await(t, "the log names the trace", func() bool { return strings.Contains(r.Output(), trace) })
	for _, url := range []string{r.URL + "/metrics", p.MetricsURL} {
		harness.Await(t, url+" has an exemplar", func() bool {
			return strings.Contains(fetchWith(t, http.MethodGet, url, "", "Accept", "application/openmetrics-text"), `# {trace_id="`+trace)
		})
	}
}
