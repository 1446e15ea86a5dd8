package generate

import (
	"context"

	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/cluster/pagehash"
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/fleet"
	"github.com/baton-serving/baton/router/internal/history"
	"github.com/baton-serving/baton/router/internal/output"
	"github.com/baton-serving/baton/router/internal/relay"
)

// maxStandIns keeps an attempt's message small beside its body.
const maxStandIns = 1 << 20

// ReplyReceiver is where the reply to a forwarded request goes.
type ReplyReceiver interface {
	// TakePiece must not block, since the request cannot give its workers back and go on later.
	TakePiece(piece *batonv1.Reply)
}

// NewForwardPlan prepares to pass on a request that api.ParseForward has read. It refuses
// nothing, because its lengths are guesses.
func NewForwardPlan(req *api.Request, revision *fleet.Revision, reason string) *Plan {
	p := &Plan{Request: req, Revision: revision, needs: Needs(req), forwarded: reason}
	guess := prompt{tokens: []int32{0}}
	if req.Forward.Work != api.Tokenizing {
		guess.tokens, p.promptTokens = req.Forward.StandIns(min(maxStandIns, max(1, revision.Limits().Sequence-1)))
	}
	if req.Forward.Work == api.Generating {
		guess.maxTokens = min(firstOf(req.DefaultMaxTokens, req.MaxTokens), revision.Limits().Sequence)
	}
	p.prompts, p.longestPrompt = []prompt{guess}, len(guess.tokens)
	return p
}

// Forwarded reports whether an engine gets the request as the client wrote it.
func (p *Plan) Forwarded() bool { return p.Request.Forward != nil }

// forwarding is the relay.ReplySink of a forwarded request, which is one sequence however many
// choices the engine makes of it.
type forwarding struct {
	prompt
	call *Call
	// status is 0 until the reply begins.
	status   int
	streamed bool
	aborted  bool
	// count is that of the generated tokens. The first of them came at first, and the latest at last.
	count       int
	first, last time.Time
}

func (c *Call) runForwarded(ctx context.Context) error {
	f := &forwarding{prompt: c.prompts[0], call: c}
	defer c.Request.Forward.Forget()
	salt := pagehash.Salt(c.terms.salt, c.Request.Adapter)
	sequence := c.newSequence(f, f.tokens, pagehash.Extend(nil, salt, f.tokens, c.Revision.PageSize))
	sequence.NewAttempt = f.newAttempt
	sequence.Placement.Unsplit = c.Request.Forward.Work != api.Generating
	// So a length that was guessed too high rules out no worker that can hold the prompt.
	sequence.Placement.OpenEnded = !sequence.Placement.Unsplit && (c.Request.MaxTokens == nil || f.maxTokens > f.room())
	switch err := sequence.Run(ctx); {
	case err != nil:
		return err
	case f.aborted:
		return api.Errorf(http.StatusServiceUnavailable, "aborted", "generation was paused with mode abort")
	case f.status != http.StatusOK:
		return &EngineRefusal{Status: f.status}
	}
	f.finish(salt)
	return nil
}

// EngineRefusal is Run's error when the receiver has been given all of a reply whose status is not 200.
type EngineRefusal struct{ Status int }

// Error leaves out the engine's words, which may quote the prompt.
func (e *EngineRefusal) Error() string {
	return "the engine answered with the status " + strconv.Itoa(e.Status)
}

func (f *forwarding) room() int { return max(1, f.call.Revision.Limits().Sequence-len(f.tokens)) }

func (f *forwarding) newAttempt([]int32) *batonv1.Attempt {
	forward := f.call.Request.Forward
	attempt := f.call.newAttempt(f.tokens, nil, min(f.maxTokens, f.room()))
	attempt.Forward = &batonv1.Forward{Path: forward.Path, Body: forward.Body, Constraint: forward.Constraint}
	attempt.NeededFeatures = feature.Needed(attempt)
	return attempt
}

func (f *forwarding) AwaitRoom(context.Context) error { return nil }

func (f *forwarding) Dispatched() { f.call.dispatched(f.call.promptTokens) }

func (f *forwarding) Ended(output.Finish) { f.aborted = true }

func (f *forwarding) Piece(piece *batonv1.Reply) {
	if f.status == 0 {
		f.status, f.streamed, f.first = int(piece.GetStatus()), relay.IsStream(piece), time.Now()
		f.last = f.first
		if f.status != http.StatusOK {
			f.call.countPrompt(0)
		} else if f.streamed {
			f.call.begun(f.first, 0)
		}
	}
	f.call.replies.TakePiece(piece)
}

func (f *forwarding) Counted(usage *batonv1.Usage) {
	call, now := f.call, time.Now()
	if prompt := int(usage.GetPromptTokens()); prompt > 0 && call.Request.Forward.Work != api.Tokenizing {
		call.countPrompt(prompt)
	}
	before := call.Usage()
	if cached := min(int(usage.GetCachedTokens()), before.Prompt); cached > 0 {
		call.countCached(cached - before.Cached)
	}
	// The engine's own count may be lower than the worker's count of its events.
	more := int(usage.GetCompletionTokens()) - f.count
	if usage.GetCompletionTokens() == 0 || more == 0 {
		return
	}
	if f.streamed && f.count > 0 && more > 0 {
		call.recorder.Tokens(more, now.Sub(f.last)*time.Duration(call.Choices())) // the choices take turns
	}
	f.count, f.last = f.count+more, now
	if err := call.countGenerated(now, more); err != nil && f.streamed {
		call.fail(err)
	}
}

// finish records a reply that has ended well.
func (f *forwarding) finish(salt string) {
	call := f.call
	if !f.streamed {
		// Only the worker can tell when the first token of such a reply came.
		for _, span := range slices.Backward(call.timeline.Spans()) {
			if began := call.origin.Arrived.Add(span.Offset); span.Stage == stage.DecodeForward && began.Before(f.first) {
				f.first = began
				break
			}
		}
		call.begun(f.first, 0)
	}
	if call.Request.Forward.Work != api.Generating {
		return
	}
	each := f.count / call.Choices()
	var finish output.Finish
	if most := call.Request.MaxTokens; most != nil && each >= *most {
		finish = output.Length
	}
	call.finished(history.Sequence{Input: call.Usage().Prompt, Output: each, Blocks: f.blocks(salt)}, finish, f.last.Sub(f.first))
}

// blocks are those of a prompt of the engine's length, as a trace needs them.
func (f *forwarding) blocks(salt string) []uint64 {
	tokens := make([]int32, min(f.call.Usage().Prompt, maxStandIns))
	for i := copy(tokens, f.tokens); i < len(tokens); i++ {
		tokens[i] = f.tokens[i%len(f.tokens)]
	}
	return history.Blocks(salt, tokens)
}
