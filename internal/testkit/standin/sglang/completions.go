package sglang

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
)

// prompts is text or token ids, for one prompt or for a list.
type prompts struct {
	texts oneOrMany[string]
	ids   oneOrMany[[]int32]
}

func (p *prompts) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, &p.texts) == nil {
		return nil
	}
	p.texts = oneOrMany[string]{}
	return json.Unmarshal(data, &p.ids)
}

func (s *Server) setPrompts(in *input, p prompts) error {
	in.prompts, in.batch = append(s.encode(p.texts.values), p.ids.values...), p.texts.isList || p.ids.isList
	if len(in.prompts) == 0 || slices.Contains(p.texts.values, "") {
		return errors.New("the prompt cannot be empty")
	}
	return nil
}

type completionBody struct {
	openAIBody
	Prompt         prompts `json:"prompt"`
	Echo           bool    `json:"echo"`
	Logprobs       *int    `json:"logprobs"`
	JSONSchema     string  `json:"json_schema"`
	ReturnTokenIDs bool    `json:"return_token_ids"`
}

type completionChoice struct {
	ending
	Text     string  `json:"text"`
	Logprobs object  `json:"logprobs"`
	Tokens   []int32 `json:"token_ids,omitempty"`
	Prompt   []int32 `json:"prompt_token_ids,omitempty"`
}

func (s *Server) completions(w http.ResponseWriter, r *http.Request) error {
	body := completionBody{openAIBody: newOpenAIBody()}
	body.MaxTokens = new(16)
	if err := readJSON(r, &body); err != nil {
		return err
	}
	if body.MaxTokens == nil || *body.MaxTokens < 0 {
		return malformed("1 validation error: max_tokens must be an integer that is not negative")
	}
	in, err := s.openAIInput(&body.openAIBody)
	if err != nil {
		return err
	}
	if err := s.setPrompts(in, body.Prompt); err != nil {
		return err
	}
	in.params.JSONSchema = cmp.Or(in.params.JSONSchema, body.JSONSchema)
	if body.Logprobs != nil {
		in.logprobs.Wanted, in.logprobs.Top = true, *body.Logprobs
		if body.Echo && *body.Logprobs > 0 {
			in.logprobs.Start = 0
		}
	}
	return s.answer(w, r, &body.openAIBody, in, format{
		object: "text_completion", chunkObject: "text_completion",
		whole:  func(r *request) any { return body.choice(r, 0, 0) },
		pieces: func(r *request) []any { return []any{body.choice(r, r.sentTokens, r.sentText)} },
	})
}

func (b *completionBody) choice(r *request, fromToken, fromText int) completionChoice {
	choice := completionChoice{ending: r.ending(), Text: string(r.text[fromText:])}
	first := fromToken == 0
	if first && b.Echo {
		choice.Text = r.server.engine.Model.Tokenizer.Decode(r.prompt, true) + choice.Text
	}
	if b.ReturnTokenIDs {
		choice.Tokens = r.tokens[fromToken:]
		if first {
			choice.Prompt = r.prompt
		}
	}
	if b.Logprobs != nil {
		all := r.outputScores(fromToken)
		if first {
			prompt := r.promptScores()
			all = scores{append(prompt.chosen, all.chosen...), append(prompt.top, all.top...)}
		}
		choice.Logprobs = completionLogprobs(all)
	}
	return choice
}

func completionLogprobs(s scores) object {
	tokens, values, tops := []*string{}, []*float64{}, []object{}
	for i, l := range s.chosen {
		var top object
		if len(s.top[i]) > 0 {
			top = object{}
		}
		for _, other := range s.top[i] {
			top[*other.text] = other.value
		}
		tokens, values, tops = append(tokens, l.text), append(values, l.value), append(tops, top)
	}
	return object{"tokens": tokens, "token_logprobs": values, "top_logprobs": tops, "text_offset": slices.Repeat([]int{-1}, len(tokens))}
}
