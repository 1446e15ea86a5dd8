package vllm

import (
	"context"
	"encoding/binary"
	"math"
	"net/http"
	"time"

	"github.com/baton-serving/baton/internal/testkit/standin"
)

const embeddingSize = 16

type embeddingRequest struct {
	common
	Input          prompts `json:"input" is:"required"`
	EncodingFormat string  `json:"encoding_format"`
	Dimensions     *int    `json:"dimensions"`

	EmbedDtype    string  `json:"embed_dtype" is:"unmodelled"`
	Endianness    string  `json:"endianness" is:"unmodelled"`
	Padding       *string `json:"padding" is:"unmodelled"`
	UseActivation *bool   `json:"use_activation" is:"unmodelled"`
}

func (r *embeddingRequest) check() error {
	switch {
	case r.EncodingFormat != "float" && r.EncodingFormat != "base64":
		return schemaError(fieldError{"literal_error", "body.encoding_format", "Input should be float or base64"})
	case r.Dimensions != nil:
		return badRequest("The model does not support Matryoshka embeddings; dimensions must be unset.")
	case len(r.Input) == 0:
		return badRequest("You must pass at least one prompt")
	}
	return r.checkSalt()
}

func (s *Server) embeddings(w http.ResponseWriter, r *http.Request) (err error) {
	request := embeddingRequest{common: common{AddSpecialTokens: true}, EncodingFormat: "float"}
	if err := s.decode(r, &request); err != nil {
		return err
	}
	if err := request.check(); err != nil {
		return err
	}
	base := s.baseRequest(r, &request.common)
	var model string
	if model, base.Adapter, err = s.findModel(request.Model); err != nil {
		return err
	}
	var inputs [][]int32
	var data []object
	tokens := 0
	for i, input := range request.Input {
		ids := s.tokens(input, request.AddSpecialTokens)
		if err := s.checkPromptLength(len(ids)); err != nil {
			return err
		}
		if err := checkTokens(s.engine.Model, ids); err != nil {
			return err
		}
		vector := embed(s.engine.Model.Start(base.Adapter).After(ids...))
		var embedding any = vector
		if request.EncodingFormat == "base64" {
			embedding, _ = binary.Append(nil, binary.LittleEndian, vector) // JSON spells bytes in base64
		}
		inputs, tokens = append(inputs, ids), tokens+len(ids)
		data = append(data, object{"index": i, "object": "embedding", "embedding": embedding})
	}
	if err := s.prefill(r.Context(), base, inputs); err != nil {
		return err
	}
	return reply(w, object{
		"id": "embd-" + request.id(r), "object": "list", "created": time.Now().Unix(), "model": model, "data": data, "usage": counts(tokens, 0),
	})
}

// prefill returns when the engine has computed all the inputs.
func (s *Server) prefill(ctx context.Context, request standin.Request, inputs [][]int32) error {
	var jobs []*standin.Job
	for _, ids := range inputs {
		// An input may fill the context, and the core needs room for a token.
		request.Prompt, request.MaxTokens = ids[:min(len(ids), s.engine.Limits.Context-1)], 1
		job, err := s.engine.Submit(request)
		if err != nil {
			return err
		}
		defer job.Close()
		jobs = append(jobs, job)
	}
	for _, job := range jobs {
		if _, err := job.Await(ctx, untilFinished); err != nil {
			return err
		}
	}
	return nil
}

func untilFinished(standin.Progress) bool { return false }

// embed returns a unit vector that depends on the whole input.
func embed(kv standin.KV) []float32 {
	vector := make([]float32, embeddingSize)
	squares := 0.0
	for i := range vector {
		vector[i] = float32(int16(kv.After(int32(i))))
		squares += float64(vector[i]) * float64(vector[i])
	}
	for i := range vector {
		vector[i] /= float32(math.Sqrt(squares))
	}
	return vector
}
