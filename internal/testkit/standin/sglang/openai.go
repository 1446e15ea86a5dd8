package sglang

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
)

const maxChoices = 128

// openAIBody has the fields that completions and chats share.
type openAIBody struct {
	routing
	options
	Model         string `json:"model"`
	MaxTokens     *int   `json:"max_tokens"`
	MinTokens     int    `json:"min_tokens"`
	Seed          *int64 `json:"seed"`
	StreamOptions struct {
		IncludeUsage    bool `json:"include_usage"`
		ContinuousUsage bool `json:"continuous_usage_stats"`
	} `json:"stream_options"`
	ResponseFormat struct {
		Type       string `json:"type"`
		JSONSchema struct {
			Schema json.RawMessage `json:"schema"`
		} `json:"json_schema"`
	} `json:"response_format"`
}

func newOpenAIBody() openAIBody { return openAIBody{options: defaultOptions(), Model: "default"} }

func (s *Server) openAIInput(body *openAIBody) (*input, error) {
	if body.N < 1 || body.N > maxChoices {
		return nil, malformed("1 validation error: n must be from 1 to %d", maxChoices)
	}
	in := &input{
		routing:  body.routing,
		params:   params{options: body.options, MaxNewTokens: body.MaxTokens, MinNewTokens: body.MinTokens, SamplingSeed: body.Seed},
		logprobs: logprobOptions{Start: -1, Text: true},
	}
	in.LoraPath = s.adapter(body.Model, body.LoraPath)
	switch format := body.ResponseFormat; format.Type {
	case "json_object":
		in.params.JSONSchema = `{"type": "object"}`
	case "json_schema":
		if in.params.JSONSchema = string(format.JSONSchema.Schema); in.params.JSONSchema == "" {
			return nil, errors.New("schema_ is required for json_schema response format request")
		}
	}
	return in, nil
}

// adapter reads "base:adapter". No other use is made of a model's name, so a wrong one passes.
func (s *Server) adapter(model, loraPath string) string {
	if _, isAdapter := s.config.LoraPaths[model]; isAdapter && loraPath == "" {
		s.engine.Complain("the model %q names an adapter without its base, and so got the base model", model)
	}
	_, name, _ := strings.Cut(strings.TrimPrefix(model, s.config.ServedModelName), ":")
	return cmp.Or(strings.TrimSpace(name), loraPath)
}

// format is how one route words its choices.
type format struct {
	object, chunkObject string
	whole               func(*request) any
	// pieces are the choices of the chunks for a request's latest output.
	pieces func(*request) []any
}

type envelope struct {
	ID       string `json:"id"`
	Object   string `json:"object"`
	Created  int64  `json:"created"`
	Model    string `json:"model"`
	Choices  []any  `json:"choices"`
	Usage    object `json:"usage"`
	Metadata object `json:"metadata,omitempty"`
}

// ending is the part of a choice that says how it finished.
type ending struct {
	Index   int `json:"index"`
	Reason  any `json:"finish_reason"`
	Matched any `json:"matched_stop"`
}

func (r *request) ending() ending {
	if r.finish == nil {
		return ending{Index: r.index}
	}
	return ending{r.index, r.finish.kind, r.finish.matched}
}

func (s *Server) answer(w http.ResponseWriter, r *http.Request, body *openAIBody, in *input, f format) error {
	requests, err := s.admitGeneration(in)
	if err != nil {
		return err
	}
	reply := envelope{ID: requests[0].id, Object: f.object, Created: time.Now().Unix(), Model: body.Model}
	if in.Stream {
		reply.Object = f.chunkObject
		s.streamAnswer(w, r, body, requests, reply, f)
		return nil
	}
	if err := requests.collect(r.Context()); err != nil {
		return err
	}
	for _, request := range requests {
		reply.Choices = append(reply.Choices, f.whole(request))
	}
	reply.Usage, reply.Metadata = s.usage(requests), object{"weight_version": s.config.WeightVersion}
	writeJSON(w, http.StatusOK, reply)
	return nil
}

// streamAnswer sends no header before the first output. Even a failure then has the status 200.
func (s *Server) streamAnswer(w http.ResponseWriter, r *http.Request, body *openAIBody, requests call, chunk envelope, f format) {
	stream := events{w: w}
	var begun atomic.Bool
	defer requests.abortWithout(r.Context(), begun.Load)()
	requests.run(func(request *request) {
		begun.Store(true)
		defer stream.flush()
		if end := request.finish; end != nil && end.status != 0 {
			kind := strings.ToUpper(strings.ReplaceAll(http.StatusText(end.status), " ", "_"))
			stream.add(object{"error": errorBody(end.status, kind, end.message)})
			return
		}
		chunk.ID = request.id
		if body.StreamOptions.ContinuousUsage {
			chunk.Usage = tokenUsage(len(request.prompt), len(request.tokens))
		}
		for _, piece := range f.pieces(request) {
			chunk.Choices = []any{piece}
			stream.add(chunk)
		}
	})
	if body.StreamOptions.IncludeUsage {
		chunk.Choices, chunk.Usage = []any{}, s.usage(requests)
		stream.add(chunk)
	}
	stream.done()
}

func tokenUsage(prompt, completion int) object {
	return object{
		"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion,
		"reasoning_tokens": 0, "prompt_tokens_details": nil,
	}
}

// usage counts a prompt once, however many choices it has.
func (s *Server) usage(requests call) object {
	var prompt, cached, completion int
	for _, r := range requests {
		completion += len(r.tokens)
		if r.index%r.input.params.N == 0 {
			prompt, cached = prompt+len(r.prompt), cached+r.cached
		}
	}
	usage := tokenUsage(prompt, completion)
	if s.config.EnableCacheReport && cached > 0 {
		usage["prompt_tokens_details"] = object{"cached_tokens": cached}
	}
	return usage
}
