package sglang

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// routing has the fields that every route passes on as they came.
type routing struct {
	Stream        bool              `json:"stream"`
	RID           oneOrMany[string] `json:"rid"`
	LoraPath      string            `json:"lora_path"`
	ExtraKey      string            `json:"extra_key"`
	CacheSalt     string            `json:"cache_salt"`
	Priority      *int64            `json:"priority"`
	BootstrapHost oneOrMany[string] `json:"bootstrap_host"`
	BootstrapPort oneOrMany[int]    `json:"bootstrap_port"`
	BootstrapRoom oneOrMany[int64]  `json:"bootstrap_room"`
}

// input is a call to any route, in the form that they all share.
type input struct {
	routing
	params  params
	prompts [][]int32
	// batch says that the prompts came as a list, even if it has only one.
	batch bool
	// images stands for the content of the prompt's images.
	images   string
	logprobs logprobOptions
}

type logprobOptions struct {
	Wanted bool `json:"return_logprob"`
	// Start is the first position of the prompt to score, or -1 for none.
	Start int  `json:"logprob_start_len"`
	Top   int  `json:"top_logprobs_num"`
	Text  bool `json:"return_text_in_logprobs"`
}

// check is what SGLang refuses before its scheduler sees the request.
func (s *Server) check(in *input) error {
	_, loaded := s.config.LoraPaths[in.LoraPath]
	vocabulary := s.engine.Model.Vocabulary
	switch {
	case in.params.N > 1 && s.config.DisaggregationMode != unsplit && in.BootstrapRoom.at(0) != nil:
		return errors.New("n > 1 is not supported under PD disaggregation")
	case in.RID.isList && len(in.RID.values) != len(in.prompts):
		return errors.New("the number of rids differs from the batch size")
	case in.LoraPath != "" && !s.config.EnableLora:
		return fmt.Errorf("LoRA adapter '%s' was requested, but LoRA is not enabled", in.LoraPath)
	case in.LoraPath != "" && !loaded:
		return fmt.Errorf("LoRA adapter has never been loaded: %s", in.LoraPath)
	case in.logprobs.Wanted && (in.logprobs.Top < 0 || in.logprobs.Top > vocabulary):
		return fmt.Errorf("top_logprobs must be an integer in [0, %d], got %d", vocabulary, in.logprobs.Top)
	case in.logprobs.Wanted && in.logprobs.Start < -1:
		return fmt.Errorf("logprob_start_len must be an integer >= -1, got %d", in.logprobs.Start)
	}
	for _, prompt := range in.prompts {
		if err := s.checkPrompt(prompt, in.params.MaxNewTokens); err != nil {
			return err
		}
	}
	return in.params.check(vocabulary)
}

func (s *Server) checkPrompt(prompt []int32, maxTokens *int) error {
	const tooLong = "the request is too long. This model's maximum context length is %d tokens on this server, and the request has %d"
	context := s.engine.Limits.Context
	switch {
	case len(prompt) == 0:
		return errors.New("input_ids cannot be empty")
	case len(prompt) > context-inputMargin:
		return fmt.Errorf(tooLong, context-inputMargin, len(prompt))
	case maxTokens != nil && *maxTokens > context-len(prompt):
		return fmt.Errorf(tooLong, context, len(prompt)+*maxTokens)
	case slices.Min(prompt) < 0 || int(slices.Max(prompt)) >= s.engine.Model.Vocabulary:
		s.engine.Complain("a prompt has an id outside the vocabulary, which SGLang passes to the device unchecked")
	}
	return nil
}

// admit checks an input, and registers a request for each of its choices. They must then be run.
func (s *Server) admit(in *input) (call, error) {
	if err := s.check(in); err != nil {
		return nil, err
	}
	var requests call
	for i, prompt := range in.prompts {
		for range in.params.N {
			r := &request{server: s, input: in, index: len(requests), id: in.id(i), prompt: prompt, stream: in.Stream, room: in.room(i)}
			r.times.received = time.Now()
			r.life, r.cancel = context.WithCancelCause(s.life)
			r.host, r.port = in.BootstrapHost.at(i), s.bootstrapPort()
			if port := in.BootstrapPort.at(i); port != nil && *port != 0 {
				r.port = *port
			}
			requests = append(requests, r)
		}
	}
	return requests, s.requests.add(requests)
}

// id is random for parallel samples, which therefore cannot be aborted by the client's rid.
func (in *input) id(i int) string {
	given := in.RID.at(i)
	switch {
	case given == nil || in.params.N > 1:
		return fmt.Sprintf("%016x%016x", rand.Uint64(), rand.Uint64())
	case in.batch && !in.RID.isList:
		return fmt.Sprintf("%s_%d", *given, i)
	}
	return *given
}

func (in *input) room(i int) *int64 {
	room := in.BootstrapRoom.at(i)
	if room != nil && !in.BootstrapRoom.isList {
		return new(*room + int64(i))
	}
	return room
}

// rank is the core's priority, where the lowest goes first.
func (s *Server) rank(priority *int64) int64 {
	switch {
	case !s.config.EnablePriorityScheduling:
		return 0
	case priority == nil:
		return math.MaxInt64
	case s.config.ScheduleLowPriorityValuesFirst:
		return *priority
	}
	return ^*priority
}

// call is the requests of one HTTP call.
type call []*request

// run returns when all have finished. It calls output, one call at a time, whenever one has news.
func (c call) run(output func(*request)) {
	var mu sync.Mutex
	var running sync.WaitGroup
	for _, r := range c {
		running.Go(func() {
			r.run(func() {
				mu.Lock()
				defer mu.Unlock()
				output(r)
			})
		})
	}
	running.Wait()
}

// collect runs a call that is not streamed. Its error is that of a request which failed.
func (c call) collect(client context.Context) error {
	defer c.abortWithout(client, func() bool { return false })()
	c.run(func(*request) {})
	for _, r := range c {
		if err := r.finish.err(); err != nil {
			return err
		}
	}
	return nil
}

// abortWithout aborts the call once its client has gone: at once if the reply has begun, and
// otherwise at the next poll.
func (c call) abortWithout(client context.Context, begun func() bool) (stop func()) {
	s, received := c[0].server, c[0].times.received
	waiting, cancel := context.WithCancel(s.life)
	unwatch := context.AfterFunc(client, func() {
		poll := s.config.DisconnectPoll.duration()
		if !begun() {
			select {
			case <-time.After(poll - time.Since(received)%poll):
			case <-waiting.Done():
				return
			}
		}
		for _, r := range c {
			s.requests.abortLive(r)
		}
	})
	return func() {
		unwatch()
		cancel()
	}
}
