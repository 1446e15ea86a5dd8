// Package format knows how models write an answer: the markers around their reasoning, and
// their spelling of tool calls.
//
// A Format is a layout of fixed texts around a few shared pieces. The Parser and the grammar
// both follow that one layout, so what a grammar allows is read back as calls. Detect finds a
// model's format by having its chat template write a call.
package format

import (
	"crypto/rand"
	"regexp"
	"strings"

	"github.com/baton-serving/baton/internal/grammar"
)

// Format is one way to write tool calls:
//
//	open  before call after  separator  before call after  close
//
// The texts have the white space that the model was trained on. The parser takes any.
type Format struct {
	name                                  string
	open, before, after, separator, close string
	call                                  call
	// bare calls have no marker of their own, so they count only at the start of an answer.
	bare bool
	// marked is the same format with the marker that some models put before bare calls.
	marked *Format
	// newID is nil if any id will do. Number counts the calls of the conversation.
	newID func(tool string, number int) string
}

// call spells a tool's name and its arguments.
type call interface {
	// read takes one call. If it announces none, the reader goes back.
	read(r *reader)
	// ahead reports whether a call of an offered tool starts here.
	ahead(r *reader) bool
	// texts lists the fixed texts, of which the first starts the call.
	texts() []string
	// opening is how the grammar starts a call of the tool.
	opening(tool string) string
	rule(s *speller, tool *Tool) *grammar.Rule
}

// Name is what logs and errors call the format.
func (f *Format) Name() string { return f.name }

func (f *Format) id(tool string, number int) string {
	if f.newID != nil {
		return f.newID(tool, number)
	}
	return "call_" + rand.Text()
}

// second is the other way in which a model of this format may write a call.
func (f *Format) second() *Format {
	if f.bare {
		return f.marked
	}
	return untagged
}

// marker matches what a vocabulary may hold as one token.
var marker = regexp.MustCompile(`<[^<>]+>|\[/?[A-Z_]+\]|◁[^▷]+▷`)

// dsmlToken is one token inside each of DeepSeek's tags.
const dsmlToken = "｜DSML｜"

// triggers are the texts at which the parser looks for calls of this format.
func (f *Format) triggers() []string {
	var found []string
	for _, text := range []string{f.open, f.before} {
		if at := marker.FindStringIndex(text); at != nil && at[0] == 0 {
			found = append(found, text[:at[1]])
		}
	}
	if found == nil && !f.bare {
		found = append(found, f.call.texts()[0])
	}
	return found
}

// tags are the fixed texts that could not be mistaken for prose.
func (f *Format) tags() []string {
	var found []string
	for _, text := range append([]string{f.open, f.before, f.after, f.close}, f.call.texts()...) {
		found = append(found, marker.FindAllString(text, -1)...)
		if at := strings.LastIndexByte(text, '<'); at >= 0 && !strings.Contains(text[at:], ">") {
			found = append(found, text[at:]) // a name follows inside the tag
		}
	}
	return found
}

// Reasoning is how a model sets its reasoning apart.
type Reasoning struct {
	open, close string
	// answer comes before an answer that is not a call.
	answer string
	// implied says that the model starts inside its reasoning, whatever the prompt ends with.
	implied bool
}
