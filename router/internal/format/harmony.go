package format

import (
	"regexp"
	"strings"
)

// In Harmony, an answer is a series of messages. Each has a header that names its channel,
// and for a call its recipient:
//
//	<|start|>assistant<|channel|>commentary to=functions.NAME <|constrain|>json<|message|>…<|call|>
//
// The prompt holds the first header up to "assistant".

const (
	headerEnd = "<|message|>"
	maxHeader = 2048
)

var (
	headerStarts = []string{"<|start|>", "<|channel|>"}
	messageEnds  = []string{"<|end|>", "<|call|>", "<|return|>"}

	recipientField = regexp.MustCompile(`to=\s*([^\s<]+)`)
	channelField   = regexp.MustCompile(`<\|channel\|>\s*(\w+)`)
)

// readHeader reads a header, and then a call's arguments or the state that its text is in.
func (r *reader) readHeader() {
	r.format, r.sawCall = harmony, true
	length := 0
	for ; !r.exactly(length, headerEnd); length++ {
		if r.peek(length) == noByte {
			r.pos += length // it was cut, and holds nothing but markup
			return
		}
		if length == maxHeader {
			r.enter(inText)
			r.tried = r.pos + length
			return
		}
	}
	header := string(r.take(length + len(headerEnd)))
	recipient := lastField(recipientField, header)
	tool := r.toolsByName[strings.TrimPrefix(recipient, "functions.")]
	switch {
	case tool != nil && (!r.Enforced || strings.Contains(header, harmony.before+harmony.call.texts()[0])):
		r.try(func() {
			r.announce(tool)
			r.finish(object{}.ahead(r, 0) && object{}.read(r))
		})
		r.acceptOrCut(harmony.after)
		r.enter(betweenMessages)
	case lastField(channelField, header) == "analysis":
		r.enter(inReasoning)
	default:
		r.enter(atAnswer)
		r.trim = false
	}
}

func lastField(field *regexp.Regexp, header string) string {
	found := field.FindAllStringSubmatch(header, -1)
	if found == nil {
		return ""
	}
	return found[len(found)-1][1]
}
