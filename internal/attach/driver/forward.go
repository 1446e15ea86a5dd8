package driver

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// replyPiece keeps a large reply under gRPC's limit on a message.
const replyPiece = 1 << 20

// Forwarding passes the engine's answer to a forwarded request on.
type Forwarding struct {
	Request
	// HideUsage leaves out the event that [Fields.AskForUsage] has added.
	HideUsage bool
	// Inspect, unless nil, sees the JSON of a whole reply or of each event before it is passed on.
	// Its error ends the call.
	Inspect func(data []byte) error
	Emit    func(*batonv1.AttemptEvent) error
}

// Forward emits the pieces of a reply whose status is 200, with the usage so far. Any other reply
// is a *[StatusError], and so is a stream whose first event is an error. A stream that closes before
// its last event is [ErrUnreachable].
func (c *Client) Forward(ctx context.Context, f Forwarding) error {
	response, err := c.Open(ctx, f.Request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	r := &relay{Forwarding: f, contentType: response.Header.Get("Content-Type")}
	if !strings.HasPrefix(r.contentType, "text/event-stream") {
		return r.whole(ctx, response.Body)
	}
	switch err := ReadEvents(ctx, response.Body, r.event); {
	case err != nil:
		return err
	case !r.begun:
		return fmt.Errorf("%w: its stream had no event", ErrUnreachable)
	case !r.ended:
		return fmt.Errorf("%w: its stream ended early", ErrUnreachable)
	}
	return nil
}

type relay struct {
	Forwarding
	contentType string
	meter       meter
	// ended says that the stream has had the last event of its API, or an error.
	begun, ended bool
}

// lastEvents has the types that end a stream, for the routes whose streams do not end with [DONE].
var lastEvents = map[string][]string{
	"/v1/responses": {"response.completed", "response.incomplete", "response.failed", "error"},
	"/v1/messages":  {"message_stop", "error"},
}

func (r *relay) whole(ctx context.Context, body io.Reader) error {
	data, err := readWhole(ctx, body)
	if err != nil {
		return err
	}
	if err := r.inspect(data); err != nil {
		return err
	}
	r.meter.readWhole(data)
	return r.send(data)
}

func (r *relay) event(event Event) error {
	data := event.Data()
	if len(data) == 0 {
		if !r.begun { // a keep-alive is no sign of an answer
			return nil
		}
		r.ended = r.ended || lastEvents[r.Path] == nil && event.isDone()
		return r.send(bytes.Clone(event))
	}
	var c chunk
	_ = json.Unmarshal(data, &c) // it is passed on, whatever its shape
	if !r.begun && c.Error != nil {
		return EventError(data)
	}
	if err := r.inspect(data); err != nil {
		return err
	}
	r.ended = r.ended || c.Error != nil || slices.Contains(lastEvents[r.Path], c.Type)
	r.meter.readEvent(&c)
	if r.HideUsage && r.begun && c.Usage != nil && len(c.Choices) == 0 {
		return r.Emit(&batonv1.AttemptEvent{Usage: r.meter.usage()})
	}
	return r.send(bytes.Clone(event))
}

func (r *relay) inspect(data []byte) error {
	if r.Inspect == nil {
		return nil
	}
	return r.Inspect(data)
}

func (r *relay) send(data []byte) error {
	pieces := slices.Collect(slices.Chunk(data, replyPiece))
	if len(pieces) == 0 {
		pieces = [][]byte{nil}
	}
	for _, piece := range pieces {
		reply := &batonv1.Reply{Data: piece}
		if !r.begun {
			r.begun, reply.Status, reply.ContentType = true, http.StatusOK, r.contentType
		}
		if err := r.Emit(&batonv1.AttemptEvent{Reply: reply, Usage: r.meter.usage()}); err != nil {
			return err
		}
	}
	return nil
}
