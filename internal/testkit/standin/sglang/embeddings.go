package sglang

import (
	"errors"
	"net/http"
)

const embeddingSize = 8

func (s *Server) embeddings(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		Input    prompts           `json:"input"`
		Model    string            `json:"model"`
		RID      oneOrMany[string] `json:"rid"`
		Priority *int64            `json:"priority"`
		LoraPath string            `json:"lora_path"`
	}
	if err := readJSON(r, &body); err != nil {
		return err
	}
	in := &input{
		routing: routing{RID: body.RID, Priority: body.Priority, LoraPath: s.adapter(body.Model, body.LoraPath)},
		params:  params{options: defaultOptions(), MaxNewTokens: new(0)},
	}
	if err := s.setPrompts(in, body.Input); err != nil {
		return err
	}
	if !s.config.IsEmbedding {
		return errors.New("this model is not an embedding model by default: add `--is-embedding` when launching the server")
	}
	requests, err := s.admit(in)
	if err != nil {
		return err
	}
	if err := requests.collect(r.Context()); err != nil {
		return err
	}
	var data []object
	for i, request := range requests {
		vector := make([]float64, embeddingSize)
		for n := range vector {
			vector[n] = float64(int8(request.kv.After(int32(n)))) / 128
		}
		data = append(data, object{"object": "embedding", "index": i, "embedding": vector})
	}
	writeJSON(w, http.StatusOK, object{"object": "list", "data": data, "model": s.config.Model, "usage": s.usage(requests)})
	return nil
}
