package vllm

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton-serving/baton/internal/testkit/standin"
)

// generation is a request for text, from its arrival to its last token.
type generation struct {
	server  *Server
	options *options
	arrived time.Time
	// id names the reply, and model is its name for the model or the adapter.
	id, model string
	// base is what the choices share.
	base standin.Request
	// n is the number of choices for each prompt.
	n int
	// logprobs, unless nil, is the number of alternatives that come with each token.
	logprobs *int
	choices  []*choice
	// source is the prefill engine that has the prompt's KV, or nil.
	source *source
	// fault is the connector's objection to the request, or nil.
	fault error
}

// choice is one sequence of a generation.
type choice struct {
	index int
	// id is the engine's name for it.
	id        string
	prompt    []int32
	maxTokens int

	progress standin.Progress
	// tokens and text are the output so far.
	tokens []int32
	text   []byte
	// finish is empty until the end, and stopReason nil unless a stop id or string was met.
	finish     string
	stopReason any
	// exported is the reply's kv_transfer_params.
	exported *transferParams
}

// delta is what a choice has added since the last one. Several tokens may come at once.
type delta struct {
	*choice
	first  bool
	tokens []int32
	text   string
	// kv is that of all before the tokens.
	kv standin.KV
}

// newGeneration takes a request that fits the schema. The caller must close the generation.
func (s *Server) newGeneration(r *http.Request, o *options, idPrefix string, n int, logprobs *int) *generation {
	g := &generation{server: s, options: o, arrived: time.Now(), id: idPrefix + o.id(r), n: n, logprobs: logprobs}
	g.base = s.baseRequest(r, &o.common)
	g.base.Score, g.base.Recompute = o.PromptLogprobs != nil, true
	switch params := o.KVTransferParams; {
	case params == nil:
	case s.protocol == nil:
		s.engine.Complain("vLLM ignores kv_transfer_params when it has no connector")
	default:
		if g.fault = s.protocol.check(params); g.fault == nil && params.DoRemotePrefill {
			g.source = &source{channel: s.channel, peer: s.protocol.peer(params)}
		}
	}
	return g
}

func (c *common) id(r *http.Request) string {
	return cmp.Or(r.Header.Get("X-Request-Id"), c.RequestID, randomID())
}

func (s *Server) baseRequest(r *http.Request, c *common) standin.Request {
	request := standin.Request{Salt: valueOr(c.CacheSalt, "")}
	if s.config.SchedulingPolicy == "priority" {
		request.Priority = c.Priority
		if priority, err := strconv.ParseInt(r.Header.Get("X-Vllm-Priority"), 10, 64); err == nil {
			request.Priority = priority
		}
	}
	return request
}

// close tells the prefill engine to free KV that was not read.
func (g *generation) close() {
	if g.source != nil {
		g.source.close()
	}
}

// admit finds the model, and refuses the request if the queue is full.
func (g *generation) admit() (err error) {
	s := g.server
	if g.model, g.base.Adapter, err = s.findModel(g.options.Model); err != nil {
		return err
	}
	if limit := s.config.MaxNumQueuedReqs; limit > 0 && int(s.unfinished.Load())+g.n > limit {
		const busy = http.StatusServiceUnavailable
		return &apiError{Message: "The engine is currently busy and cannot accept new requests.", Type: http.StatusText(busy), Code: busy}
	}
	return nil
}

// addPrompt adds a prompt's choices. An output that would not fit in the context is cut short, and not refused.
func (g *generation) addPrompt(id string, prompt []int32, limitName string, limit *int) error {
	s := g.server
	context := s.engine.Limits.Context
	maxTokens := valueOr(limit, context)
	if maxTokens > context {
		return badParameter(limitName, maxTokens, "%s=%d cannot be greater than max_model_len=%d. Please request fewer output tokens.", limitName, maxTokens, context)
	}
	if err := s.checkPromptLength(len(prompt)); err != nil {
		return err
	}
	maxTokens = min(maxTokens, context-len(prompt))
	if err := g.options.checkSampling(s.engine.Model, g.n, maxTokens); err != nil {
		return err
	}
	for range g.n {
		g.choices = append(g.choices, &choice{index: len(g.choices), id: fmt.Sprintf("%s-%.8s", id, randomID()), prompt: prompt, maxTokens: maxTokens})
	}
	return nil
}

// checkForEngine makes the last checks, and settles what a constraint lets the engine say.
func (g *generation) checkForEngine() (script []int32, err error) {
	if g.fault != nil {
		return nil, g.fault
	}
	model := g.server.engine.Model
	if err := g.options.checkForEngine(model, g.logprobs); err != nil {
		return nil, err
	}
	for i := 0; i < len(g.choices); i += g.n {
		if err := checkTokens(model, g.choices[i].prompt); err != nil {
			return nil, err
		}
	}
	return g.server.script(g.options.StructuredOutputs)
}

