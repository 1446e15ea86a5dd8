package driver

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
)

// maxReplyBytes bounds a whole reply, and one event of a stream.
const maxReplyBytes = 512 << 20

// done is the data of the last event of a chat, a completion and /generate.
const done = "[DONE]"

// Event is one server-sent event. It is valid until the next one is read.
type Event []byte

// Data is the event's JSON, or else empty. Both engines put it on one line.
func (e Event) Data() []byte {
	if data := e.dataLine(); string(data) != done {
		return data
	}
	return nil
}

func (e Event) isDone() bool { return string(e.dataLine()) == done }

func (e Event) dataLine() []byte {
	for line := range bytes.Lines(e) {
		if data, ok := bytes.CutPrefix(line, []byte("data:")); ok {
			return bytes.TrimSpace(data)
		}
	}
	return nil
}

// ReadEvents calls each with every event of a stream, until the stream ends or each fails. A
// stream that ends early, between two events, is for the caller to notice.
func ReadEvents(ctx context.Context, stream io.Reader, each func(Event) error) error {
	events := bufio.NewScanner(stream)
	events.Buffer(nil, maxReplyBytes)
	events.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		if at := bytes.Index(data, []byte("\n\n")); at >= 0 {
			return at + 2, data[:at+2], nil
		}
		if atEOF && len(bytes.TrimSpace(data)) > 0 {
			return 0, nil, fmt.Errorf("in the middle of an event: %w", io.ErrUnexpectedEOF)
		}
		return 0, nil, nil
	})
	for events.Scan() {
		if err := each(events.Bytes()); err != nil {
			return err
		}
	}
	if err := events.Err(); err != nil {
		return broken(ctx, err)
	}
	return nil
}
