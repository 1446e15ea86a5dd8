package server

import (
	"net/http"

	"github.com/baton-serving/baton/internal/cluster/version"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/fleet"
	"github.com/baton-serving/baton/router/internal/generate"
)

type object = map[string]any

func modelCard(pool *fleet.Pool) object {
	return object{
		"id": pool.Model.GetName(), "object": "model", "created": pool.Created.Unix(), "owned_by": "baton",
		"root": pool.Model.GetSource(), "max_model_len": pool.Limits().Sequence,
	}
}

func (s *Server) models(w http.ResponseWriter, _ *http.Request) error {
	cards := []object{}
	for _, pool := range s.Fleet.Models() {
		cards = append(cards, modelCard(pool))
	}
	return writeJSON(w, object{"object": "list", "data": cards})
}

func (s *Server) model(w http.ResponseWriter, r *http.Request) error {
	if r.PathValue("id") == "" {
		return s.models(w, r)
	}
	pool, err := s.Fleet.Lookup(r.PathValue("id"))
	if err != nil {
		return err
	}
	return writeJSON(w, modelCard(pool))
}

func (s *Server) tokenize(w http.ResponseWriter, r *http.Request) error {
	return s.withBody(w, r, func(body []byte) error {
		req, err := api.ParseTokenize(body)
		if err != nil {
			return err
		}
		pool, err := s.Fleet.Lookup(req.Model)
		if err != nil {
			return err
		}
		prompts, err := generate.Render(pool, req.Input)
		if err != nil {
			return err
		}
		tokens := pool.Text.Tokenizer.Encode(prompts[0].Text, req.AddSpecial)
		if tokens == nil {
			tokens = []int32{}
		}
		return writeJSON(w, object{"tokens": tokens, "count": len(tokens), "max_model_len": pool.Limits().Sequence})
	})
}

func (s *Server) detokenize(w http.ResponseWriter, r *http.Request) error {
	return s.withBody(w, r, func(body []byte) error {
		req, err := api.ParseDetokenize(body)
		if err != nil {
			return err
		}
		pool, err := s.Fleet.Lookup(req.Model)
		if err != nil {
			return err
		}
		if err := generate.CheckTokens(pool, "tokens", req.Tokens); err != nil {
			return err
		}
		// A few bytes of id can stand for a hundred of text.
		var size int64
		for _, token := range req.Tokens {
			size += int64(len(pool.Text.Tokenizer.Bytes(token)))
		}
		if size > s.MaxBodyBytes {
			return api.Invalid("tokens", "tokens stand for %d bytes of text, and the limit is %d (--max-body-bytes)", size, s.MaxBodyBytes)
		}
		return writeJSON(w, object{"prompt": pool.Text.Tokenizer.Decode(req.Tokens, false)})
	})
}

// describeModel has the fields that SGLang's clients read from both of its info routes.
func (s *Server) describeModel(r *http.Request) (*fleet.Pool, object, error) {
	pool, err := s.Fleet.Lookup(r.URL.Query().Get("model"))
	if err != nil {
		return nil, nil, err
	}
	source := pool.Model.GetSource()
	return pool, object{"model_path": source, "tokenizer_path": source, "served_model_name": pool.Model.GetName()}, nil
}

func (s *Server) modelInfo(w http.ResponseWriter, r *http.Request) error {
	pool, info, err := s.describeModel(r)
	if err != nil {
		return err
	}
	info["is_generation"], info["model_type"] = true, pool.Model.GetArchitecture()
	return writeJSON(w, info)
}

func (s *Server) serverInfo(w http.ResponseWriter, r *http.Request) error {
	pool, info, err := s.describeModel(r)
	if err != nil {
		return err
	}
	var kvTokens int64
	for _, worker := range s.Fleet.Describe().Workers {
		if worker.Model == pool.Model.GetName() && worker.Role == "decode" && worker.State == adminapi.Ready {
			kvTokens += worker.KVTokens.Used + worker.KVTokens.Evictable + worker.KVTokens.Free
		}
	}
	limits := pool.Limits()
	info["version"], info["page_size"], info["max_total_num_tokens"] = version.String(), pool.PageSize, kvTokens
	info["context_length"], info["max_req_input_len"] = limits.Context, limits.Sequence-1
	return writeJSON(w, info)
}
