package reply

import (
	"bytes"
	"fmt"
	"iter"
	"slices"
	"unicode/utf8"

	"github.com/baton-serving/baton/router/internal/output"
)

// scored is a token with its logprobs, if it has any.
type scored struct {
	token   int32
	known   bool
	logprob float32
	top     []output.Candidate
}

// eachScored is each for tokens whose logprobs start at the token first. It passes over hidden ones.
func (w *Writer) eachScored(tokens []int32, logprobs *output.Logprobs, first int) iter.Seq[scored] {
	return func(yield func(scored) bool) {
		for i, token := range tokens {
			s := scored{token: token, known: i >= first && i-first < logprobs.Len()}
			if s.known {
				if logprobs.Hidden(i - first) {
					continue
				}
				s.logprob, s.top = logprobs.At(i - first)
			}
			if !w.more() {
				return
			}
			if w.comma(); !yield(s) {
				return
			}
		}
	}
}

func (w *Writer) ownLogprob(s scored) {
	if s.known {
		w.logprob("", s.logprob)
	} else {
		w.raw("null")
	}
}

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

func (o *openAI) chatLogprobs(d *output.Delta) {
	entry := func(token int32, logprob float32) {
		o.text(`{"token":`, o.tokenName(token))
		o.logprob(`,"logprob":`, logprob)
		writeNumbers(o.Writer, `,"bytes":`, o.tokenizer.Bytes(token))
	}
	o.raw(`{"content":[`)
	for s := range o.eachScored(d.Tokens, &d.Logprobs, 0) {
		entry(s.token, s.logprob)
		o.raw(`,"top_logprobs":[`)
		for rank := range o.each(len(s.top)) {
			entry(s.top[rank].Token, s.top[rank].Logprob)
			o.raw("}")
		}
		o.raw("]}")
	}
	o.raw("]}")
}

func (o *openAI) completionLogprobs(d *output.Delta) {
	echoes := o.req.Echo && d.Prompt != nil
	column := func(opening string, write func(scored)) {
		o.raw(opening)
		if echoes {
			for s := range o.eachScored(d.Prompt.Tokens, &d.Prompt.Logprobs, 1) {
				write(s)
			}
		}
		for s := range o.eachScored(d.Tokens, &d.Logprobs, 0) {
			write(s)
		}
	}
	column(`{"tokens":[`, func(s scored) { o.text("", o.tokenName(s.token)) })
	column(`],"token_logprobs":[`, o.ownLogprob)
	column(`],"top_logprobs":[`, o.topByName)
	o.raw(`],"text_offset":[`)
	if echoes {
		offset := 0
		for piece := range d.Prompt.Pieces() {
			o.more()
			o.comma()
			o.number("", offset)
			offset += utf8.RuneCount(piece)
		}
	}
	for i := range o.each(len(d.Offsets)) {
		o.number("", int(d.Offsets[i]))
	}
	o.raw("]}")
}

// topByName maps the likeliest tokens, and the chosen one, to their logprobs.
func (o *openAI) topByName(s scored) {
	if !s.known {
		o.raw("null")
		return
	}
	names := make([][]byte, 0, 32)
	add := func(token int32, logprob float32) {
		// A reader would keep the later of two equal keys, and so lose the likelier.
		name := o.tokenName(token)
		if !slices.ContainsFunc(names, func(other []byte) bool { return bytes.Equal(other, name) }) {
			names = append(names, name)
			o.comma()
			o.text("", name)
			o.logprob(":", logprob)
		}
	}
	o.raw("{")
	for _, likely := range s.top {
		add(likely.Token, likely.Logprob)
	}
	add(s.token, s.logprob)
	o.raw("}")
}
