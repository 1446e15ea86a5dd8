package sglang

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/baton-serving/baton/internal/testkit/standin"
)

// fakeHost is the bootstrap host of SGLang's own probes, whose KV is never moved.
const fakeHost = "2.2.2.2"

// request is one sequence, from its arrival to its finish.
type request struct {
	server *Server
	input  *input
	index  int
	id     string
	prompt []int32
	stream bool
	// host and room are nil if they were not given.
	host *string
	port int
	room *int64
	// life ends with an abort.
	life   context.Context
	cancel context.CancelCauseFunc

	// Only the goroutine in run changes the rest.
	tokens []int32
	text   []byte
	// sentTokens and sentText are the lengths of those at the last output.
	sentTokens, sentText int
	// kv is that of the prompt.
	kv     standin.KV
	cached int
	times  times
	// finish is nil until the last output.
	finish *finish
}

// times are zero until their events. queued is the entry to the waiting queue, after any wait for
// the other engine.
type times struct{ received, queued, scheduled, computed, firstOutput, finished time.Time }

// run calls output after each step that gave the request a token, and when it has finished.
func (r *request) run(output func()) {
	send := func() {
		if r.times.firstOutput.IsZero() {
			r.times.firstOutput = time.Now()
		}
		output()
		r.sentTokens, r.sentText = len(r.tokens), len(r.text)
	}
	r.finish = r.schedule(send)
	r.times.finished = time.Now()
	if r.times.firstOutput.IsZero() {
		r.times.firstOutput = r.times.finished
	}
	r.server.requests.remove(r)
	r.server.metrics.finished(r)
	r.cancel(nil)
	send()
}

func (r *request) schedule(send func()) *finish {
	s, in := r.server, r.input
	sampling, err := in.params.sampling(s.engine.Model)
	if err != nil {
		return aborted(http.StatusBadRequest, "Failed to compile the grammar: %v", err)
	}
	if refusal := r.refusal(); refusal != nil {
		return refusal
	}
	work := standin.Request{
		Prompt: r.prompt, Adapter: in.LoraPath + in.images, Salt: in.ExtraKey + "\x00" + in.CacheSalt, Priority: s.rank(in.Priority),
		MaxTokens: max(1, min(in.params.maxTokens(), s.engine.Limits.Context-len(r.prompt))),
		Score:     r.scoresPrompt(), Sampling: sampling,
	}
	switch mode := s.config.DisaggregationMode; {
	case mode == decode:
		return r.decode(work, send)
	case mode == prefill && r.host != nil:
		return r.prefill(work)
	}
	job, err := s.engine.Submit(work)
	if err != nil {
		return aborted(http.StatusBadRequest, "%v", err)
	}
	return r.follow(job, send)
}

// refusal is what the scheduler turns away at its door.
func (r *request) refusal() *finish {
	c, in := r.server.config, r.input
	alone := c.DisaggregationMode == prefill && r.host == nil
	switch {
	case r.life.Err() != nil:
		return unscheduled(0, "Abort in waiting queue")
	case c.DisaggregationMode != unsplit && r.room == nil && !alone:
		return aborted(http.StatusBadRequest, "Invalid request: Disaggregated request received without bootstrap room id. req.rid='%s'", r.id)
	case alone && in.params.maxTokens() > 1:
		return aborted(http.StatusBadRequest, "A prefill request without a bootstrap host must have max_new_tokens 0 or 1.")
	case c.DisaggregationMode != unsplit && in.logprobs.Wanted && in.logprobs.Top > maxSplitTopLogprobs:
		return aborted(http.StatusBadRequest, "top_logprobs_num %d exceeds disaggregation metadata capacity %d.", in.logprobs.Top, maxSplitTopLogprobs)
	case in.logprobs.Wanted && in.logprobs.Start > len(r.prompt):
		return aborted(http.StatusBadRequest, "logprob_start_len=%d is higher than the number of input tokens.", in.logprobs.Start)
	case in.Priority != nil && !c.EnablePriorityScheduling && c.AbortOnPriorityWhenDisabled:
		return unscheduled(http.StatusServiceUnavailable, "Using priority is disabled for this server.")
	case c.DisaggregationMode == unsplit && c.MaxQueuedRequests > 0 && r.server.engine.Stats().Waiting >= c.MaxQueuedRequests:
		return unscheduled(http.StatusServiceUnavailable, "The request queue is full.")
	}
	return nil
}

// scoresPrompt is false on a decode engine, which computes no logits for the prompt.
func (r *request) scoresPrompt() bool {
	wanted := r.input.logprobs
	return wanted.Wanted && wanted.Start >= 0 && wanted.Start < len(r.prompt) && r.server.config.DisaggregationMode != decode
}

// follow passes on a job's tokens until it ends.
func (r *request) follow(job *standin.Job, send func()) *finish {
	defer job.Close()
	p := &r.input.params
	text := r.server.engine.Model.NewText(r.prompt, standin.TextOptions{
		Stops: p.Stop.values, IncludeStop: p.NoStopTrim, KeepSpecial: !p.SkipSpecialTokens,
	})
	interval := cmp.Or(max(p.StreamInterval, 0), r.server.config.StreamInterval)
	for wanted := 1; ; wanted = len(r.tokens) + interval {
		progress, abort := r.await(job, func(now standin.Progress) bool { return len(now.Tokens) >= wanted })
		end := abort
		if end == nil {
			end = r.take(progress, text)
		}
		r.text = append(r.text, text.Take(end != nil)...)
		if end != nil {
			return end
		}
		send()
	}
}

// await returns a job's progress once that is as wanted. An abort takes effect between steps.
func (r *request) await(job *standin.Job, wanted func(standin.Progress) bool) (standin.Progress, *finish) {
	progress, err := job.Await(r.life, wanted)
	if err == nil && r.life.Err() == nil {
		r.note(progress)
		return progress, nil
	}
	job.Close()
	progress, _ = job.Await(r.server.life, func(standin.Progress) bool { return false }) // a closed engine aborts too
	if progress.Scheduled.IsZero() && len(progress.Tokens) == 0 {
		return progress, unscheduled(0, "Abort in waiting queue")
	}
	return progress, aborted(0, "Aborted")
}

// note keeps the figures that come with the first token.
func (r *request) note(progress standin.Progress) {
	if len(progress.Tokens) == 0 || !r.times.scheduled.IsZero() {
		return
	}
	m, t := r.server.metrics, &r.times
	r.kv = progress.KV
	if r.server.config.DisaggregationMode == decode {
		t.scheduled = progress.Committed
		m.stage("decode_waiting", t.queued, t.scheduled)
	} else {
		r.cached = progress.Cached
		t.queued, t.scheduled, t.computed = progress.Queued, progress.Scheduled, progress.FirstToken
		m.stage("prefill_forward", t.scheduled, t.computed)
	}
	m.queueTime.Observe(t.scheduled.Sub(t.queued).Seconds())
}

// take adds the new tokens, and says if they finish the request. A stop token has no text.
func (r *request) take(progress standin.Progress, text *standin.Text) *finish {
	if r.input.params.maxTokens() == 0 {
		return &finish{kind: "length"}
	}
	for _, token := range progress.Tokens[len(r.tokens):] {
		r.tokens = append(r.tokens, token)
		if progress.Finish == standin.Stop && len(r.tokens) == len(progress.Tokens) {
			return &finish{kind: "stop", matched: token}
		}
		if stop := text.Add(token); stop != "" {
			return &finish{kind: "stop", matched: stop}
		}
	}
	if progress.Finish == standin.Length {
		return &finish{kind: "length", length: len(r.tokens)}
	}
	return nil
}
