package reply

import (
	"github.com/baton-serving/baton/internal/hf/tokenizer"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/output"
)

// sglang spells /generate, where each chunk repeats all of the choice so far.
type sglang struct {
	req       *api.Request
	id        string
	tokenizer *tokenizer.Tokenizer
	sent      map[int]*output.Delta
}

func (s *sglang) AppendChunk(dst []byte, d *output.Delta, timings *adminapi.Timings) []byte {
	all := s.sent[d.Index]
	if all == nil {
		all = &output.Delta{}
		s.sent[d.Index] = all
	}
	all.Merge(d)
	if d.Finish != "" {
		delete(s.sent, d.Index)
	}
	return append(s.appendChoice(append(dst, "data: "...), all, timings), "\n\n"...)
}

func (s *sglang) AppendUsage(dst []byte, _ Usage, _ *adminapi.Timings) []byte {
	return dst // every chunk has it
}

func (s *sglang) AppendWhole(dst []byte, choices []output.Delta, _ Usage, timings *adminapi.Timings) []byte {
	if !s.several() {
		return s.appendChoice(dst, &choices[0], timings)
	}
	dst = append(dst, '[')
	for i := range choices {
		dst = s.appendChoice(comma(dst), &choices[i], timings)
		timings = nil // they are the first choice's
	}
	return append(dst, ']')
}

func (s *sglang) several() bool { return s.req.Batch || s.req.N > 1 }

func (s *sglang) appendChoice(dst []byte, d *output.Delta, timings *adminapi.Timings) []byte {
	dst = appendString(append(dst, `{"text":`...), d.Text)
	dst = appendInts(append(dst, `,"output_ids":`...), d.Tokens)
	if s.several() {
		dst = appendField(dst, `,"index":`, d.Index)
	}
	dst = appendString(append(dst, `,"meta_info":{"id":`...), []byte(s.id))
	dst = appendFinish(append(dst, `,"finish_reason":`...), d)
	dst = appendField(dst, `,"prompt_tokens":`, len(d.Prompt.Tokens))
	dst = appendField(dst, `,"completion_tokens":`, len(d.Tokens))
	dst = appendField(dst, `,"cached_tokens":`, d.Prompt.Cached)
	dst = appendVersions(appendFingerprint(dst, d.Source), d.Source, d.Versions)
	if s.req.Logprobs {
		var tokens []int32
		var logprobs []*batonv1.Logprobs
		if from := s.req.PromptLogprobsFrom; s.req.PromptLogprobs && from < len(d.Prompt.Tokens) {
			tokens, logprobs = d.Prompt.Tokens[from:], promptLogprobs(d.Prompt)[from:]
		}
		dst = s.appendLogprobs(dst, "input", tokens, logprobs)
		dst = s.appendLogprobs(dst, "output", d.Tokens, d.Logprobs)
	}
	return append(appendTimings(append(dst, '}'), timings), '}')
}

func appendFinish(dst []byte, d *output.Delta) []byte {
	switch {
	case d.Finish == "":
		return append(dst, "null"...)
	case d.Finish == output.Abort:
		dst = append(dst, `{"type":"abort","message":"generation was paused with mode abort"`...)
	case d.Finish == output.Length:
		dst = appendField(dst, `{"type":"length","length":`, len(d.Tokens))
	case d.StopString != "":
		dst = appendString(append(dst, `{"type":"stop","matched":`...), []byte(d.StopString))
	default:
		dst = appendField(dst, `{"type":"stop","matched":`, int(d.Tokens[len(d.Tokens)-1]))
	}
	return append(dst, '}')
}

// appendLogprobs writes each as [logprob, token id, text or null].
func (s *sglang) appendLogprobs(dst []byte, side string, tokens []int32, all []*batonv1.Logprobs) []byte {
	dst = append(dst, `,"`+side+`_token_logprobs":[`...)
	for i, logprobs := range all {
		dst = s.appendToken(appendOwnLogprob(append(comma(dst), '['), logprobs), tokens[i])
	}
	dst = append(dst, ']')
	if s.req.TopLogprobs == 0 {
		return dst
	}
	dst = append(dst, `,"`+side+`_top_logprobs":[`...)
	for _, logprobs := range all {
		if logprobs == nil {
			dst = append(comma(dst), "null"...)
			continue
		}
		dst = append(comma(dst), '[')
		for rank, token := range logprobs.GetTopTokens() {
			dst = s.appendToken(appendLogprob(append(comma(dst), '['), logprobs.GetTopLogprobs()[rank]), token)
		}
		dst = append(dst, ']')
	}
	return append(dst, ']')
}

func (s *sglang) appendToken(dst []byte, token int32) []byte {
	dst = appendField(dst, ",", int(token))
	if !s.req.LogprobText {
		return append(dst, ",null]"...)
	}
	return append(appendString(append(dst, ','), s.tokenizer.Bytes(token)), ']')
}
