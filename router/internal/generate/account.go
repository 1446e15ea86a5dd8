package generate

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/internal/observe/metrics"
	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/history"
	"github.com/baton-serving/baton/router/internal/output"
	"github.com/baton-serving/baton/router/internal/tenant"
)

// dispatched records that a prompt has its workers.
func (c *Call) dispatched(promptTokens int) {
	c.recorder.Dispatched()
	c.permit.Dispatched(promptTokens)
}

// begun records the first token of a prompt.
func (c *Call) begun(at time.Time, cached int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cached += cached
	if c.ttft == 0 {
		c.ttft = at.Sub(c.origin.Arrived)
		c.straggler = c.recorder.FirstToken(c.ttft)
	}
}

func (c *Call) countCached(more int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cached += more
}

// countPrompt puts an engine's count in place of the guess.
func (c *Call) countPrompt(tokens int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.promptTokens = tokens
	c.permit.Counted(tokens)
}

// countGenerated returns an error if the request's team may have no more tokens.
func (c *Call) countGenerated(now time.Time, tokens int) error {
	c.generated.Add(int64(tokens))
	return c.permit.Generated(now, tokens)
}

// finished records the end of a choice, which took so long from its first token to its last.
// Finish is empty for all but the first choice.
func (c *Call) finished(done history.Sequence, finish output.Finish, took time.Duration) {
	done.Arrived = c.origin.Arrived
	c.service.History.AddSequence(done)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.finish = cmp.Or(finish, c.finish)
	if done.Output > c.longest {
		c.longest, c.tpot = done.Output, took/time.Duration(max(1, done.Output-1))
	}
}

// ID is the request's id.
func (c *Call) ID() string { return c.origin.ID }

// Describe returns the request as it stands.
func (c *Call) Describe(now time.Time) adminapi.Request {
	usage := c.Usage()
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.ended.IsZero() {
		now = c.ended
	}
	request := adminapi.Request{
		ID: c.origin.ID, TraceID: c.origin.Trace.ID(), Model: c.Revision.Model.GetName(), Adapter: c.Request.Adapter, Route: c.origin.Route,
		Arrived: c.origin.Arrived, Outcome: adminapi.Running, FinishReason: string(c.finish), Choices: c.Choices(),
		PromptTokens: usage.Prompt, CachedTokens: usage.Cached, CompletionTokens: usage.Completion,
		Timings: c.timeline.Timings(now),
	}
	request.Tenant, request.Forwarded = c.origin.Tenant.Name(), c.forwarded
	if c.Request.Offline {
		request.ServiceTier = adminapi.Flex
	}
	request.TTFTSeconds, request.E2ESeconds = c.ttft.Seconds(), now.Sub(c.origin.Arrived).Seconds()
	return request
}

// end bills the request, once however many attempts it took, and logs it.
func (c *Call) end(err error) adminapi.Request {
	now := time.Now()
	c.mu.Lock()
	c.ended = now
	c.mu.Unlock()

	request, spans := c.Describe(now), c.timeline.Spans()
	var outcome metrics.Outcome
	request.Outcome, outcome = outcomeOf(err, c.finish, request.Attempts)
	if err != nil {
		request.Error = err.Error()
	}
	c.recorder.End(metrics.Result{
		Outcome: outcome, PromptTokens: request.PromptTokens, CachedTokens: request.CachedTokens, GeneratedTokens: request.CompletionTokens,
		LongestChoice: c.longest, E2E: now.Sub(c.origin.Arrived), TPOT: c.tpot,
		SLOTTFT: c.origin.SLO.TTFT, SLOTPOT: c.origin.SLO.TPOT, Spans: spans,
		PredictedTTFT: c.timeline.PredictedTTFT(), PredictedTPOT: c.timeline.PredictedTPOT(),
	})
	c.log(request, spans)
	c.service.Tracer.Record(c.origin.Trace, &request)
	return request
}

