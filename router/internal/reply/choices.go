package reply

import (
	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/output"
)

// merged is the Whole of an API whose reply is a list of choices.
type merged struct {
	choices []output.Delta
	write   func(w *Writer, choices []output.Delta, end Ending)
}

func (m *merged) Add(d *output.Delta) { m.choices[d.Index].Merge(d) }

func (m *merged) Write(w *Writer, end Ending) { m.write(w, m.choices, end) }

// lastChunk keeps back the end of the choice that finishes last, for a stream whose last chunk
// has to carry what is known only afterwards. The zero value keeps back nothing.
type lastChunk struct {
	unfinished int
	withheld   *output.Delta
}

// withhold returns what may be written of a delta now.
func (l *lastChunk) withhold(d *output.Delta) *output.Delta {
	if d.Finish == "" || l.unfinished == 0 {
		return d
	}
	if l.unfinished--; l.unfinished > 0 {
		return d
	}
	l.withheld = &output.Delta{Index: d.Index, Source: d.Source, Finish: d.Finish, StopString: d.StopString}
	rest := *d
	rest.Finish = ""
	return &rest
}

const doneEvent = "data: [DONE]"

func (w *Writer) done() { w.raw(doneEvent + "\n\n") }

// fail ends a stream whose events have no names.
func (w *Writer) fail(err *api.Error) {
	w.raw("data: {")
	OpenAIErrors.members(w, err, "")
	w.raw("}\n\n")
	w.done()
}
