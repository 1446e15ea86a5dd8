package workertest

import (
	"context"
	"net/http"

	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// What an attached worker says of every request, unless told otherwise.
const (
	// LateCached comes with the last event of a sequence of token ids.
	LateCached = 2
	// EngineReply answers a forwarded request, with the usage of EngineUsage.
	EngineReply = `{"from":"the engine"}`
)

// EngineUsage is that of EngineReply.
func EngineUsage() *batonv1.Usage {
	return &batonv1.Usage{PromptTokens: 700, CachedTokens: 300, CompletionTokens: 9}
}

// Attach makes the worker behave as the sidecar of an engine does.
func Attach(w *Worker) {
	w.Description.Engine = &batonv1.Engine{Kind: "vllm", Version: "1.2"}
	w.Description.Features = &batonv1.Features{Names: feature.Set{feature.Forward, feature.PromptLogprobs}}
	w.Description.Model.Fingerprint.KvLayout = "vllm"
	w.Answer = func(_ context.Context, _ *batonv1.Attempt, send Send) error {
		reply := &batonv1.Reply{Status: http.StatusOK, ContentType: "application/json", Data: []byte(EngineReply)}
		return send(&batonv1.AttemptEvent{Reply: reply, Usage: EngineUsage()})
	}
}

func (w *Worker) attached() bool { return w.Description.GetEngine() != nil }

func handOff(send Send) error {
	span := stage.Span{Stage: stage.PrefillForward, Role: stage.Prefill, Derived: true}
	return send(&batonv1.AttemptEvent{Spans: []*batonv1.Span{span.Proto()}, Result: batonv1.Result_RESULT_HANDED_OFF})
}

func (w *Worker) forward(ctx context.Context, attempt *batonv1.Attempt, send Send) error {
	if err := w.Answer(ctx, attempt, send); err != nil {
		return err
	}
	return send(&batonv1.AttemptEvent{Result: batonv1.Result_RESULT_REPLIED})
}

// derive leaves in an event what a sidecar knows before its engine has ended the request.
func derive(event *batonv1.AttemptEvent) {
	event.CachedTokens = 0
	for _, span := range event.GetSpans() {
		span.Derived = true
	}
}

// reportLate adds the engine's own word on the cache, and on a stage that had been derived.
func reportLate(end *batonv1.AttemptEvent, first stage.Span) {
	end.Usage, end.Spans = &batonv1.Usage{CachedTokens: LateCached}, append(end.Spans, first.Proto())
}
