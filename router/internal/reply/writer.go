package reply

import (
	"bytes"
	"encoding/json"
	"io"
	"iter"
	"math"
	"strconv"
	"unicode/utf8"

	"github.com/baton-serving/baton/internal/observe/adminapi"
)

// Piece is about the most that a Writer holds back.
const Piece = 32 << 10

// Writer spells JSON and passes it on in pieces, so a reply's size costs no memory. After
// an error, lists are cut short and nothing more is passed on.
type Writer struct {
	to      io.Writer
	pending []byte
	// last is the byte before pending.
	last byte
	err  error
}

// NewWriter returns a writer that holds nothing.
func NewWriter(to io.Writer) *Writer { return &Writer{to: to} }

// spell returns what write writes.
func spell(write func(*Writer)) []byte {
	var spelt bytes.Buffer
	w := NewWriter(&spelt)
	write(w)
	_ = w.Flush() // a buffer takes everything
	return spelt.Bytes()
}

// Pending counts the bytes that are held back.
func (w *Writer) Pending() int { return len(w.pending) }

// Err is the first error of the destination.
func (w *Writer) Err() error { return w.err }

// Flush passes on what is held back.
func (w *Writer) Flush() error { return w.FlushTo(w.to) }

// FlushTo is Flush by another way to the same destination.
func (w *Writer) FlushTo(to io.Writer) error {
	if len(w.pending) == 0 {
		return w.err
	}
	if w.err == nil {
		_, w.err = to.Write(w.pending)
	}
	w.last, w.pending = w.pending[len(w.pending)-1], w.pending[:0]
	return w.err
}

// more passes on a full piece, and reports whether it is worth writing another.
func (w *Writer) more() bool { return len(w.pending) < Piece && w.err == nil || w.Flush() == nil }

// each counts to n, and puts a comma before each item that needs one.
func (w *Writer) each(n int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := 0; i < n && w.more(); i++ {
			if w.comma(); !yield(i) {
				return
			}
		}
	}
}

// comma separates what comes next from the element before it, if there is one.
func (w *Writer) comma() {
	last := w.last
	if len(w.pending) > 0 {
		last = w.pending[len(w.pending)-1]
	}
	if last != '[' && last != '{' {
		w.raw(",")
	}
}

func (w *Writer) raw(literal string) { w.pending = append(w.pending, literal...) }

// number writes a literal, and a number after it.
func (w *Writer) number(literal string, number int) {
	w.pending = strconv.AppendInt(append(w.pending, literal...), int64(number), 10)
}

// text writes a literal, and a string after it.
func (w *Writer) text(literal string, text []byte) {
	w.pending = append(append(w.pending, literal...), '"')
	w.escape(text)
	w.raw(`"`)
}

// str is text for a string.
func (w *Writer) str(literal, text string) { w.text(literal, []byte(text)) }

// optional is str, with null for a string that is empty.
func (w *Writer) optional(literal, text string) {
	if text == "" {
		w.raw(literal + "null")
	} else {
		w.str(literal, text)
	}
}

// json writes well-formed JSON on one line. Only its strings can hold the characters that need an escape.
func (w *Writer) json(data []byte) {
	for len(data) > 0 && w.more() {
		r, size := utf8.DecodeRune(data)
		switch {
		case r >= utf8.RuneSelf:
			w.escape(data[:size])
		case r >= ' ':
			w.pending = append(w.pending, byte(r))
		}
		data = data[size:]
	}
}

// escape writes the inside of a string. Beyond what JSON needs, it escapes the characters
// that some clients' line readers take for the end of an event.
func (w *Writer) escape(text []byte) {
	const hex = "0123456789abcdef"
	for len(text) > 0 && w.more() {
		r, size := rune(text[0]), 1
		if r >= utf8.RuneSelf {
			r, size = utf8.DecodeRune(text)
		}
		switch {
		case r == '"' || r == '\\':
			w.pending = append(w.pending, '\\', byte(r))
		case r == '\n':
			w.raw(`\n`)
		case r < ' ' || r == '\u0085' || r == '\u2028' || r == '\u2029':
			w.pending = append(w.pending, '\\', 'u', hex[r>>12], hex[r>>8&15], hex[r>>4&15], hex[r&15])
		default:
			w.pending = utf8.AppendRune(w.pending, r)
		}
		text = text[size:]
	}
}

// escapeString is escape without a copy of the text.
func (w *Writer) escapeString(text string) {
	var character [utf8.UTFMax]byte
	for _, r := range text {
		w.escape(utf8.AppendRune(character[:0], r))
	}
}

// writeNumbers writes a literal, and an array after it.
func writeNumbers[T byte | int32](w *Writer, literal string, numbers []T) {
	w.raw(literal)
	w.raw("[")
	for i := range w.each(len(numbers)) {
		w.number("", int(numbers[i]))
	}
	w.raw("]")
}

// logprob writes a literal and a logprob, an impossible token's as OpenAI does: JSON has no infinity.
func (w *Writer) logprob(literal string, logprob float32) {
	if math.IsNaN(float64(logprob)) || math.IsInf(float64(logprob), 0) {
		logprob = -9999
	}
	w.raw(literal)
	start := len(w.pending)
	w.pending = strconv.AppendFloat(w.pending, float64(logprob), 'g', -1, 32)
	for _, digit := range w.pending[start:] {
		if digit == '.' || digit == 'e' {
			return
		}
	}
	w.raw(".0") // or Python would read an int
}

func (w *Writer) timings(timings *adminapi.Timings) {
	if timings != nil {
		encoded, _ := json.Marshal(timings) // strings and finite numbers, so it cannot fail
		w.pending = append(append(w.pending, `,"timings":`...), encoded...)
	}
}
