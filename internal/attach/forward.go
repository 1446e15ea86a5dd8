package attach

import (
	"encoding/json"
	"errors"
	"net/http"

	"github.com/baton-serving/baton/internal/attach/driver"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// answer is how an attempt's answer comes.
type answer int

const (
	streamed answer = iota
	// whole is generated, and comes in one piece.
	whole
	// computed needs only the prompt's forward passes, as an embedding does.
	computed
)

func answerOf(forward *batonv1.Forward) answer {
	if forward == nil {
		return streamed
	}
	switch forward.GetPath() {
	case "/v1/completions", "/v1/chat/completions", "/v1/responses", "/v1/messages", "/generate":
	default:
		return computed
	}
	var request struct {
		Stream bool `json:"stream"`
	}
	_ = json.Unmarshal(forward.GetBody(), &request) // the engine judges the body
	if request.Stream {
		return streamed
	}
	return whole
}

// refusalOf returns the engine's reply if that blames the request.
func refusalOf(err error) *driver.StatusError {
	reply, ok := errors.AsType[*driver.StatusError](err)
	if !ok || errors.Is(err, driver.ErrBusy) || errors.Is(err, driver.ErrUnreachable) || errors.Is(err, driver.ErrTransfer) {
		return nil
	}
	// The key is the sidecar's, and no fault of the client's.
	if reply.Status/100 != 4 || reply.Status == http.StatusUnauthorized {
		return nil
	}
	return reply
}

// refusalReply returns what a forwarded request's client is to get for an error, or nil if there is nothing.
func (a *attempt) refusalReply(err error) *batonv1.Reply {
	refusal := refusalOf(err)
	if refusal == nil || a.spec.GetForward() == nil {
		return nil
	}
	return &batonv1.Reply{Status: uint32(refusal.Status), ContentType: refusal.ContentType, Data: refusal.Body}
}
