package vllm

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
)

type object = map[string]any

// apiError is what vLLM puts under "error".
type apiError struct {
	Message string `json:"message"`
	Type    string `json:"type"`
	Param   any    `json:"param"`
	Code    int    `json:"code"`
}

func (e *apiError) Error() string { return e.Message }

// errInternal is all that a client learns of a failure in the engine, such as a failed read of KV.
var errInternal = &apiError{Message: "Internal server error", Type: "InternalServerError", Code: http.StatusInternalServerError}

func badRequest(format string, args ...any) *apiError {
	return &apiError{Message: fmt.Sprintf(format, args...), Type: "BadRequestError", Code: http.StatusBadRequest}
}

// badParameter names the parameter, and its value unless that is nil.
func badParameter(name string, value any, format string, args ...any) *apiError {
	failure := badRequest(format, args...)
	failure.Param = name
	if value == nil {
		failure.Message += fmt.Sprintf(" (parameter=%s)", name)
	} else {
		failure.Message += fmt.Sprintf(" (parameter=%s, value=%v)", name, value)
	}
	return failure
}

func asError(err error) *apiError {
	if failure, ok := errors.AsType[*apiError](err); ok {
		return failure
	}
	return errInternal
}

// encode writes a value on one line, without the escapes that Go adds for HTML.
func encode(w io.Writer, value any) {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // only a client that has gone fails it
}

func respond(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	encode(w, body)
}

func reply(w http.ResponseWriter, body any) error {
	respond(w, http.StatusOK, body)
	return nil
}

// events is a streamed reply.
type events struct {
	w      http.ResponseWriter
	buffer bytes.Buffer
}

// startEvents sends the status before the engine has seen the request, so every later failure is an event.
func startEvents(w http.ResponseWriter) *events {
	w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	e := &events{w: w}
	e.flush()
	return e
}

func (e *events) send(value any) {
	e.buffer.WriteString("data: ")
	encode(&e.buffer, value)
	e.buffer.WriteByte('\n')
	e.flush()
}

func (e *events) end(err error) {
	if err != nil {
		e.send(object{"error": asError(err)})
	}
	e.buffer.WriteString("data: [DONE]\n\n")
	e.flush()
}

func (e *events) flush() {
	_, _ = e.buffer.WriteTo(e.w) // the request's context tells when the client has gone
	_ = http.NewResponseController(e.w).Flush()
}

// orNull is null for a zero value.
func orNull[T comparable](value T) any {
	var zero T
	if value == zero {
		return nil
	}
	return value
}
