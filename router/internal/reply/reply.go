// Package reply lists the APIs, and spells their answers and errors. JSON is written by hand,
// because a streamed chunk is written for every token, and a whole reply may not fit in memory.
package reply

import (
	"github.com/baton-serving/baton/internal/hf/tokenizer"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/output"
)

// Stream spells a reply as server-sent events. It is not safe for concurrent use.
type Stream interface {
	// Chunk writes the events of a delta, if it has anything to show. Latest says that its
	// choice has no newer one waiting.
	Chunk(delta *output.Delta, latest bool)
	// Items estimates the tokens and logprobs that Chunk would write.
	Items(delta *output.Delta) int
	// End writes the last events of a stream whose choices have all finished, and Fail those of any other.
	End(Ending)
	Fail(*api.Error)
}

// Whole gathers a reply that is not streamed. Different choices may be added concurrently.
type Whole interface {
	Add(delta *output.Delta)
	Write(*Writer, Ending)
}

// Ending is what is known of a request only once it has finished.
type Ending struct {
	Usage Usage
	// Timings is nil unless the client asked for them.
	Timings *adminapi.Timings
}

// Usage is what a request is billed. A prompt counts once, however many choices it has.
type Usage struct {
	Prompt, Cached, Completion int
	// Reasoning is a part of Completion.
	Reasoning int
}

// Header identifies a reply.
type Header struct {
	ID, Model string
	// Created is in Unix seconds.
	Created   int64
	Choices   int
	Tokenizer *tokenizer.Tokenizer
	// LateCounts says that the count of cached tokens may change after the last token, as an attached engine's does.
	LateCounts bool
}

// Counted writes the reply of /v1/messages/count_tokens.
func (w *Writer) Counted(tokens []int32) {
	w.number(`{"input_tokens":`, len(tokens))
	w.raw("}")
}

// Tokenized writes the reply of /tokenize.
func (w *Writer) Tokenized(tokens []int32, maxModelLength int) {
	w.number(`{"count":`, len(tokens))
	w.number(`,"max_model_len":`, maxModelLength)
	writeNumbers(w, `,"tokens":`, tokens)
	w.raw("}")
}

// Detokenized writes the reply of /detokenize.
func (w *Writer) Detokenized(tokens []int32, t *tokenizer.Tokenizer) {
	w.raw(`{"prompt":"`)
	stream := t.NewStream(nil, false)
	var piece []byte
	for _, token := range tokens {
		piece = stream.Append(piece[:0], token)
		w.escape(piece)
	}
	w.escape(stream.Flush(piece[:0]))
	w.raw(`"}`)
}

// itemsOf counts eight bytes of text as an item.
func itemsOf(d *output.Delta) int { return d.Size() / output.CandidateBytes }

func promptItems(p *output.Prompt) int {
	return len(p.Tokens) + p.Logprobs.Size()/output.CandidateBytes
}
