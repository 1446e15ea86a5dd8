package reply

import (
	"net/http"

	"github.com/baton-serving/baton/router/internal/api"
)

// Errors is the shape of an API's errors.
type Errors int

// The shapes.
const (
	OpenAIErrors Errors = iota
	AnthropicErrors
)

// Body spells an error of the request that has this id.
func (e Errors) Body(err *api.Error, requestID string) []byte {
	return spell(func(w *Writer) {
		w.raw("{")
		if e == AnthropicErrors {
			w.raw(`"type":"error",`)
		}
		e.members(w, err, requestID)
		w.raw("}")
	})
}

// members writes what an error's body and its event share.
func (e Errors) members(w *Writer, err *api.Error, requestID string) {
	if e == AnthropicErrors {
		w.str(`"error":{"type":`, anthropicKind(err.Status))
		w.str(`,"message":`, anthropicMessage(err))
		if err.Param == "thread" { // Anthropic's tool runner asks for one by default, and does without on this code
			w.raw(`,"details":{"error_code":"thread_unsupported_request"}`)
		}
		w.optional(`},"request_id":`, requestID)
		return
	}
	w.str(`"error":{"code":`, err.Code)
	w.str(`,"message":`, err.Message)
	w.optional(`,"param":`, err.Param)
	w.str(`,"type":`, openAIKind(err.Status))
	w.raw("}")
}

func openAIKind(status int) string {
	switch {
	case status == http.StatusUnauthorized:
		return "authentication_error"
	case status == http.StatusForbidden:
		return "permission_error"
	case status == http.StatusTooManyRequests:
		return "rate_limit_error"
	case status >= http.StatusInternalServerError:
		return "server_error"
	}
	return "invalid_request_error"
}

func anthropicKind(status int) string {
	switch {
	case status == http.StatusNotFound:
		return "not_found_error"
	case status == http.StatusRequestTimeout:
		return "timeout_error"
	case status == http.StatusRequestEntityTooLarge:
		return "request_too_large"
	case status == http.StatusServiceUnavailable:
		return "overloaded_error"
	case status >= http.StatusInternalServerError:
		return "api_error"
	}
	return openAIKind(status)
}

// anthropicMessage has the words by which Anthropic's clients know to shorten a conversation, since its errors have no code.
func anthropicMessage(err *api.Error) string {
	if err.Code == "context_length_exceeded" {
		return "prompt is too long: " + err.Message
	}
	return err.Message
}
