package driver

import (
	"errors"
	"fmt"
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
