package output

import (
	"slices"
	"unicode/utf8"

	"github.com/baton-serving/baton/internal/hf/tokenizer"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/format"
)

// Options are the same for all choices of a request.
type Options struct {
	Tokenizer            *tokenizer.Tokenizer
	MaxTokens, MinTokens int
	StopTokens           []int32
	Stops                Stops
	// KeepStop leaves the stop string or stop token in the text.
	KeepStop    bool
	SkipSpecial bool
	// Continues says that the text goes on from the prompt, so a leading space belongs to it.
	Continues   bool
	Echo        bool
	TopLogprobs int
	// Syntax is nil unless the answer is that of a chat.
	Syntax        *format.Syntax
	HideReasoning bool
}

// Decoder follows one choice. Its owner must close it.
type Decoder struct {
	*Options
	stream *tokenizer.Stream
	search stopSearch
	// parser is nil if there is no markup to look for.
	parser     *format.Parser
	sink       sink
	generated  int
	reasoned   int
	characters int
	piece      []byte
	certain    []byte
}

// NewDecoder starts a choice of the prompt.
func NewDecoder(options *Options, prompt []int32) *Decoder {
	d := &Decoder{Options: options, search: stopSearch{Stops: options.Stops}}
	if !options.Continues {
		prompt = nil
	}
	d.stream = options.Tokenizer.NewStream(prompt, options.SkipSpecial)
	d.parser, d.sink.hideReasoning = options.Syntax.NewParser(), options.HideReasoning
	return d
}

// Close frees a decoder, whether or not its choice has finished.
func (d *Decoder) Close() {
	if d.parser != nil {
		d.parser.Close()
	}
}

// ReasoningTokens counts the tokens of the reasoning so far, with its markers.
func (d *Decoder) ReasoningTokens() int { return d.reasoned }

// Begin adds the prompt to the first delta.
func (d *Decoder) Begin(delta *Delta, prompt *Prompt) {
	delta.Prompt, d.characters = prompt, prompt.characters
	if d.MaxTokens == 0 {
		delta.Finish = Length
	}
}

// Push adds a token to a delta that has not finished. Logprobs may be nil.
func (d *Decoder) Push(delta *Delta, token int32, logprobs *batonv1.Logprobs) {
	d.generated++
	delta.Tokens = append(delta.Tokens, token)
	if logprobs != nil {
		delta.Logprobs.add(token, logprobs, d.TopLogprobs)
		delta.Offsets = append(delta.Offsets, int32(d.characters))
	}
	stops := slices.Contains(d.StopTokens, token)
	if !stops || d.KeepStop {
		reasoning := d.inReasoning()
		d.decode(token)
		d.write(delta)
		if reasoning || d.inReasoning() {
			d.reasoned++
			if d.HideReasoning && logprobs != nil {
				delta.Logprobs.hideLast()
			}
		}
	}
	switch {
	case delta.StopString != "" || stops:
		d.End(delta, Stop)
	case d.generated == d.MaxTokens:
		d.End(delta, Length)
	}
}

func (d *Decoder) inReasoning() bool { return d.parser != nil && d.parser.InReasoning() }

// decode finds a token's text. The parser sees its markers even if they are special tokens.
func (d *Decoder) decode(token int32) {
	if d.parser != nil && d.Tokenizer.IsSpecial(token) {
		if marker, ok := d.parser.Marker(token); ok {
			d.piece = append(d.stream.Flush(d.piece[:0]), marker...)
			return
		}
	}
	d.piece = d.stream.Append(d.piece[:0], token)
}

// End finishes the choice, and lets go of what was held back.
func (d *Decoder) End(delta *Delta, finish Finish) {
	if delta.StopString == "" {
		d.piece = d.stream.Flush(d.piece[:0])
		d.write(delta)
		d.emit(delta, d.search.flush(d.certain[:0]))
	}
	if delta.StopString != "" {
		finish = Stop
	}
	if d.sink.delta = delta; d.parser != nil && d.parser.End(&d.sink) && finish == Stop {
		finish = ToolCalls
	}
	delta.Finish = finish
}

// write searches only the answer for stop strings, and not the reasoning before it.
func (d *Decoder) write(delta *Delta) {
	d.characters += utf8.RuneCount(d.piece)
	answer := d.piece
	if d.parser != nil {
		d.sink.delta = delta
		answer = d.parser.Lead(&d.sink, d.piece)
	}
	d.certain, delta.StopString = d.search.push(d.certain[:0], answer, d.generated >= d.MinTokens)
	if d.KeepStop {
		d.certain = append(d.certain, delta.StopString...)
	}
	d.emit(delta, d.certain)
}

func (d *Decoder) emit(delta *Delta, text []byte) {
	if d.parser != nil {
		d.parser.Write(&d.sink, text)
	} else {
		delta.Text = append(delta.Text, text...)
	}
}
