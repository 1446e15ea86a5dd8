package vllm

import (
	"fmt"
	"unicode/utf8"

	"github.com/baton-serving/baton/internal/testkit/standin"
)

type scored struct {
	id      int32
	logprob float64
	// rank counts from 1.
	rank int
}

// position is a token and, after it, the likeliest others. A prompt's first token has no logprob,
// and is marked by rank 0.
type position []scored

// score gives each token after kv with the top likeliest, among which it may be.
func score(model *standin.Model, kv standin.KV, tokens []int32, top int) []position {
	positions := make([]position, len(tokens))
	for i, token := range tokens {
		add := func(id int32) {
			positions[i] = append(positions[i], scored{id, model.Logprob(kv, id), 1 + model.Rank(kv, id)})
		}
		add(token)
		for _, id := range model.Top(kv, top) {
			if id != token {
				add(id)
			}
		}
		kv = kv.After(token)
	}
	return positions
}

func (g *generation) scorePrompt(prompt []int32) []position {
	model := g.server.engine.Model
	kv := model.Start(g.base.Adapter).After(prompt[0])
	return append([]position{{{id: prompt[0]}}}, score(model, kv, prompt[1:], *g.options.PromptLogprobs)...)
}

func (g *generation) decoded(id int32) string {
	return g.server.engine.Model.Tokenizer.Decode([]int32{id}, false)
}

func (g *generation) spelling(id int32) string {
	if g.options.ReturnTokensAsTokenIDs {
		return fmt.Sprint("token_id:", id)
	}
	return g.decoded(id)
}

// promptLogprobs is the reply's field of that name.
func (g *generation) promptLogprobs(prompt []int32) []map[int32]object {
	if g.options.PromptLogprobs == nil {
		return nil
	}
	entries := []map[int32]object{nil}
	for _, position := range g.scorePrompt(prompt)[1:] {
		entry := map[int32]object{}
		for _, token := range position {
			entry[token.id] = object{"logprob": token.logprob, "rank": token.rank, "decoded_token": g.decoded(token.id)}
		}
		entries = append(entries, entry)
	}
	return entries
}

type completionLogprobs struct {
	TextOffset    []int                `json:"text_offset"`
	TokenLogprobs []*float64           `json:"token_logprobs"`
	Tokens        []string             `json:"tokens"`
	TopLogprobs   []map[string]float64 `json:"top_logprobs"`
}

// completionLogprobs advances offset, which counts the characters of the choice's tokens.
func (g *generation) completionLogprobs(positions []position, offset *int) *completionLogprobs {
	var l completionLogprobs
	for _, position := range positions {
		var logprob *float64
		var top map[string]float64
		if position[0].rank > 0 {
			logprob, top = &position[0].logprob, map[string]float64{}
			for _, token := range position[:min(len(position), 1+*g.logprobs)] {
				top[g.spelling(token.id)] = token.logprob
			}
		}
		spelling := g.spelling(position[0].id)
		l.TextOffset, l.Tokens = append(l.TextOffset, *offset), append(l.Tokens, spelling)
		l.TokenLogprobs, l.TopLogprobs = append(l.TokenLogprobs, logprob), append(l.TopLogprobs, top)
		*offset += utf8.RuneCountInString(spelling)
	}
	return &l
}

// chatLogprobs puts the sampled token first among the alternatives, whatever its rank, as vLLM does.
func (g *generation) chatLogprobs(kv standin.KV, tokens []int32) any {
	if g.logprobs == nil {
		return nil
	}
	describe := func(token scored) object {
		bytes := []int{}
		for _, b := range []byte(g.decoded(token.id)) {
			bytes = append(bytes, int(b))
		}
		return object{"token": g.spelling(token.id), "logprob": token.logprob, "bytes": bytes}
	}
	var content []object
	for _, position := range score(g.server.engine.Model, kv, tokens, *g.logprobs) {
		top := []object{}
		for _, token := range position[:min(len(position), *g.logprobs)] {
			top = append(top, describe(token))
		}
		entry := describe(position[0])
		entry["top_logprobs"] = top
		content = append(content, entry)
	}
	return object{"content": content}
}
