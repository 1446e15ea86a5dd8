package sglang

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
)

// finish is a request's finish_reason.
type finish struct {
	kind string
	// matched is the token or the string that stopped it.
	matched any
	length  int
	// An abort has a message, and a status unless it was asked for.
	message string
	status  int
	// unscheduled marks an abort that is not a step's output, and so lacks most of meta_info.
	unscheduled bool
}

func aborted(status int, format string, args ...any) *finish {
	return &finish{kind: "abort", status: status, message: fmt.Sprintf(format, args...)}
}

func unscheduled(status int, message string) *finish {
	return &finish{kind: "abort", status: status, message: message, unscheduled: true}
}

func (f *finish) MarshalJSON() ([]byte, error) {
	reason := object{"type": f.kind}
	switch f.kind {
	case "stop":
		reason["matched"] = f.matched
	case "length":
		reason["length"], reason["ignored_stop"] = f.length, nil
	default:
		reason["message"] = f.message
		if !f.unscheduled || f.status != 0 {
			reason["status_code"], reason["err_type"] = orNull(f.status), nil
		}
	}
	return json.Marshal(reason)
}

// err is what a call that is not streamed fails with. An abort without a status is a success.
func (f *finish) err() error {
	switch f.status {
	case 0:
		return nil
	case http.StatusBadRequest:
		return errors.New(f.message)
	}
	return &statusError{status: f.status, message: f.message}
}
