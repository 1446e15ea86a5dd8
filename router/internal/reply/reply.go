// Package reply spells answers in the formats of package api. JSON is appended by hand,
// because a streamed chunk is written for every token.
package reply

import (
	"encoding/json"
	"math"
	"strconv"
	"unicode/utf8"

	"github.com/baton-serving/baton/internal/hf/tokenizer"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/output"
)

// Encoder spells one reply. It is not safe for concurrent use.
type Encoder interface {
	// AppendChunk appends the server-sent event for a delta, unless it has nothing to
	// show. Timings is nil except on the last chunk of a stream.
	AppendChunk(dst []byte, delta *output.Delta, timings *adminapi.Timings) []byte
	// AppendUsage appends the event that stream_options.include_usage asks for.
	AppendUsage(dst []byte, usage Usage, timings *adminapi.Timings) []byte
	// AppendWhole appends the body of a reply that is not streamed.
	AppendWhole(dst []byte, choices []output.Delta, usage Usage, timings *adminapi.Timings) []byte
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
}

// Done is the event that ends a stream.
const Done = "data: [DONE]\n\n"

// New returns the encoder for a request's format.
func New(req *api.Request, header Header, t *tokenizer.Tokenizer) Encoder {
	if req.Format == api.Generate {
		return &sglang{req: req, id: header.ID, tokenizer: t, sent: map[int]*output.Delta{}}
	}
	return newOpenAI(req, header, t)
}

// AppendError appends the event that reports a failure in mid-stream.
func AppendError(dst []byte, err *api.Error) []byte {
	return append(append(append(dst, "data: "...), err.JSON()...), "\n\n"...)
}

func appendTimings(dst []byte, timings *adminapi.Timings) []byte {
	if timings == nil {
		return dst
	}
	encoded, _ := json.Marshal(timings) // strings and finite numbers, so it cannot fail
	return append(append(dst, `,"timings":`...), encoded...)
}

// appendString quotes text. Beyond what JSON needs, it escapes the characters that some
// clients' line readers take for the end of an event.
func appendString(dst, text []byte) []byte {
	const hex = "0123456789abcdef"
	dst = append(dst, '"')
	for len(text) > 0 {
		r, size := rune(text[0]), 1
		if r >= utf8.RuneSelf {
			r, size = utf8.DecodeRune(text)
		}
		switch {
		case r == '"' || r == '\\':
			dst = append(dst, '\\', byte(r))
		case r == '\n':
			dst = append(dst, `\n`...)
		case r < ' ' || r == '\u0085' || r == '\u2028' || r == '\u2029':
			dst = append(dst, '\\', 'u', hex[r>>12], hex[r>>8&15], hex[r>>4&15], hex[r&15])
		default:
			dst = utf8.AppendRune(dst, r)
		}
		text = text[size:]
	}
	return append(dst, '"')
}

// appendField appends the literal before a number, and the number.
func appendField(dst []byte, literal string, number int) []byte {
	return strconv.AppendInt(append(dst, literal...), int64(number), 10)
}

func appendInts[T byte | int32 | int](dst []byte, numbers []T) []byte {
	dst = append(dst, '[')
	for _, number := range numbers {
		dst = strconv.AppendInt(comma(dst), int64(number), 10)
	}
	return append(dst, ']')
}

// appendLogprob writes an impossible token's as OpenAI does: JSON has no infinity.
func appendLogprob(dst []byte, logprob float32) []byte {
	if math.IsNaN(float64(logprob)) || math.IsInf(float64(logprob), 0) {
		logprob = -9999
	}
	start := len(dst)
	dst = strconv.AppendFloat(dst, float64(logprob), 'g', -1, 32)
	for _, digit := range dst[start:] {
		if digit == '.' || digit == 'e' {
			return dst
		}
	}
	return append(dst, ".0"...) // or Python would read an int
}

// comma separates what comes next from the element before it, if there is one.
func comma(dst []byte) []byte {
	if last := dst[len(dst)-1]; last == '[' || last == '{' {
		return dst
	}
	return append(dst, ',')
}
