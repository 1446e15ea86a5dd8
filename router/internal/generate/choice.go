package generate

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton-serving/baton/internal/cluster/pagehash"
	"github.com/baton-serving/baton/internal/placement"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/history"
	"github.com/baton-serving/baton/router/internal/output"
	"github.com/baton-serving/baton/router/internal/relay"
)

// family is what the choices of one prompt share.
type family struct {
	prompt
	call          *Call
	options       output.Options
	pages, blocks []uint64
	// route and computed are the first choice's, and may be read once begun is closed.
	route             placement.Route
	computed          *output.Prompt
	dispatched, begun chan struct{}
}

// choice is the relay.TokenSink of one sequence.
type choice struct {
	*family
	// number counts the choices of the prompt, from 0 for its leader.
	number      int
	decoder     *output.Decoder
	delta       output.Delta
	count       int
	first, last time.Time
}

func (c *Call) newLeader(index int) *choice {
	f := &family{prompt: c.prompts[index], call: c, options: c.output, dispatched: make(chan struct{}), begun: make(chan struct{})}
	f.options.MaxTokens = f.maxTokens
	salt := pagehash.Salt(c.terms.salt, c.Request.Adapter)
	f.pages = pagehash.Extend(nil, salt, f.tokens, c.Revision.PageSize)
	f.blocks = history.Blocks(salt, f.tokens)
	return &choice{family: f, delta: output.Delta{Index: index * c.Request.N}}
}

// runFamily runs a leader and the other choices of its prompt. One's error fails them all.
func (c *choice) runFamily(ctx context.Context) error {
	var choices errgroup.Group
	choices.SetLimit(c.call.sequencesAtOnce())
	start := func(member *choice) {
		choices.Go(func() error {
			err := member.run(ctx)
			if err != nil {
				c.call.fail(err)
			}
			return err
		})
	}
	index := c.delta.Index
	start(c)
	select {
	case <-c.begun:
	case <-ctx.Done():
		_ = choices.Wait() // it ends with the same cause
		return context.Cause(ctx)
	}
	for number := 1; number < c.call.Request.N; number++ {
		start(&choice{family: c.family, number: number, delta: output.Delta{Index: index + number}})
	}
	return choices.Wait()
}

func (c *choice) run(ctx context.Context) error {
	call := c.call
	c.decoder = output.NewDecoder(&c.options, c.tokens)
	defer c.decoder.Close()
	sequence := call.newSequence(c, c.tokens, c.pages)
	sequence.NewAttempt = c.newAttempt
	if c.delta.Index > 0 {
		sequence.Placement.Admitted, sequence.Timeline = true, call.newTimeline()
	}
	if c.number > 0 {
		sequence.Placement.Follows = c.route
	}
	return sequence.Run(ctx)
}

func (c *choice) AwaitRoom(ctx context.Context) error { return c.call.receiver.AwaitRoom(ctx) }

func (c *choice) Dispatched() {
	if c.number == 0 {
		c.call.dispatched(len(c.tokens))
		close(c.dispatched)
	}
}

func (c *choice) Begin(prefill relay.Prefill) {
	if c.number == 0 {
		prefill.Cached = min(prefill.Cached, len(c.tokens))
		c.call.begun(time.Now(), prefill.Cached)
	}
	c.begin(prefill)
}

// Counted corrects the count of cached tokens, which an attached engine may tell only at the end.
func (c *choice) Counted(usage *batonv1.Usage) {
	if cached := min(int(usage.GetCachedTokens()), len(c.tokens)); c.number == 0 && cached > 0 {
		c.call.countCached(cached - c.computed.Cached())
		c.computed.SetCached(cached)
	}
}

// begin starts the answer, and lets the prompt's other choices start.
func (c *choice) begin(prefill relay.Prefill) {
	if c.number == 0 {
		c.route, c.computed = prefill.Route, output.NewPrompt(&c.options, c.tokens, c.echo, prefill.Cached, prefill.Logprobs)
		close(c.begun)
	}
	c.decoder.Begin(&c.delta, c.computed)
}

func (c *choice) Tokens(from *output.Source, tokens []int32, logprobs []*batonv1.Logprobs, now time.Time) relay.Progress {
	c.delta.Source = from
	reasoned := c.decoder.ReasoningTokens()
	for i := 0; i < len(tokens) && c.delta.Finish == ""; i++ {
		var own *batonv1.Logprobs
		if len(logprobs) > 0 {
			own = logprobs[i]
		}
		c.decoder.Push(&c.delta, tokens[i], own)
	}
	if more := c.decoder.ReasoningTokens() - reasoned; more > 0 {
		c.call.reasoned.Add(int64(more))
	}
	taken := len(c.delta.Tokens)
	if c.count == 0 {
		c.first = now
		c.call.recorder.Tokens(taken-1, 0) // those that came with the first
	} else {
		c.call.recorder.Tokens(taken, now.Sub(c.last))
	}
	c.count, c.last = c.count+taken, now
	if err := c.call.countGenerated(now, taken); err != nil && c.delta.Finish == "" {
		c.call.fail(err)
	}

	progress := relay.More
	if c.delta.StopString != "" && c.count < c.maxTokens {
		progress = relay.Cut
	} else if c.delta.Finish != "" {
		progress = relay.Complete
	}
	if full := c.send(); full && progress == relay.More {
		progress = relay.Full
	}
	return progress
}

func (c *choice) Ended(why output.Finish) {
	if c.count == 0 {
		c.begin(relay.Prefill{})
	}
	c.decoder.End(&c.delta, why)
	c.send()
}

func (c *choice) send() (full bool) {
	if c.delta.Finish != "" {
		var finish output.Finish
		if c.delta.Index == 0 {
			finish = c.delta.Finish
		}
		c.call.finished(history.Sequence{Input: len(c.tokens), Output: c.count, Blocks: c.blocks}, finish, c.last.Sub(c.first))
	}
	full = c.call.receiver.Take(&c.delta)
	c.delta.Reset()
	return full
}
