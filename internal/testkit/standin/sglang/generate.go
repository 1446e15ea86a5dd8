package sglang

import (
	"encoding/json"
	"errors"
	"net/http"
)

type generateBody struct {
	routing
	logprobOptions
	Text     oneOrMany[string]  `json:"text"`
	InputIDs oneOrMany[[]int32] `json:"input_ids"`
	Params   json.RawMessage    `json:"sampling_params"`
}

func (s *Server) generate(w http.ResponseWriter, r *http.Request) error {
	body := generateBody{logprobOptions: logprobOptions{Start: -1}}
	if err := readJSON(r, &body); err != nil {
		return err
	}
	params, err := parseParams(body.Params)
	if err != nil {
		writeJSON(w, http.StatusBadRequest, object{"error": err.Error()})
		return nil //nolint:nilerr // this route has its own shape of error
	}
	in := &input{routing: body.routing, params: params, logprobs: body.logprobOptions}
	in.prompts, in.batch = body.InputIDs.values, body.InputIDs.isList
	if in.prompts == nil {
		in.prompts, in.batch = s.encode(body.Text.values), body.Text.isList
	}
	if in.Stream {
		s.streamGenerate(w, r, in)
		return nil
	}
	requests, err := s.admitGeneration(in)
	if err == nil {
		err = requests.collect(r.Context())
	}
	if _, ok := errors.AsType[*statusError](err); ok {
		return err
	} else if err != nil {
		writeJSON(w, http.StatusBadRequest, object{"error": object{"message": err.Error()}})
		return nil //nolint:nilerr // and here another
	}
	outputs := make([]output, len(requests))
	for i, request := range requests {
		outputs[i] = request.output()
	}
	if in.single() {
		writeJSON(w, http.StatusOK, outputs[0])
	} else {
		writeJSON(w, http.StatusOK, outputs)
	}
	return nil
}

func (in *input) single() bool { return !in.batch && in.params.N == 1 }

func (s *Server) encode(texts []string) (prompts [][]int32) {
	for _, text := range texts {
		prompts = append(prompts, s.engine.Model.Tokenizer.Encode(text, true))
	}
	return prompts
}

func (s *Server) admitGeneration(in *input) (call, error) {
	switch {
	case len(in.prompts) == 0:
		return nil, errors.New("either text, input_ids or input_embeds should be provided")
	case s.config.IsEmbedding:
		s.engine.Complain("an embedding model was asked to generate")
		return nil, errors.New("this model only embeds")
	}
	return s.admit(in)
}

// streamGenerate answers 200 before it has looked at the request.
func (s *Server) streamGenerate(w http.ResponseWriter, r *http.Request, in *input) {
	stream := events{w: w}
	stream.begin()
	stream.flush()
	defer stream.done()
	requests, err := s.admitGeneration(in)
	if err != nil {
		stream.add(object{"error": object{"message": err.Error(), "type": "invalid_request_error", "code": http.StatusBadRequest, "retryable": false}})
		return
	}
	defer requests.abortWithout(r.Context(), func() bool { return true })()
	requests.run(func(request *request) {
		out := request.output()
		if !in.single() {
			out.Index = &request.index
		}
		stream.add(out)
		if !in.single() || request.finish == nil {
			stream.flush()
		}
	})
}

type output struct {
	Text   string  `json:"text"`
	Tokens []int32 `json:"output_ids"`
	Meta   meta    `json:"meta_info"`
	Index  *int    `json:"index,omitempty"`
}

// meta is meta_info. Each group of its fields is there only under its own condition.
type meta struct {
	ID               string  `json:"id"`
	Finish           *finish `json:"finish_reason"`
	WeightVersion    string  `json:"weight_version"`
	CompletionTokens int     `json:"completion_tokens"`
	E2ELatency       float64 `json:"e2e_latency,omitzero"`
	*stepMeta
	*schedulerTimes
	*finalTimes
	*logprobMeta
}

// stepMeta is in every output but an abort in the queue.
type stepMeta struct {
	PromptTokens    int    `json:"prompt_tokens"`
	Retractions     int    `json:"num_retractions"`
	ReasoningTokens int    `json:"reasoning_tokens"`
	CachedTokens    int    `json:"cached_tokens"`
	CachedDetails   object `json:"cached_tokens_details"`
}

