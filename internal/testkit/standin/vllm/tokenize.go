package vllm

import (
	"encoding/json"
	"net/http"
)

func (s *Server) tokenize(w http.ResponseWriter, r *http.Request) error {
	request := struct {
		conversation
		// Messages hides the conversation's, which are required.
		Messages         []map[string]json.RawMessage `json:"messages"`
		Model            string                       `json:"model" is:"nullable"`
		Prompt           *string                      `json:"prompt"`
		AddSpecialTokens *bool                        `json:"add_special_tokens"`
		ReturnTokenStrs  *bool                        `json:"return_token_strs" is:"unmodelled"`
	}{conversation: conversation{AddGenerationPrompt: true}}
	if err := s.decode(r, &request); err != nil {
		return err
	}
	if request.Prompt == nil && request.Messages == nil {
		return schemaError(fieldError{"missing", "body.prompt", "Field required"}, fieldError{"missing", "body.messages", "Field required"})
	}
	_, _, err := s.findModel(request.Model)
	if err != nil {
		return err
	}
	var ids []int32
	if request.Prompt != nil {
		ids = s.tokens(prompt{text: *request.Prompt}, valueOr(request.AddSpecialTokens, true))
	} else {
		request.conversation.Messages = request.Messages
		if ids, _, err = s.render(&request.conversation, valueOr(request.AddSpecialTokens, false)); err != nil {
			return err
		}
	}
	return reply(w, object{"count": len(ids), "max_model_len": s.engine.Limits.Context, "tokens": append([]int32{}, ids...), "token_strs": nil})
}

func (s *Server) detokenize(w http.ResponseWriter, r *http.Request) error {
	var request struct {
		Model  string  `json:"model" is:"nullable"`
		Tokens []int32 `json:"tokens" is:"required"`
	}
	if err := s.decode(r, &request); err != nil {
		return err
	}
	if _, _, err := s.findModel(request.Model); err != nil {
		return err
	}
	return reply(w, object{"prompt": s.engine.Model.Tokenizer.Decode(request.Tokens, false)})
}
