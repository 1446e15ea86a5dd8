package otel

import (
	"context"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/baton-serving/baton/internal/observe/adminapi"
)

// Record queues a span for a request that has ended, and under it one for each stage. It
// never blocks: when the collector is slow, spans are dropped.
func (t *Tracer) Record(tr Trace, request *adminapi.Request) {
	if t == nil {
		return
	}
	at := func(seconds float64) trace.SpanEventOption {
		return trace.WithTimestamp(request.Arrived.Add(time.Duration(seconds * float64(time.Second))))
	}
	ctx := trace.ContextWithRemoteSpanContext(context.WithValue(context.Background(), traceIDKey{}, tr.id), tr.parent)
	ctx, root := t.tracer.Start(ctx, "POST "+request.Route, at(0), trace.WithSpanKind(trace.SpanKindServer))
	if !root.IsRecording() {
		return
	}
	root.SetAttributes(requestAttributes(request)...)
	for _, text := range [][2]string{
		{"baton.tenant", request.Tenant}, {"baton.service_tier", request.ServiceTier},
		{"baton.adapter", request.Adapter}, {"baton.forwarded", request.Forwarded},
	} {
		if text[1] != "" {
			root.SetAttributes(attribute.String(text[0], validText(text[1])))
		}
	}
	if request.Outcome == adminapi.Failed || request.Outcome == adminapi.Refused {
		root.SetStatus(codes.Error, validText(request.Error))
	}
	if request.TTFTSeconds > 0 {
		root.AddEvent("first_token", at(request.TTFTSeconds))
	}
	end := request.E2ESeconds
	for _, s := range request.Stages {
		_, span := t.tracer.Start(ctx, s.Stage, at(s.StartSeconds), trace.WithAttributes(
			attribute.String("baton.role", s.Role), attribute.String("baton.worker", s.Worker), attribute.Int("baton.attempt", s.Attempt)))
		if s.WaitedFor != "" {
			span.SetAttributes(attribute.String("baton.waited_for", s.WaitedFor))
		}
		if s.Derived {
			span.SetAttributes(attribute.Bool("baton.derived", true))
		}
		span.End(at(s.StartSeconds + s.Seconds))
		end = max(end, s.StartSeconds+s.Seconds)
	}
	root.End(at(end))
}

func requestAttributes(r *adminapi.Request) []attribute.KeyValue {
	return []attribute.KeyValue{
		attribute.String("http.route", r.Route),
		attribute.String("gen_ai.request.model", validText(r.Model)),
		attribute.Int("gen_ai.request.choice.count", r.Choices),
		attribute.Int("gen_ai.usage.input_tokens", r.PromptTokens),
		attribute.Int("gen_ai.usage.output_tokens", r.CompletionTokens),
		attribute.String("baton.request_id", validText(r.ID)),
		attribute.String("baton.outcome", string(r.Outcome)),
		attribute.String("baton.finish_reason", r.FinishReason),
		attribute.String("baton.placement_reason", r.PlacementReason),
		attribute.Int("baton.cached_tokens", r.CachedTokens),
		attribute.Int("baton.attempts", r.Attempts),
		attribute.Float64("baton.ttft_seconds", r.TTFTSeconds),
		attribute.Float64("baton.predicted_ttft_seconds", r.PredictedTTFTSeconds),
		attribute.Int64("baton.transfer_bytes", int64(r.TransferBytes)),
		attribute.Float64("baton.transfer_seconds", r.TransferSeconds),
	}
}

// validText matters because one invalid byte from a client would make the whole batch of
// spans impossible to encode.
func validText(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
