// Package api reads what clients send, in OpenAI's, Anthropic's and SGLang's formats, into one
// checked Request, and defines the errors that they get back. It knows no model.
package api

import (
	"fmt"
	"net/http"
	"strings"
	"time"
)

// Error is a refusal or a failure, which each API spells in its own shape.
type Error struct {
	Status  int
	Message string
	// Param is the field at fault, if there is one.
	Param      string
	Code       string
	RetryAfter time.Duration
	// Final tells clients that retry by themselves not to send the request again.
	Final bool
}

// Errorf returns an error that no field is to blame for.
func Errorf(status int, code, format string, args ...any) *Error {
	return &Error{Status: status, Code: code, Message: fmt.Sprintf(format, args...)}
}

// Invalid returns a 400 about a field.
func Invalid(param, format string, args ...any) *Error {
	return &Error{Status: http.StatusBadRequest, Code: "invalid_value", Param: param, Message: fmt.Sprintf(format, args...)}
}

// Unsupported returns a 400 about a field that would change the answer and cannot be honoured.
func Unsupported(param, what string) *Error {
	err := Invalid(param, "%s is not supported", what)
	err.Code = unsupportedCode
	return err
}

const unsupportedCode = "unsupported_parameter"

// IsUnsupported reports whether the error is one of Unsupported's.
func (e *Error) IsUnsupported() bool { return e.Code == unsupportedCode }

func (e *Error) Error() string { return e.Message }

// Clip shortens a client's value for use in a message.
func Clip[T ~string | ~[]byte](value T) string {
	const most = 80
	if len(value) <= most {
		return string(value)
	}
	return strings.ToValidUTF8(string(value[:most]), "") + "…"
}
