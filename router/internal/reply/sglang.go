package reply

import (
	"github.com/baton-serving/baton/internal/hf/tokenizer"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/output"
)

// sglang spells /generate, where each chunk repeats all of the choice so far.
type sglang struct {
	*Writer
	lastChunk
	req       *api.Request
	id        string
	tokenizer *tokenizer.Tokenizer
	sent      map[int]*output.Delta
}

func newSGLang(w *Writer, req *api.Request, header Header) *sglang {
	return &sglang{Writer: w, req: req, id: header.ID, tokenizer: header.Tokenizer, sent: map[int]*output.Delta{}}
}

func newSGLangStream(w *Writer, req *api.Request, header Header) Stream {
	s := newSGLang(w, req, header)
	if req.ReturnTimings || header.LateCounts {
		s.unfinished = header.Choices
	}
	return s
}

func newSGLangWhole(req *api.Request, header Header) Whole {
	return &merged{make([]output.Delta, header.Choices), func(w *Writer, choices []output.Delta, end Ending) {
		newSGLang(w, req, header).whole(choices, end.Timings)
	}}
}

func (s *sglang) Items(d *output.Delta) int {
	items, prompt := itemsOf(d), d.Prompt
	if all := s.sent[d.Index]; all != nil {
		items, prompt = items+itemsOf(all), all.Prompt
	}
	if s.req.PromptLogprobs {
		items += promptItems(prompt)
	}
	return items
}

// Chunk writes only the latest, which says it all again.
func (s *sglang) Chunk(d *output.Delta, latest bool) {
	if d = s.withhold(d); latest {
		s.chunk(d, nil)
	} else {
		s.keep(d)
	}
}

func (s *sglang) keep(d *output.Delta) {
	if s.sent[d.Index] == nil {
		s.sent[d.Index] = &output.Delta{}
	}
	s.sent[d.Index].Merge(d)
}

func (s *sglang) chunk(d *output.Delta, timings *adminapi.Timings) {
	s.keep(d)
	s.raw("data: ")
	s.choice(s.sent[d.Index], timings)
	s.raw("\n\n")
	s.more()
	if d.Finish != "" {
		delete(s.sent, d.Index)
	}
}

func (s *sglang) End(end Ending) {
	if s.withheld != nil {
		s.chunk(s.withheld, end.Timings)
	}
	s.done()
}

func (s *sglang) Fail(err *api.Error) { s.fail(err) }

func (s *sglang) whole(choices []output.Delta, timings *adminapi.Timings) {
	if !s.several() {
		s.choice(&choices[0], timings)
		return
	}
	s.raw("[")
	for i := range s.each(len(choices)) {
		s.choice(&choices[i], timings)
		timings = nil // they are the first choice's
	}
	s.raw("]")
}

func (s *sglang) several() bool { return s.req.Batch || s.req.N > 1 }

func (s *sglang) choice(d *output.Delta, timings *adminapi.Timings) {
	s.text(`{"text":`, d.Text)
	writeNumbers(s.Writer, `,"output_ids":`, d.Tokens)
	if s.several() {
		s.number(`,"index":`, d.Index)
	}
	s.text(`,"meta_info":{"id":`, []byte(s.id))
	s.raw(`,"finish_reason":`)
	s.finish(d)
	s.number(`,"prompt_tokens":`, len(d.Prompt.Tokens))
	s.number(`,"completion_tokens":`, len(d.Tokens))
	s.number(`,"cached_tokens":`, d.Prompt.Cached())
	s.fingerprint(d.Source)
	s.versions(d.Source, d.Versions)
	if s.req.Logprobs {
		from := len(d.Prompt.Tokens)
		if s.req.PromptLogprobs {
			from = min(from, s.req.PromptLogprobsFrom)
		}
		s.logprobs("input", d.Prompt.Tokens[from:], &d.Prompt.Logprobs, 1-from)
		s.logprobs("output", d.Tokens, &d.Logprobs, 0)
	}
	s.raw("}")
	s.timings(timings)
	s.raw("}")
}

func (s *sglang) finish(d *output.Delta) {
	switch {
	case d.Finish == "":
		s.raw("null")
		return
	case d.Finish == output.Abort:
		s.raw(`{"type":"abort","message":"generation was paused with mode abort"`)
	case d.Finish == output.Length:
		s.number(`{"type":"length","length":`, len(d.Tokens))
	case d.StopString != "":
		s.text(`{"type":"stop","matched":`, []byte(d.StopString))
	case len(d.Tokens) == 0:
		s.raw(`{"type":"stop","matched":null`)
	default:
		s.number(`{"type":"stop","matched":`, int(d.Tokens[len(d.Tokens)-1]))
	}
	s.raw("}")
}

// logprobs writes each as [logprob, token id, text or null]. They start at the token first.
func (s *sglang) logprobs(side string, tokens []int32, all *output.Logprobs, first int) {
	s.raw(`,"` + side + `_token_logprobs":[`)
	for own := range s.eachScored(tokens, all, first) {
		s.raw("[")
		s.ownLogprob(own)
		s.token(own.token)
	}
	s.raw("]")
	if s.req.TopLogprobs == 0 {
		return
	}
	s.raw(`,"` + side + `_top_logprobs":[`)
	for own := range s.eachScored(tokens, all, first) {
		if !own.known {
			s.raw("null")
			continue
		}
		s.raw("[")
		for rank := range s.each(len(own.top)) {
			s.logprob("[", own.top[rank].Logprob)
			s.token(own.top[rank].Token)
		}
		s.raw("]")
	}
	s.raw("]")
}

func (s *sglang) token(token int32) {
	s.number(",", int(token))
	if s.req.LogprobText {
		s.text(",", s.tokenizer.Bytes(token))
	} else {
		s.raw(",null")
	}
	s.raw("]")
}
