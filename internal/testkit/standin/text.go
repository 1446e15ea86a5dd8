package standin

import (
	"bytes"
	"unicode/utf8"

	"github.com/baton-serving/baton/internal/hf/tokenizer"
)

// TextOptions say how a reply's tokens become text.
type TextOptions struct {
	Stops []string
	// IncludeStop keeps the stop string that was found.
	IncludeStop bool
	KeepSpecial bool
	// MinTokens is how many tokens pass before a stop string counts.
	MinTokens int
}

// Text decodes a reply as it grows, and finds its stop strings.
type Text struct {
	options TextOptions
	stream  *tokenizer.Stream
	tokens  int
	// pending has not been taken yet. Its last holdBack bytes may be the start of a stop string.
	pending  []byte
	holdBack int
	stopped  bool
}

// NewText starts the text that follows a prompt.
func (m *Model) NewText(prompt []int32, options TextOptions) *Text {
	t := &Text{options: options, stream: m.Tokenizer.NewStream(prompt, !options.KeepSpecial)}
	for _, stop := range options.Stops {
		t.holdBack = max(t.holdBack, len(stop)-1)
	}
	return t
}

// Add appends a token, and returns the stop string that it completes, if any. The text ends there.
func (t *Text) Add(token int32) (stop string) {
	before := len(t.pending)
	t.pending = t.stream.Append(t.pending, token)
	if t.tokens++; t.tokens <= t.options.MinTokens {
		return ""
	}
	for _, stop := range t.options.Stops {
		from := max(0, before-len(stop)+1)
		if at := bytes.Index(t.pending[from:], []byte(stop)); at >= 0 {
			if t.options.IncludeStop {
				at += len(stop)
			}
			t.pending, t.stopped = t.pending[:from+at], true
			return stop
		}
	}
	return ""
}

// Take returns the text since the last call, but for what may yet become a stop string.
func (t *Text) Take(last bool) string {
	if last && !t.stopped {
		t.pending = t.stream.Flush(t.pending)
	}
	end := len(t.pending)
	if !last {
		end = max(0, end-t.holdBack)
	}
	for end > 0 && end < len(t.pending) && !utf8.RuneStart(t.pending[end]) {
		end--
	}
	taken := string(t.pending[:end])
	t.pending = append(t.pending[:0], t.pending[end:]...)
	return taken
}
