package tokenizer

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// leadingSpace says how a decoder undoes the space that encoding put before the text.
type leadingSpace uint8

const (
	keepSpace       leadingSpace = iota
	dropOneSpace                 // Strip after Fuse
	dropFirstSpaces              // Metaspace: every space of the first token
)

// loadDecoder runs the decoder over the vocabulary once, so that decoding is a copy.
func (t *Tokenizer) loadDecoder(c *component, spellings []string) error {
	steps, err := t.decoderSteps(c)
	if err != nil {
		return err
	}
	t.decodedStart = make([]uint32, 1, len(spellings)+1)
	for _, s := range spellings {
		for _, step := range steps {
			s = step(s)
		}
		t.decoded = append(t.decoded, s...)
		t.decodedStart = append(t.decodedStart, uint32(len(t.decoded)))
	}
	return nil
}

func (t *Tokenizer) decoderSteps(c *component) (steps []func(string) string, err error) {
	fused := false
	for _, step := range c.steps() {
		switch {
		case step.Type == "Fuse":
			fused = true
		case fused && step.Type == "Strip" && step.Content == " " && step.Start == 1 && step.Stop == 0:
			t.leadingSpace = dropOneSpace
		case !fused && step.Type == "ByteLevel":
			steps, fused = append(steps, unspell), true
		case !fused && step.Type == "ByteFallback":
			steps = append(steps, fallbackByte)
		case !fused && step.Type == "Replace" && step.Pattern.String != "":
			steps = append(steps, func(s string) string { return strings.ReplaceAll(s, step.Pattern.String, step.Content) })
		case !fused && step.Type == "Metaspace" && step.Replacement != "":
			steps = append(steps, func(s string) string { return strings.ReplaceAll(s, step.Replacement, " ") })
			if step.prependScheme() != "never" {
				t.leadingSpace = dropFirstSpaces
			}
		default:
			return nil, unsupported("decoder: with these settings and in this place, type", step.Type)
		}
	}
	if len(steps) == 0 {
		return nil, errors.New("decoder is missing")
	}
	return steps, nil
}

// fallbackByte turns <0x0A> into that byte.
func fallbackByte(s string) string {
	if len(s) == len("<0x00>") && strings.HasPrefix(s, "<0x") && s[5] == '>' {
		if b, err := strconv.ParseUint(s[3:5], 16, 8); err == nil {
			return string([]byte{byte(b)})
		}
	}
	return s
}

// Decode returns the text of ids. Broken characters become U+FFFD, and ids that have no
// token are left out.
func (t *Tokenizer) Decode(ids []int32, skipSpecial bool) string {
	s := t.NewStream(nil, skipSpecial)
	text := make([]byte, 0, 4*len(ids))
	for _, id := range ids {
		text = s.Append(text, id)
	}
	return string(s.Flush(text))
}

// Stream decodes one token at a time, without allocating. It gives out whole characters
// only, and all that it gives out, joined, is what Decode returns.
type Stream struct {
	t           *Tokenizer
	skipSpecial bool
	started     bool
	held        [utf8.UTFMax]byte // the start of a character
	numHeld     int
}

// NewStream returns a stream for the text that continues prompt, which may be nil. The
// prompt matters to tokenizers that drop a space at the very start of a text.
func (t *Tokenizer) NewStream(prompt []int32, skipSpecial bool) *Stream {
	s := &Stream{t: t, skipSpecial: skipSpecial}
	s.started = slices.ContainsFunc(prompt, func(id int32) bool { return len(s.visible(id)) > 0 })
	return s
}

func (s *Stream) visible(id int32) []byte {
	if s.skipSpecial && s.t.IsSpecial(id) {
		return nil
	}
	return s.t.Bytes(id)
}

// Append appends to dst the characters that the token completes.
func (s *Stream) Append(dst []byte, id int32) []byte {
	piece := s.visible(id)
	if !s.started && len(piece) > 0 {
		s.started = true
		switch s.t.leadingSpace {
		case dropOneSpace:
			piece = bytes.TrimPrefix(piece, []byte(" "))
		case dropFirstSpaces:
			piece = bytes.ReplaceAll(piece, []byte(" "), nil)
		}
	}
	if s.numHeld == 0 && utf8.Valid(piece) {
		return append(dst, piece...)
	}
	for _, b := range piece {
		dst = s.appendByte(dst, b)
	}
	return dst
}

func (s *Stream) appendByte(dst []byte, b byte) []byte {
	s.held[s.numHeld] = b
	char := s.held[:s.numHeld+1]
	if !utf8.FullRune(char) {
		s.numHeld++
		return dst
	}
	s.numHeld = 0
	if utf8.Valid(char) {
		return append(dst, char...)
	}
	dst = utf8.AppendRune(dst, utf8.RuneError)
	if len(char) > 1 {
		// The byte broke the character before it, but may itself start one.
		return s.appendByte(dst, b)
	}
	return dst
}

// Flush ends the text: a character that is still incomplete is appended as U+FFFD.
func (s *Stream) Flush(dst []byte) []byte {
	if s.numHeld == 0 {
		return dst
	}
	s.numHeld = 0
	return utf8.AppendRune(dst, utf8.RuneError)
}
