// Package otel exports finished request timelines as OpenTelemetry spans. Nothing is
// traced while a request runs: the router holds every stage on one clock, so the spans are
// made from that record afterwards, and workers need no exporter.
package otel

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/baton-serving/baton/internal/cluster/version"
)

// Tracer sends spans to a collector. A nil Tracer sends none, but still honours traceparent.
type Tracer struct {
	provider *sdktrace.TracerProvider
	tracer   trace.Tracer
	log      *slog.Logger
}

// New configures a Tracer from the standard OTEL_* variables. It returns nil unless they
// name an endpoint or the exporter "otlp".
func New(ctx context.Context, log *slog.Logger) (*Tracer, error) {
	exporter, err := newExporter(ctx)
	if exporter == nil || err != nil {
		return nil, err
	}
	service, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", "baton"), attribute.String("service.version", version.String())),
		resource.WithFromEnv())
	if err != nil {
		log.Warn("OTEL_RESOURCE_ATTRIBUTES is partly unusable", "error", err)
	}
	provider := sdktrace.NewTracerProvider(
		sdktrace.WithBatcher(loggingExporter{exporter, log}), sdktrace.WithResource(service), sdktrace.WithIDGenerator(ids{}))
	return &Tracer{provider, provider.Tracer("github.com/baton-serving/baton"), log}, nil
}

func newExporter(ctx context.Context) (sdktrace.SpanExporter, error) {
	env := func(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(name))) }
	endpoint := env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") + env("OTEL_EXPORTER_OTLP_ENDPOINT")
	switch exporter := env("OTEL_TRACES_EXPORTER"); {
	case env("OTEL_SDK_DISABLED") == "true", exporter == "none", exporter == "" && endpoint == "":
		return nil, nil
	case exporter != "" && exporter != "otlp":
		return nil, fmt.Errorf("OTEL_TRACES_EXPORTER is %q: want otlp or none", exporter)
	}
	switch protocol := cmp.Or(env("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"), env("OTEL_EXPORTER_OTLP_PROTOCOL")); protocol {
	case "grpc":
		return otlptracegrpc.New(ctx)
	case "", "http/protobuf":
		return otlptracehttp.New(ctx)
	default:
		return nil, fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL is %q: want grpc or http/protobuf", protocol)
	}
}

// loggingExporter reports failures itself: the SDK would use a process-wide handler.
type loggingExporter struct {
	sdktrace.SpanExporter
	log *slog.Logger
}

func (e loggingExporter) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	if err := e.SpanExporter.ExportSpans(ctx, spans); err != nil {
		e.log.Warn("spans were dropped", "spans", len(spans), "error", err)
	}
	return nil
}

// Close gives the spans that are still queued a few seconds to leave, even if ctx has ended.
func (t *Tracer) Close(ctx context.Context) {
	if t == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	if err := t.provider.Shutdown(ctx); err != nil {
		t.log.Warn("the last spans were dropped", "error", err)
	}
}

// Trace is a request's place in a trace.
type Trace struct {
	id     trace.TraceID
	parent trace.SpanContext
}

// Begin joins the trace of a valid traceparent header, or else starts one if spans are sent.
func (t *Tracer) Begin(header http.Header) Trace {
	parent := trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), propagation.HeaderCarrier(header)))
	tr := Trace{parent.TraceID(), parent}
	if t != nil && !parent.IsValid() {
		_, _ = rand.Read(tr.id[:]) // never fails
	}
	return tr
}

// ID is the trace's id in hexadecimal, or empty for a request that is in no trace.
func (t Trace) ID() string {
	if !t.id.IsValid() {
		return ""
	}
	return t.id.String()
}

// ids gives a root span the trace id that logs and exemplars have already been given.
type ids struct{}

type traceIDKey struct{}

func (g ids) NewIDs(ctx context.Context) (trace.TraceID, trace.SpanID) {
	id, _ := ctx.Value(traceIDKey{}).(trace.TraceID)
	return id, g.NewSpanID(ctx, id)
}

func (ids) NewSpanID(context.Context, trace.TraceID) (id trace.SpanID) {
	_, _ = rand.Read(id[:]) // never fails
	return id
}