// schedulerTimes need --enable-metrics. Only a decode engine has a prebuilt batch, and only the others a prefill.
type schedulerTimes struct {
	ForwardEntry    float64 `json:"forward_entry_time,omitzero"`
	PrefillFinished float64 `json:"prefill_finished_time,omitzero"`
	QueueTime       float64 `json:"queue_time"`
	PrebuiltFinish  float64 `json:"decode_prebuilt_finish_time,omitzero"`
}

// finalTimes need --enable-metrics too, and are in the last output alone.
type finalTimes struct {
	Received          float64 `json:"request_received_ts"`
	FirstTokenLatency float64 `json:"first_token_latency"`
	Dispatched        float64 `json:"api_server_dispatch_finish_ts"`
	Finished          float64 `json:"request_finished_ts"`
	DecodeThroughput  float64 `json:"decode_throughput,omitzero"`
	PrefillLatency    float64 `json:"prefill_latency,omitzero"`
	BeforeQueue       float64 `json:"before_queue,omitzero"`
	AfterPrefill      float64 `json:"after_prefill,omitzero"`
}

type logprobMeta struct {
	Input        []logprob   `json:"input_token_logprobs"`
	Output       []logprob   `json:"output_token_logprobs"`
	OutputLength int         `json:"output_token_logprobs_length"`
	InputTop     [][]logprob `json:"input_top_logprobs,omitzero"`
	OutputTop    [][]logprob `json:"output_top_logprobs,omitzero"`
}

// output repeats all that came before, unless the server streams increments. The prompt's
// logprobs are repeated even then.
func (r *request) output() output {
	config := &r.server.config
	var fromToken, fromText int
	if r.stream && config.IncrementalStreamingOutput {
		fromToken, fromText = r.sentTokens, r.sentText
	}
	m := meta{ID: r.id, Finish: r.finish, WeightVersion: config.WeightVersion, CompletionTokens: len(r.tokens)}
	if r.finish != nil {
		m.E2ELatency = r.times.finished.Sub(r.times.received).Seconds()
	}
	if r.finish == nil || !r.finish.unscheduled {
		m.stepMeta = &stepMeta{PromptTokens: len(r.prompt), CachedTokens: r.cached}
		if r.cached > 0 {
			m.CachedDetails = object{"device": r.cached, "host": 0}
		}
		if config.EnableMetrics {
			m.schedulerTimes, m.finalTimes = r.schedulerTimes(), r.finalTimes()
		}
	}
	if wanted := r.input.logprobs; wanted.Wanted {
		prompt, generated := r.promptScores(), r.outputScores(fromToken)
		m.logprobMeta = &logprobMeta{Input: prompt.chosen, Output: generated.chosen, OutputLength: len(r.tokens)}
		if wanted.Top > 0 {
			m.InputTop, m.OutputTop = prompt.top, generated.top
		}
	}
	return output{Text: string(r.text[fromText:]), Tokens: append([]int32{}, r.tokens[fromToken:]...), Meta: m}
}

func (r *request) schedulerTimes() *schedulerTimes {
	t := r.times
	times := &schedulerTimes{ForwardEntry: unixSeconds(t.scheduled), PrefillFinished: unixSeconds(t.computed)}
	if !t.scheduled.IsZero() {
		times.QueueTime = t.scheduled.Sub(t.queued).Seconds()
	}
	if r.server.config.DisaggregationMode == decode {
		times.PrebuiltFinish = times.ForwardEntry
	}
	return times
}

func (r *request) finalTimes() *finalTimes {
	if r.finish == nil {
		return nil
	}
	t := r.times
	times := &finalTimes{
		Received: unixSeconds(t.received), Dispatched: unixSeconds(t.received), Finished: unixSeconds(t.finished),
		FirstTokenLatency: t.firstOutput.Sub(t.received).Seconds(),
	}
	if decoding := t.finished.Sub(t.firstOutput); len(r.tokens) > 1 && decoding > 0 {
		times.DecodeThroughput = float64(len(r.tokens)-1) / decoding.Seconds()
	}
	if !t.computed.IsZero() {
		times.PrefillLatency = t.computed.Sub(t.scheduled).Seconds()
		times.BeforeQueue = t.queued.Sub(t.received).Seconds()
		times.AfterPrefill = t.firstOutput.Sub(t.computed).Seconds()
	}
	return times
}
