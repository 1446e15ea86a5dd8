package workertest

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// Send sends an event of an attempt.
type Send func(*batonv1.AttemptEvent) error

// Cached is what every prefill claims to have skipped.
const Cached = 1

// The tiny tokenizer's ids of two letters, which the rest of the alphabet follows.
const idOfUpperA, idOfLowerA = 32, 64

// Token is a function of the seed, the choice and the position, as a real worker's is.
// With the tiny tokenizer it is an ASCII letter.
func Token(attempt *batonv1.Attempt, generated int) int32 {
	mixed := (attempt.GetSampling().GetSeed() + uint64(attempt.GetSampling().GetChoice())<<32 + uint64(generated)) * 0x9e3779b97f4a7c15
	return idOfLowerA + int32((mixed^mixed>>29)*0xbf58476d1ce4e5b9>>40%26)
}

// Logprob is that of the token at a position.
func Logprob(position int) float32 { return -float32(position) / 8 }

func (w *Worker) Prefill(req *batonv1.PrefillRequest, stream grpc.ServerStreamingServer[batonv1.PrefillResponse]) error {
	defer w.admit(req.GetAttempt())()
	send := func(event *batonv1.AttemptEvent) error { return stream.Send(&batonv1.PrefillResponse{Event: event}) }
	if w.attached() {
		return handOff(send)
	}
	return w.generate(stream.Context(), req.GetAttempt(), stage.Prefill, send)
}

func (w *Worker) Decode(req *batonv1.DecodeRequest, stream grpc.ServerStreamingServer[batonv1.DecodeResponse]) error {
	defer w.admit(req.GetAttempt())()
	role := stage.Decode
	if req.GetPrefillWorkerId() == "" {
		role = stage.Unified
	}
	send := func(event *batonv1.AttemptEvent) error { return stream.Send(&batonv1.DecodeResponse{Event: event}) }
	if req.GetAttempt().GetForward() != nil {
		return w.forward(stream.Context(), req.GetAttempt(), send)
	}
	return w.generate(stream.Context(), req.GetAttempt(), role, send)
}

func (w *Worker) generate(ctx context.Context, attempt *batonv1.Attempt, role stage.Role, send Send) error {
	timeline := stage.NewTimeline(role, time.Now())
	// enter moves on to a stage, and tells of it in the event.
	enter := func(event *batonv1.AttemptEvent, next stage.Stage) *batonv1.AttemptEvent {
		told := len(timeline.Spans())
		timeline.Enter(next, time.Now())
		for _, span := range timeline.Spans()[told:] {
			event.Spans = append(event.Spans, span.Proto())
		}
		if next != "" {
			event.Open = timeline.Open().Proto()
		}
		return event
	}
	before, after := stage.PrefillForward, stage.DecodeForward
	switch role {
	case stage.Decode:
		before = stage.DecodeTransfer
	case stage.Prefill:
		after = stage.PrefillTransfer
	}
	if err := send(enter(&batonv1.AttemptEvent{}, before)); err != nil {
		return err
	}
	for position := len(attempt.GetTokens()); ; position++ {
		generated := position - int(attempt.GetPromptLength())
		if w.Before != nil {
			if err := w.Before(ctx, attempt, generated); err != nil {
				return err
			}
		}
		event := w.tokenEvent(attempt, position, generated)
		if position == len(attempt.GetTokens()) {
			enter(event, after)
		}
		if w.attached() {
			derive(event)
		}
		if err := send(event); err != nil {
			return err
		}
		end := &batonv1.AttemptEvent{}
		switch {
		case role == stage.Prefill:
			end.Result, end.Transfer = batonv1.Result_RESULT_HANDED_OFF, &batonv1.Transfer{Bytes: 64 * uint64(position), ActiveNanos: 1000}
		case slices.Contains(attempt.GetStopTokens(), w.Token(attempt, generated)):
			end.Result = batonv1.Result_RESULT_STOP
		case generated+1 == int(attempt.GetMaxTokens()):
			end.Result = batonv1.Result_RESULT_LENGTH
		default:
			continue
		}
		if enter(end, ""); w.attached() {
			reportLate(end, timeline.Spans()[0])
		}
		return send(end)
	}
}

func (w *Worker) tokenEvent(attempt *batonv1.Attempt, position, generated int) *batonv1.AttemptEvent {
	sampling := attempt.GetSampling()
	logprobs := func(position int) *batonv1.Logprobs {
		own := &batonv1.Logprobs{Logprob: Logprob(position)}
		for rank := range int32(sampling.GetTopLogprobs()) {
			own.TopTokens, own.TopLogprobs = append(own.TopTokens, idOfUpperA+rank), append(own.TopLogprobs, -float32(rank))
		}
		return own
	}
	event := &batonv1.AttemptEvent{Position: uint32(position), Tokens: []int32{w.Token(attempt, generated)}}
	if sampling.GetLogprobs() {
		event.Logprobs = append(event.Logprobs, logprobs(position))
	}
	if position == len(attempt.GetTokens()) {
		event.CachedTokens = Cached
		for at := 1; sampling.GetPromptLogprobs() && at < position; at++ {
			event.PromptLogprobs = append(event.PromptLogprobs, logprobs(at))
		}
	}
	if w.Tamper != nil {
		w.Tamper(event)
	}
	return event
}
