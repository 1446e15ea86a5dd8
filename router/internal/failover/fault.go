package failover

import (
	"errors"
	"io"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/baton-serving/baton/internal/observe/stage"
)

// Fault is why a stream ended before its result.
type Fault int

// The faults.
const (
	// Lost means that the worker died, froze, stalled or was cut off.
	Lost Fault = iota
	// Broken means that the KV transfer failed, or that the worker broke the protocol.
	Broken
	// Declined means that the worker is draining, cordoned or full. It spends no budget.
	Declined
	// Rejected means that no worker could serve the request.
	Rejected
)

func (f Fault) String() string {
	return [...]string{"lost", "broken", "declined", "rejected"}[f]
}

// StreamEnd is how a worker's stream ended, when the router had not closed it.
type StreamEnd struct {
	Role stage.Role
	// Err is io.EOF, a status of those that AttemptEvent lists, or what was wrong with an event.
	Err error
	// GivenUp is why the router has given the worker up, if it has. It outranks Err.
	GivenUp error
	// Silent says that it was given up for want of heartbeats, as a suspended process is.
	Silent bool
	// NeverOpened says that the call did not reach the worker.
	NeverOpened bool
	// At is when the stream ended. LastReport is when a lost worker's last load report came.
	At, LastReport time.Time
}

// Fault says what the end tells of the worker.
func (e StreamEnd) Fault() Fault {
	if e.GivenUp != nil {
		return Lost
	}
	switch status.Code(e.Err) {
	case codes.Unavailable, codes.Canceled:
		return Lost
	case codes.FailedPrecondition, codes.ResourceExhausted:
		return Declined
	case codes.InvalidArgument:
		return Rejected
	}
	return Broken
}

// Message words the end for logs and for the client's error.
func (e StreamEnd) Message() string {
	switch {
	case e.GivenUp != nil:
		return e.GivenUp.Error()
	case errors.Is(e.Err, io.EOF):
		return "its stream ended early"
	}
	return status.Convert(e.Err).Message()
}

func (e StreamEnd) transferFailed() bool {
	return e.GivenUp == nil && status.Code(e.Err) == codes.Aborted
}

// Loss is how an attempt failed.
type Loss struct {
	// Role and Worker are those of the stream that ended.
	Role    stage.Role
	Worker  string
	Fault   Fault
	Message string
	// Since is when the attempt stopped making progress: for a lost worker, its last sign of life.
	Since time.Time

	// mayHaveDied is set for a lost worker that broke its connection or stalled.
	mayHaveDied bool
}
