package otel

import (
	"context"
	"encoding/hex"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/baton-serving/baton/internal/observe/adminapi"
)

type collector struct {
	collectorpb.UnimplementedTraceServiceServer
	mu    sync.Mutex
	spans map[string]*tracepb.Span
}

func (c *collector) Export(_ context.Context, r *collectorpb.ExportTraceServiceRequest) (*collectorpb.ExportTraceServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, span := range r.GetResourceSpans()[0].GetScopeSpans()[0].GetSpans() {
		c.spans[span.GetName()] = span
	}
	return &collectorpb.ExportTraceServiceResponse{}, nil
}

func (c *collector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request collectorpb.ExportTraceServiceRequest
	if body, _ := io.ReadAll(r.Body); r.URL.Path != "/v1/traces" || proto.Unmarshal(body, &request) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	_, _ = c.Export(r.Context(), &request)
}

func (c *collector) listen(t *testing.T, protocol string) string {
	if protocol != "grpc" {
		server := httptest.NewServer(c)
		t.Cleanup(server.Close)
		return server.URL
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	collectorpb.RegisterTraceServiceServer(server, c)
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	t.Cleanup(func() { server.Stop(); serving.Wait() })
	return "http://" + listener.Addr().String()
}

// export sends one request through a real collector, and returns its trace id and spans.
func export(t *testing.T, protocol, traceparent string) (string, map[string]*tracepb.Span) {
	c := &collector{spans: map[string]*tracepb.Span{}}
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", c.listen(t, protocol))
	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
	tracer, err := New(t.Context(), slog.Default())
	if err != nil {
		t.Fatal(err)
	}
	tr := tracer.Begin(http.Header{"Traceparent": {traceparent}})
	request := adminapi.Request{ID: "bad\xff", Route: "/v1/completions", Arrived: time.Unix(100, 0), Timings: adminapi.Timings{
		E2ESeconds: 2, Stages: []adminapi.Stage{{Stage: "decode_prealloc", StartSeconds: 0.5, Seconds: 1, WaitedFor: "decode_pages"}},
	}}
	request.Tenant, request.ServiceTier = "search", adminapi.Flex
	tracer.Record(tr, &request)
	if err := tracer.provider.ForceFlush(t.Context()); err != nil {
		t.Fatal(err)
	}
	tracer.Close(t.Context())
	return tr.ID(), c.spans
}

const callerTrace, callerSpan = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"

func TestStagesBecomeSpansInTheCallersTrace(t *testing.T) {
	for _, protocol := range []string{"grpc", "http/protobuf"} {
		id, spans := export(t, protocol, "00-"+callerTrace+"-"+callerSpan+"-01")
		root, child := spans["POST /v1/completions"], spans["decode_prealloc"]
		if id != callerTrace || hex.EncodeToString(child.GetTraceId()) != id || hex.EncodeToString(root.GetParentSpanId()) != callerSpan ||
			string(child.GetParentSpanId()) != string(root.GetSpanId()) {
			t.Errorf("%s: trace %s has %v", protocol, id, spans)
		}
		if child.GetStartTimeUnixNano() != 100.5e9 || child.GetEndTimeUnixNano() != 101.5e9 || root.GetEndTimeUnixNano() != 102e9 ||
			child.GetAttributes()[3].GetValue().GetStringValue() != "decode_pages" {
			t.Errorf("%s: spans %v", protocol, spans)
		}
	}
}

func TestTheRootSpanNamesTheTeamAndTheTier(t *testing.T) {
	_, spans := export(t, "", "")
	attributes := map[string]string{}
	for _, pair := range spans["POST /v1/completions"].GetAttributes() {
		attributes[pair.GetKey()] = pair.GetValue().GetStringValue()
	}
	if attributes["baton.tenant"] != "search" || attributes["baton.service_tier"] != "flex" {
		t.Errorf("got %v", attributes)
	}
}

func TestABadTraceparentStartsANewTrace(t *testing.T) {
	id, spans := export(t, "", "nonsense")
	if root := spans["POST /v1/completions"]; id == "" || hex.EncodeToString(root.GetTraceId()) != id || len(root.GetParentSpanId()) != 0 {
		t.Errorf("trace %s has the root %v", id, root)
	}
}

func TestSamplingIsHonoured(t *testing.T) {
	if _, spans := export(t, "", "00-"+callerTrace+"-"+callerSpan+"-00"); len(spans) != 0 {
		t.Errorf("the caller did not sample, yet got %v", spans)
	}
	t.Setenv("OTEL_TRACES_SAMPLER", "always_off")
	if _, spans := export(t, "", ""); len(spans) != 0 {
		t.Errorf("the sampler is off, yet got %v", spans)
	}
}

func TestWithoutAnEndpointOnlyTheCallersIDIsKept(t *testing.T) {
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "")
	tracer, err := New(t.Context(), slog.Default())
	if tracer != nil || err != nil {
		t.Fatal(tracer, err)
	}
	if tracer.Begin(nil).ID() != "" || tracer.Begin(http.Header{"Traceparent": {"00-" + callerTrace + "-" + callerSpan + "-01"}}).ID() != callerTrace {
		t.Error("wrong trace id")
	}
	t.Setenv("OTEL_TRACES_EXPORTER", "zipkin")
	if _, err := New(t.Context(), slog.Default()); err == nil {
		t.Error("an exporter that Baton lacks was accepted")
	}
}