func outcomeOf(err error, finish output.Finish, attempts int) (adminapi.Outcome, metrics.Outcome) {
	if refusal, ok := errors.AsType[*EngineRefusal](err); ok {
		return refusal.outcome()
	}
	failure, isOurs := errors.AsType[*api.Error](err)
	switch {
	case err == nil && finish == output.Abort:
		return adminapi.Cancelled, metrics.Interrupted
	case err == nil && finish == output.Length:
		return adminapi.Finished, metrics.Length
	case err == nil:
		return adminapi.Finished, metrics.Stop
	case !isOurs:
		return adminapi.Cancelled, metrics.Cancelled
	case tenant.IsLimit(err):
		return adminapi.Refused, metrics.Limited
	case failure.Status == http.StatusTooManyRequests || attempts == 0:
		return adminapi.Refused, metrics.Refused
	}
	return adminapi.Failed, metrics.Failed
}

func (e *EngineRefusal) outcome() (adminapi.Outcome, metrics.Outcome) {
	switch {
	case e.Status == http.StatusTooManyRequests:
		return adminapi.Refused, metrics.Refused
	case e.Status < http.StatusInternalServerError:
		return adminapi.Refused, metrics.Invalid
	}
	return adminapi.Failed, metrics.Failed
}

// log writes one line, with the time of each stage and what the waits were for.
func (c *Call) log(request adminapi.Request, spans []stage.Span) {
	level, message := slog.LevelInfo, "request "+string(request.Outcome)
	if c.straggler || request.Outcome == adminapi.Failed {
		level = slog.LevelWarn
	}
	if !c.service.Log.Enabled(context.Background(), level) {
		return
	}
	attrs := []slog.Attr{
		slog.String("id", request.ID), slog.String("model", request.Model),
		slog.Int("prompt_tokens", request.PromptTokens), slog.Int("cached_tokens", request.CachedTokens),
		slog.Int("completion_tokens", request.CompletionTokens), slog.Int("attempts", request.Attempts),
		seconds("ttft_seconds", c.ttft), seconds("e2e_seconds", c.ended.Sub(c.origin.Arrived)),
	}
	for _, text := range [][2]string{
		{"adapter", request.Adapter}, {"forwarded", request.Forwarded},
		{"tenant", request.Tenant}, {"service_tier", request.ServiceTier},
		{"finish_reason", request.FinishReason}, {"error", request.Error}, {"trace_id", request.TraceID},
		{"prefill_worker", request.PrefillWorker}, {"decode_worker", request.DecodeWorker},
	} {
		if text[1] != "" {
			attrs = append(attrs, slog.String(text[0], text[1]))
		}
	}
	if request.Choices > 1 { // the stages are only the first one's
		attrs = append(attrs, slog.Int("choices", request.Choices))
	}
	if c.straggler {
		attrs = append(attrs, slog.Bool("straggler", true))
	}
	c.service.Log.LogAttrs(context.Background(), level, message, append(attrs, stageAttrs(spans)...)...)
}

// stageAttrs adds up the spans of each stage, and gives it the cause of its longest wait.
func stageAttrs(spans []stage.Span) []slog.Attr {
	var totals []stage.Span
	longest := map[stage.Stage]stage.Span{}
	for _, span := range spans {
		if at := slices.IndexFunc(totals, func(total stage.Span) bool { return total.Stage == span.Stage }); at >= 0 {
			totals[at].Duration += span.Duration
		} else {
			totals = append(totals, span)
		}
		if span.WaitedFor != "" && span.Duration >= longest[span.Stage].Duration {
			longest[span.Stage] = span
		}
	}
	var times, causes []slog.Attr
	for _, total := range totals {
		times = append(times, seconds(string(total.Stage), total.Duration))
		if cause := longest[total.Stage].WaitedFor; cause != "" {
			causes = append(causes, slog.String(string(total.Stage), string(cause)))
		}
	}
	return []slog.Attr{slog.GroupAttrs("seconds", times...), slog.GroupAttrs("waited_for", causes...)}
}

func seconds(key string, d time.Duration) slog.Attr {
	return slog.Float64(key, float64(d.Microseconds())/1e6)
}
