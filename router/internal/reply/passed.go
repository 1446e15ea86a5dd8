package reply

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/router/internal/api"
)

// Passed writes an engine's event stream as it came, and ends it with the router's own event
// if there is one. After an error of the destination it writes nothing more.
type Passed struct {
	to     io.Writer
	named  bool
	errors Errors
	// done is the engine's last event, which is kept back so that the router's can go before it.
	done []byte
	// midEvent says that the last piece ended inside an event, as a very large one may.
	midEvent bool
	err      error
}

// NewPassed returns the writer of one of the API's streams.
func NewPassed(to io.Writer, of *API) *Passed {
	return &Passed{to: to, named: of.NamedEvents, errors: of.Errors}
}

// Write passes pieces of the stream on.
func (p *Passed) Write(pieces [][]byte) error {
	for _, piece := range pieces {
		if before, ok := bytes.CutSuffix(bytes.TrimRight(piece, "\r\n"), []byte(doneEvent)); ok && p.startsLine(before) {
			piece, p.done = before, piece[len(before):]
		}
		if len(piece) > 0 {
			p.midEvent = !bytes.HasSuffix(piece, []byte("\n"))
			p.write(piece)
		}
	}
	return p.err
}

func (p *Passed) startsLine(before []byte) bool {
	return len(before) == 0 && !p.midEvent || bytes.HasSuffix(before, []byte("\n"))
}

func (p *Passed) write(data []byte) {
	if p.err == nil {
		_, p.err = p.to.Write(data)
	}
}

// End ends a stream that the engine has finished. Timings may be nil.
func (p *Passed) End(timings *adminapi.Timings) {
	if timings != nil {
		encoded, _ := json.Marshal(timings) // strings and finite numbers, so it cannot fail
		members := `"timings":` + string(encoded) + "}"
		if !p.named {
			members = `"choices":[],` + members
		}
		p.event("timings", members)
	}
	p.write(p.done)
}

// Fail ends a stream that has broken off.
func (p *Passed) Fail(failure *api.Error, requestID string) {
	members := spell(func(w *Writer) { p.errors.members(w, failure, requestID) })
	p.event("error", string(members)+"}")
	if !p.named {
		p.write([]byte(doneEvent + "\n\n"))
	}
}

// event writes an object, given all that follows its opening brace.
func (p *Passed) event(name, members string) {
	if p.midEvent {
		p.write([]byte("\n\n"))
	}
	if p.named {
		p.write(fmt.Appendf(nil, "event: %s\ndata: {\"type\":%q,%s\n\n", name, name, members))
	} else {
		p.write(fmt.Appendf(nil, "data: {%s\n\n", members))
	}
}

// WithTimings adds timings, unless nil, to the JSON object that the pieces make up, or to the
// first object of an array. Any other reply stays as it is.
func WithTimings(pieces [][]byte, timings *adminapi.Timings) [][]byte {
	const space = " \t\r\n"
	if timings == nil || len(pieces) == 0 {
		return pieces
	}
	first := pieces[0]
	rest := bytes.TrimLeft(bytes.TrimPrefix(bytes.TrimLeft(first, space), []byte("[")), space)
	rest, isObject := bytes.CutPrefix(rest, []byte("{"))
	if !isObject {
		return pieces
	}
	encoded, _ := json.Marshal(timings) // as above
	member := append([]byte(`"timings":`), encoded...)
	if !bytes.HasPrefix(bytes.TrimLeft(rest, space), []byte("}")) {
		member = append(member, ',')
	}
	return slices.Concat([][]byte{first[:len(first)-len(rest)], member, rest}, pieces[1:])
}
