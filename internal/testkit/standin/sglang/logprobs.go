package sglang

import (
	"encoding/json"

	"github.com/baton-serving/baton/internal/testkit/standin"
)

// logprob is written as [logprob, id, text]. The first scored token of a prompt has no logprob.
type logprob struct {
	value *float64
	id    int32
	text  *string
}

func (l logprob) MarshalJSON() ([]byte, error) { return json.Marshal([]any{l.value, l.id, l.text}) }

// scores has a logprob for each of a run of tokens, and the likeliest ones at each position.
type scores struct {
	chosen []logprob
	top    [][]logprob
}

func (r *request) logprob(kv standin.KV, token int32) logprob {
	model := r.server.engine.Model
	l := logprob{value: new(model.Logprob(kv, token)), id: token}
	if r.input.logprobs.Text {
		l.text = new(model.Tokenizer.Decode([]int32{token}, false))
	}
	return l
}

func (r *request) score(kv standin.KV, tokens []int32) scores {
	s := scores{chosen: []logprob{}, top: [][]logprob{}}
	for _, token := range tokens {
		var top []logprob
		for _, other := range r.server.engine.Model.Top(kv, r.input.logprobs.Top) {
			top = append(top, r.logprob(kv, other))
		}
		s.chosen, s.top = append(s.chosen, r.logprob(kv, token)), append(s.top, top)
		kv = kv.After(token)
	}
	return s
}

func (r *request) outputScores(from int) scores {
	return r.score(r.kv.After(r.tokens[:from]...), r.tokens[from:])
}

func (r *request) promptScores() scores {
	if !r.scoresPrompt() || r.times.computed.IsZero() {
		return r.score(0, nil)
	}
	start := r.input.logprobs.Start
	s := r.score(r.server.engine.Model.Start(r.input.LoraPath+r.input.images).After(r.prompt[:start]...), r.prompt[start:])
	s.chosen[0].value, s.top[0] = nil, nil
	return s
}
