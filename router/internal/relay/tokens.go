package relay

import (
	"cmp"
	"time"

	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/failover"
	"github.com/baton-serving/baton/router/internal/output"
)

// takeTokens handles an event of a sequence of token ids.
func (a *attempt) takeTokens(sink TokenSink, from *side, event *batonv1.AttemptEvent, now time.Time) error {
	from.promptLogprobs = append(from.promptLogprobs, event.GetPromptLogprobs()...)
	if err := a.check(from, event); err != nil {
		return err
	}
	ending := a.engineEnding(from, event)
	if a.source == nil && (a.core.Adds(event) || ending != "") {
		if !a.lease.FirstToken() {
			a.suspend()
			return nil
		}
		a.source = &output.Source{SystemFingerprint: a.lease.SystemFingerprint(), WeightVersion: a.lease.Decode.Revision.Model.GetWeightVersion()}
	}
	up, err := a.core.Take(from.role, event, now)
	if err != nil {
		return err
	}
	if up.Cleared {
		a.lease.Cleared()
	}
	progress := More
	if up.Tokens > 0 {
		progress = a.deliver(sink, from, event, up.Tokens, now)
	}
	switch {
	case progress == Cut:
		a.finish(failover.Cut)
	case progress == Complete:
		a.finish(failover.Complete)
	case up.Last:
		sink.Ended(output.Length)
		a.finish(failover.Complete)
	case ending != "":
		sink.Ended(ending)
		a.finish(failover.Complete)
	case progress == Full:
		a.full = true
		a.suspend()
	}
	return nil
}

// engineEnding is how an attached engine ends the answer with this event, if it does. It may know
// stop tokens that the router does not, and another engine would stop at them too.
func (a *attempt) engineEnding(from *side, event *batonv1.AttemptEvent) output.Finish {
	if from.role != stage.Decode || !from.Revision.Attached() || a.core.State() != failover.Running {
		return ""
	}
	switch event.GetResult() {
	case batonv1.Result_RESULT_STOP:
		return output.Stop
	case batonv1.Result_RESULT_LENGTH:
		return output.Length
	}
	return ""
}

// deliver gives the sink the last count tokens of an event.
func (a *attempt) deliver(sink TokenSink, from *side, event *batonv1.AttemptEvent, count int, now time.Time) Progress {
	skip := len(event.GetTokens()) - count
	tokens := event.GetTokens()[skip:]
	var logprobs []*batonv1.Logprobs
	if a.message.GetSampling().GetLogprobs() {
		logprobs = event.GetLogprobs()[skip:]
	}
	if len(a.generated) == 0 {
		cached := cmp.Or(a.usage.GetCachedTokens(), event.GetCachedTokens())
		sink.Begin(Prefill{Route: a.lease.Route, Cached: int(cached), Logprobs: from.promptLogprobs})
		a.began, from.promptLogprobs = true, nil
	}
	a.generated = append(a.generated, tokens...)
	if a.Placement.OpenEnded {
		a.Ticket.Needs(a.PromptLength + len(a.generated) + 1)
	}
	return sink.Tokens(a.source, tokens, logprobs, now)
}
