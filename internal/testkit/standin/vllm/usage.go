package vllm

import (
	"maps"
	"time"
)

func counts(prompt, output int) object {
	return object{"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
}

// usage is that of a finished generation.
func (g *generation) usage() object {
	prompt, output := 0, 0
	for _, c := range g.choices {
		output += len(c.tokens)
		if c.index%g.n == 0 {
			prompt += len(c.prompt)
		}
	}
	usage := counts(prompt, output)
	usage["prompt_tokens_details"], usage["completion_tokens_details"] = nil, nil
	if g.server.config.EnablePromptTokensDetails {
		usage["prompt_tokens_details"] = object{"cached_tokens": g.cachedTokens(), "created_cache_tokens": nil, "multimodal_tokens": nil}
	}
	return usage
}

// cachedTokens is the prefill engine's count if it sent one. Otherwise imported tokens count as cached.
func (g *generation) cachedTokens() int {
	progress := g.choices[0].progress
	here := progress.Cached + progress.Lacking
	if params := g.options.KVTransferParams; params != nil && params.DoRemotePrefill {
		return valueOr(params.RemotePrefillCachedTokens, here)
	}
	return here
}

// timings is a reply's "metrics". The wait for imported KV is part of the time in the queue.
func (g *generation) timings() any {
	if !g.server.config.EnablePerRequestMetrics || len(g.choices) > 1 {
		return nil
	}
	p, tokens := g.choices[0].progress, float64(len(g.choices[0].tokens))
	ms := func(from, to time.Time) float64 { return 1000 * to.Sub(from).Seconds() }
	timings := object{
		"queue_time_ms":          ms(p.Queued, p.Scheduled),
		"time_to_first_token_ms": ms(p.Scheduled, p.FirstToken),
		"generation_time_ms":     ms(p.FirstToken, p.LastToken),
		"tokens_per_second":      tokens / max(p.LastToken.Sub(p.Scheduled), time.Nanosecond).Seconds(),
		"mean_itl_ms":            nil,
		"speculative_decoding":   nil,
	}
	if tokens > 1 {
		timings["mean_itl_ms"] = ms(p.FirstToken, p.LastToken) / (tokens - 1)
	}
	return timings
}

// whole is the reply to a request that is not streamed.
func (g *generation) whole(kind string, choices []object) object {
	return object{
		"id": g.id, "object": kind, "created": g.arrived.Unix(), "model": g.model, "choices": choices,
		"service_tier": nil, "system_fingerprint": fingerprint, "usage": g.usage(), "metrics": g.timings(),
		"kv_transfer_params": g.choices[0].exported, "ec_transfer_params": nil,
	}
}

// chunk is an event of a streamed reply.
type chunk struct {
	ID                string `json:"id"`
	Object            string `json:"object"`
	Created           int64  `json:"created"`
	Model             string `json:"model"`
	Choices           []any  `json:"choices"`
	Usage             object `json:"usage,omitempty"`
	SystemFingerprint string `json:"system_fingerprint,omitempty"`
	Metrics           any    `json:"metrics,omitempty"`
}

func (g *generation) newChunk(kind string, choices ...any) chunk {
	return chunk{ID: g.id, Object: kind, Created: g.arrived.Unix(), Model: g.model, Choices: append([]any{}, choices...)}
}

func (g *generation) streamsUsage() (atEnd, throughout bool) {
	asked := g.options.StreamOptions
	atEnd = asked != nil && asked.IncludeUsage
	return atEnd, atEnd && asked.ContinuousUsageStats
}

// deltaChunk is the event for a delta, which the caller has put in the shape of a choice.
func (g *generation) deltaChunk(kind string, d delta, choice any) chunk {
	event := g.newChunk(kind, choice)
	atEnd, throughout := g.streamsUsage()
	if throughout {
		event.Usage = counts(len(d.prompt), len(d.choice.tokens))
	}
	if !atEnd && d.finish != "" {
		event.SystemFingerprint = fingerprint
	}
	return event
}

// endStream sends the usage, if it was asked for, or the error.
func (g *generation) endStream(stream *events, kind string, err error) {
	if atEnd, _ := g.streamsUsage(); atEnd && err == nil {
		last := g.newChunk(kind)
		last.Usage, last.Metrics, last.SystemFingerprint = g.usage(), g.timings(), fingerprint
		dropNulls(last.Usage)
		dropNulls(last.Metrics)
		stream.send(last)
	}
	stream.end(err)
}

func dropNulls(value any) {
	if fields, ok := value.(object); ok {
		maps.DeleteFunc(fields, func(_ string, field any) bool {
			dropNulls(field)
			return field == nil
		})
	}
}
