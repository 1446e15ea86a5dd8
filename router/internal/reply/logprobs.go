package reply

import (
	"fmt"
	"slices"
	"unicode/utf8"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/output"
)

// tokenName is a token's text. One that is part of a character is spelt as OpenAI spells
// it, so that different tokens have different names.
func (o *openAI) tokenName(token int32) []byte {
	text := o.tokenizer.Bytes(token)
	if utf8.Valid(text) {
		return text
	}
	name := []byte("bytes:")
	for _, b := range text {
		name = fmt.Appendf(name, `\x%02x`, b)
	}
	return name
}

func (o *openAI) appendChatLogprobs(dst []byte, d *output.Delta) []byte {
	entry := func(dst []byte, token int32, logprob float32) []byte {
		dst = appendString(append(comma(dst), `{"token":`...), o.tokenName(token))
		dst = appendLogprob(append(dst, `,"logprob":`...), logprob)
		return appendInts(append(dst, `,"bytes":`...), o.tokenizer.Bytes(token))
	}
	dst = append(dst, `{"content":[`...)
	for i, logprobs := range d.Logprobs {
		dst = append(entry(dst, d.Tokens[i], logprobs.GetLogprob()), `,"top_logprobs":[`...)
		for rank, token := range logprobs.GetTopTokens() {
			dst = append(entry(dst, token, logprobs.GetTopLogprobs()[rank]), '}')
		}
		dst = append(dst, "]}"...)
	}
	return append(dst, "]}"...)
}

func (o *openAI) appendCompletionLogprobs(dst []byte, d *output.Delta) []byte {
	tokens, all, offsets := d.Tokens, d.Logprobs, d.Offsets
	if o.req.Echo && d.Prompt != nil {
		tokens = slices.Concat(d.Prompt.Tokens, tokens)
		all = slices.Concat(promptLogprobs(d.Prompt), all)
		offsets = slices.Concat(d.Prompt.Offsets, offsets)
	}
	dst = append(dst, `{"tokens":[`...)
	for _, token := range tokens {
		dst = appendString(comma(dst), o.tokenName(token))
	}
	dst = append(dst, `],"token_logprobs":[`...)
	for _, logprobs := range all {
		dst = appendOwnLogprob(comma(dst), logprobs)
	}
	dst = append(dst, `],"top_logprobs":[`...)
	for i, logprobs := range all {
		dst = o.appendTop(comma(dst), tokens[i], logprobs)
	}
	return append(appendInts(append(dst, `],"text_offset":`...), offsets), '}')
}

// appendTop maps the likeliest tokens, and the chosen one, to their logprobs.
func (o *openAI) appendTop(dst []byte, chosen int32, logprobs *batonv1.Logprobs) []byte {
	if logprobs == nil {
		return append(dst, "null"...)
	}
	var names []string
	add := func(token int32, logprob float32) {
		// A reader would keep the later of two equal keys, and so lose the likelier.
		if name := o.tokenName(token); !slices.Contains(names, string(name)) {
			names = append(names, string(name))
			dst = appendLogprob(append(appendString(comma(dst), name), ':'), logprob)
		}
	}
	dst = append(dst, '{')
	for rank, token := range logprobs.GetTopTokens() {
		add(token, logprobs.GetTopLogprobs()[rank])
	}
	add(chosen, logprobs.GetLogprob())
	return append(dst, '}')
}

// promptLogprobs has an entry for each token of the prompt; the first is nil, as are all
// of a prompt that was never computed.
func promptLogprobs(prompt *output.Prompt) []*batonv1.Logprobs {
	all := make([]*batonv1.Logprobs, len(prompt.Tokens))
	copy(all[1:], prompt.Logprobs)
	return all
}

func appendOwnLogprob(dst []byte, logprobs *batonv1.Logprobs) []byte {
	if logprobs == nil {
		return append(dst, "null"...)
	}
	return appendLogprob(dst, logprobs.GetLogprob())
}
