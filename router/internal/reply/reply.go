// Package reply spells answers in the formats of package api. JSON is written by hand,
// because a streamed chunk is written for every token, and a whole reply may not fit in memory.
package reply

import (
	"github.com/baton-serving/baton/internal/hf/tokenizer"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/output"
)

// Encoder spells one reply. It is not safe for concurrent use.
type Encoder interface {
	// Chunk writes the server-sent event for a delta, unless it has nothing to show.
	// Timings is nil except on the last chunk of a stream.
	Chunk(delta *output.Delta, timings *adminapi.Timings)
	// LateChunk is Chunk for a delta whose choice has a newer one waiting.
	LateChunk(delta *output.Delta)
	// Items estimates the tokens and logprobs that Chunk would write.
	Items(delta *output.Delta) int
	// Usage writes the event that stream_options.include_usage asks for.
	Usage(usage Usage, timings *adminapi.Timings)
	// Whole writes the body of a reply that is not streamed.
	Whole(choices []output.Delta, usage Usage, timings *adminapi.Timings)
}

// Usage is what a request is billed. A prompt counts once, however many choices it has.
type Usage struct {
	Prompt, Cached, Completion int
}

// Header identifies a reply.
type Header struct {
	ID, Model string
	// Created is in Unix seconds.
	Created int64
	// ShortReasoningKey puts reasoning under "reasoning", where some engines' clients look for it.
	ShortReasoningKey bool
}

// New returns the encoder for a request's format.
func New(w *Writer, req *api.Request, header Header, t *tokenizer.Tokenizer) Encoder {
	if req.Format == api.Generate {
		return &sglang{Writer: w, req: req, id: header.ID, tokenizer: t, sent: map[int]*output.Delta{}}
	}
	return newOpenAI(w, req, header, t)
}

// Repeats reports whether each chunk of a stream repeats the ones before, which the encoder must then keep.
func Repeats(req *api.Request) bool { return req.Format == api.Generate }

// Failure writes the event that reports an error in mid-stream.
func (w *Writer) Failure(err *api.Error) { w.raw("data: " + string(err.JSON()) + "\n\n") }

// Done writes the event that ends a stream.
func (w *Writer) Done() { w.raw("data: [DONE]\n\n") }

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
