package output

import (
	"slices"
	"unicode/utf8"

	"github.com/baton-serving/baton/internal/hf/tokenizer"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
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
	Markup      Markup
}

// Decoder follows one choice.
type Decoder struct {
	*Options
	stream     *tokenizer.Stream
	search     stopSearch
	parser     *parser
	markers    map[int32]string
	generated  int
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
	if options.Markup.active() {
		d.parser = newParser(options.Markup)
		d.markers = specialMarkers(options.Tokenizer)
	}
	return d
}

// specialMarkers finds the markup that this tokenizer would skip as special tokens.
func specialMarkers(t *tokenizer.Tokenizer) map[int32]string {
	markers := map[int32]string{}
	for _, marker := range []string{ThinkOpen, ThinkClose, CallOpen, CallClose} {
		if id, ok := t.ID(marker); ok && t.IsSpecial(id) {
			markers[id] = marker
		}
	}
	return markers
}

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
		if marker, ok := d.markers[token]; ok {
			d.piece = append(d.stream.Flush(d.piece[:0]), marker...)
		} else {
			d.piece = d.stream.Append(d.piece[:0], token)
		}
		d.write(delta)
	}
	switch {
	case delta.StopString != "" || stops:
		d.End(delta, Stop)
	case d.generated == d.MaxTokens:
		d.End(delta, Length)
	}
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
	if d.parser != nil && d.parser.end(delta) && finish == Stop {
		finish = ToolCalls
	}
	delta.Finish = finish
}

func (d *Decoder) write(delta *Delta) {
	d.characters += utf8.RuneCount(d.piece)
	d.certain, delta.StopString = d.search.push(d.certain[:0], d.piece, d.generated >= d.MinTokens)
	if d.KeepStop {
		d.certain = append(d.certain, delta.StopString...)
	}
	d.emit(delta, d.certain)
}

func (d *Decoder) emit(delta *Delta, text []byte) {
	if d.parser != nil {
		d.parser.write(delta, text)
	} else {
		delta.Text = append(delta.Text, text...)
	}
}
