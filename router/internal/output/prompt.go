package output

import (
	"iter"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"github.com/baton-serving/baton/internal/hf/tokenizer"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// Prompt is what a reply may say about a prompt. All of the prompt's choices share it. Its
// echo is decoded as it is written, because a token's text can be far larger than its id.
type Prompt struct {
	Tokens []int32
	// Text is how the client wrote the prompt, if as text and if it is echoed.
	Text string
	// Logprobs start at the second token. A choice that was aborted early has none.
	Logprobs Logprobs

	// cached may be corrected while the reply is being written.
	cached      atomic.Int64
	tokenizer   *tokenizer.Tokenizer
	skipSpecial bool
	// characters is the length of the echo.
	characters int
}

// NewPrompt packs the logprobs, and does not keep them.
func NewPrompt(options *Options, tokens []int32, text string, cached int, logprobs []*batonv1.Logprobs) *Prompt {
	p := &Prompt{Tokens: tokens, Text: text, tokenizer: options.Tokenizer, skipSpecial: options.SkipSpecial && text == ""}
	p.SetCached(cached)
	logprobs = logprobs[:min(len(logprobs), len(tokens)-1)]
	p.Logprobs.rows = make([]Candidate, 0, len(logprobs)*(1+options.TopLogprobs))
	for i, given := range logprobs {
		p.Logprobs.add(tokens[i+1], given, options.TopLogprobs)
	}
	switch {
	case !options.Echo:
	case text != "":
		p.characters = utf8.RuneCountInString(text)
	default:
		for piece := range p.Pieces() {
			p.characters += utf8.RuneCount(piece)
		}
	}
	return p
}

// Cached counts the tokens that the prefill skipped.
func (p *Prompt) Cached() int { return int(p.cached.Load()) }

// SetCached replaces that count.
func (p *Prompt) SetCached(tokens int) { p.cached.Store(int64(tokens)) }

// Pieces yields what each token adds to the text. A piece is valid until the next.
func (p *Prompt) Pieces() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		stream, rest := p.tokenizer.NewStream(nil, p.skipSpecial), p.Text
		var piece []byte
		for _, token := range p.Tokens {
			piece = piece[:0]
			// The client's text holds the special tokens that it wrote, but not an added BOS.
			if p.Text == "" || !p.tokenizer.IsSpecial(token) || strings.HasPrefix(rest, string(p.tokenizer.Bytes(token))) {
				piece = stream.Append(piece, token)
			}
			rest = rest[min(len(piece), len(rest)):]
			if !yield(piece) {
				return
			}
		}
	}
}
