package sglang

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/baton-serving/baton/internal/testkit/standin"
)

// prefill computes nothing until a decode engine has joined the room, and finishes when that has the KV.
func (r *request) prefill(work standin.Request) (end *finish) {
	s := r.server
	work.Role = standin.Export
	var m *room
	if *r.host != fakeHost {
		if m = s.bootstrap.enter(*r.room); m == nil {
			s.engine.Complain("two requests have the bootstrap room %d", *r.room)
			return r.failed("Prefill bootstrap", errors.New("the room is in use"))
		}
		defer func() { s.bootstrap.leave(*r.room, r.delivery(end)) }()
		if err := r.awaitDecode(m); err != nil {
			s.metrics.bootstrapFailures.Inc()
			return r.failed("Prefill bootstrap", err)
		}
		s.metrics.stage("prefill_bootstrap", r.times.received, time.Now())
	}
	job, err := s.engine.Submit(work)
	if err != nil {
		return aborted(http.StatusBadRequest, "%v", err)
	}
	defer job.Close()
	progress, abort := r.await(job, func(standin.Progress) bool { return false })
	if abort != nil {
		return abort
	}
	r.tokens = progress.Tokens
	r.text = []byte(s.engine.Model.Tokenizer.Decode(r.tokens, r.input.params.SkipSpecialTokens))
	if m == nil {
		return &finish{kind: "length"}
	}
	return r.sendKV(m)
}

func (r *request) awaitDecode(m *room) error {
	defer r.server.queues.bootstrap.enter()()
	timeout := r.server.config.BootstrapTimeout
	select {
	case <-m.joined:
		return nil
	case <-m.open.Done():
		return context.Cause(m.open)
	case <-r.life.Done():
		return context.Cause(r.life)
	case <-time.After(timeout.duration()):
		return fmt.Errorf("request %d timed out after %.1fs in KVPoll.Bootstrapping", *r.room, timeout)
	}
}

// sendKV is the first time that a prefill engine notices its peer's abort or death.
func (r *request) sendKV(m *room) *finish {
	s := r.server
	defer s.queues.inflight.enter()()
	sending, stop := context.WithCancel(r.life)
	defer stop()
	defer context.AfterFunc(m.open, stop)()

	// All chunks but the last have gone out while the next was computed.
	tokens, chunk := m.destination.Tokens, s.engine.Limits.PrefillTokens
	if computed := len(r.prompt) - r.cached; computed > chunk {
		tokens = min(tokens, (computed-1)%chunk+1)
	}
	if s.engine.Pass(sending, standin.Transfer) == nil {
		_ = standin.SleepUntil(sending, s.engine.ReserveLink(tokens)) // its causes are told apart below
	}
	switch {
	case r.life.Err() != nil:
		return aborted(0, "Aborted by AbortReq.")
	case m.open.Err() != nil:
		return aborted(0, "Aborted by decode-side abort notification.")
	}
	select {
	case <-m.gone:
		s.metrics.transferErrors.Inc()
		return r.failed("Prefill transfer", errors.New("the decode instance could be dead"))
	default:
		s.metrics.stage("prefill_transfer_kv_cache", r.times.computed, time.Now())
		return &finish{kind: "length"}
	}
}

func (r *request) delivery(end *finish) delivery {
	if end.kind == "abort" {
		return delivery{Failure: end.message}
	}
	return delivery{KV: r.kv, First: r.tokens[0], Cached: r.cached}
}

// failed is the finish of every failure between two engines, even one that an abort caused.
func (r *request) failed(step string, cause error) *finish {
	reason := cause.Error()
	if errors.Is(cause, errAborted) {
		reason = "Aborted by AbortReq."
	}
	return aborted(http.StatusInternalServerError, "%s failed for request rank=0 req.rid='%s' req.bootstrap_room=%d with exception KVTransferError(bootstrap_room=%[3]d): %s",
		step, r.id, *r.room, reason)
}