// run generates the choices, and aborts them if the client goes. It passes each delta, one at a
// time, to emit, which may be nil.
func (g *generation) run(ctx context.Context, emit func(delta)) error {
	script, err := g.checkForEngine()
	if err != nil {
		if g.options.Stream && g.source != nil {
			g.source.abandon() // vLLM's handler has returned by now, and nothing else tells the prefill engine
		}
		return err
	}
	s := g.server
	s.unfinished.Add(int64(len(g.choices)))
	defer s.unfinished.Add(-int64(len(g.choices)))

	var emitting sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	for _, c := range g.choices {
		request := g.base
		request.Prompt, request.MaxTokens = c.prompt, c.maxTokens
		request.Sampling = g.options.sampling(s.engine.Model, c.index%g.n)
		request.Sampling.Script = script
		group.Go(func() error {
			return g.runChoice(ctx, c, request, func(d delta) {
				if emit != nil {
					emitting.Lock()
					defer emitting.Unlock()
					emit(d)
				}
			})
		})
	}
	return group.Wait()
}

func (g *generation) exports() bool {
	params := g.options.KVTransferParams
	return g.server.protocol != nil && params != nil && params.DoRemoteDecode
}

func (g *generation) runChoice(ctx context.Context, c *choice, request standin.Request, emit func(delta)) error {
	s := g.server
	job, err := g.start(ctx, request)
	if err != nil {
		return err
	}
	if err := g.follow(ctx, c, job, emit); err != nil {
		job.Close()
		return err
	}
	s.metrics.observe(g.arrived, c)
	if g.exports() {
		c.exported = s.protocol.export(g.options.KVTransferParams, c, job)
	} else {
		job.Close()
	}
	return nil
}

// start submits a choice, and returns once it has any KV that comes from elsewhere.
func (g *generation) start(ctx context.Context, request standin.Request) (*standin.Job, error) {
	engine := g.server.engine
	switch {
	case g.source != nil && request.Score:
		g.source.close() // logprobs need the whole prompt computed here
	case g.source != nil:
		return g.source.submit(ctx, request)
	case !g.exports():
	case g.options.Stream:
		engine.Complain("a streamed reply has no kv_transfer_params, so nobody can read its KV")
		request.Role = standin.Export
	case request.MaxTokens > 1:
		engine.Complain("a prefill was asked for more than one token")
	default:
		request.Role = standin.Export
	}
	return engine.Submit(request)
}

// follow turns a job's tokens into text until it finishes or meets a stop string.
func (g *generation) follow(ctx context.Context, c *choice, job *standin.Job, emit func(delta)) (err error) {
	o := g.options
	text := g.server.engine.Model.NewText(c.prompt, standin.TextOptions{
		Stops: o.Stop, IncludeStop: o.IncludeStopStrInOutput, KeepSpecial: !o.SkipSpecialTokens, MinTokens: o.MinTokens,
	})
	var kv standin.KV
	for c.finish == "" {
		before := len(c.tokens)
		wanted := before + 1
		if before > 0 {
			wanted = before + max(valueOr(o.StreamInterval, 1), g.server.config.StreamInterval)
		}
		if c.progress, err = job.Await(ctx, func(p standin.Progress) bool { return len(p.Tokens) >= wanted }); err != nil {
			return err
		}
		if before == 0 {
			kv = c.progress.KV
		}
		c.advance(text, o)
		d := delta{choice: c, first: before == 0, tokens: c.tokens[before:], text: text.Take(c.finish != ""), kv: kv}
		c.text = append(c.text, d.text...)
		kv = kv.After(d.tokens...)
		emit(d)
	}
	return nil
}

// advance takes in the new tokens of the choice's progress, up to one that completes a stop string.
func (c *choice) advance(text *standin.Text, o *options) {
	all := c.progress.Tokens
	for i := len(c.tokens); i < len(all); i++ {
		c.tokens = all[:i+1]
		stops := c.progress.Finish == standin.Stop && i == len(all)-1
		if stops && slices.Contains(o.StopTokenIDs, all[i]) {
			c.stopReason = all[i]
		}
		if stops && !o.IncludeStopStrInOutput {
			break
		}
		if stop := text.Add(all[i]); stop != "" {
			c.finish, c.stopReason = "stop", stop
			return
		}
	}
	c.finish = string(c.progress.Finish)
}
