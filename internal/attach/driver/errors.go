package driver

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// The kinds of failure that the sidecar tells apart. A driver wraps one of them, or else returns
// an error of the engine's that concerns the one request.
var (
	// ErrUnreachable is an engine that does not answer, broke the connection, or is starting or stopping.
	ErrUnreachable = errors.New("the engine does not answer")
	// ErrBusy is an engine whose queue is full.
	ErrBusy = errors.New("the engine is full")
	// ErrTransfer is a failure to pass the KV on.
	ErrTransfer = errors.New("the KV transfer failed")
	// ErrOtherKind is what a driver's Open returns for a server that is not its kind of engine.
	ErrOtherKind = errors.New("the server is another kind of engine")
	// ErrMalformed is a reply that is not what the engine's protocol says.
	ErrMalformed = errors.New("the engine sent a malformed reply")
)

// SetupError is a mistake that waiting will not mend. Its text is one sentence, with the remedy.
type SetupError struct{ Sentence string }

func (e *SetupError) Error() string { return e.Sentence }

// Setupf returns a *SetupError.
func Setupf(format string, args ...any) error { return &SetupError{fmt.Sprintf(format, args...)} }

// StatusError is a reply whose status is not 200. With a status from 400 to 499 it blames the
// request, and a forwarded request's client gets Body.
type StatusError struct {
	Status      int
	ContentType string
	Body        []byte
	// Message is the engine's own words, clipped.
	Message string
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("the engine answered %d: %s", e.Status, e.Message)
}

// StatusOf is 0 unless err has a *[StatusError].
func StatusOf(err error) int {
	if failure, ok := errors.AsType[*StatusError](err); ok {
		return failure.Status
	}
	return 0
}

// errorBody has the places where the engines put an error's words and its status.
type errorBody struct {
	Message string          `json:"message"`
	Detail  json.RawMessage `json:"detail"`
	Error   struct {
		Message string `json:"message"`
		Code    int    `json:"code"`
	} `json:"error"`
}

func newStatusError(status int, contentType string, body []byte) *StatusError {
	const longest = 1000
	var fields errorBody
	_ = json.Unmarshal(body, &fields) // whatever does not fit is quoted whole
	message := cmp.Or(fields.Error.Message, fields.Message, string(fields.Detail), string(body), http.StatusText(status))
	message = fmt.Sprintf("%.*s", longest, strings.ToValidUTF8(strings.TrimSpace(message), "?"))
	return &StatusError{Status: status, ContentType: contentType, Body: body, Message: message}
}

// EventError is the error that a stream's event carries in its member "error". Both engines
// send the status 200 before they have looked at a streamed request.
func EventError(data []byte) *StatusError {
	var fields errorBody
	_ = json.Unmarshal(data, &fields) // a code that is no number counts as none
	status := fields.Error.Code
	if status < http.StatusBadRequest || status > 599 {
		status = http.StatusInternalServerError
	}
	return newStatusError(status, "application/json", append([]byte(nil), data...))
}
