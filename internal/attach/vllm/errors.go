package vllm

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/baton-serving/baton/internal/attach/driver"
)

var errAborted = errors.New("the engine aborted the request")

// classify leaves a status from 400 to 499 only on what every engine would refuse, since such
// a request is not tried again.
func classify(err error) error {
	failure, ok := errors.AsType[*driver.StatusError](err)
	if !ok {
		return err
	}
	switch failure.Status {
	case http.StatusUnauthorized, http.StatusForbidden:
		return fmt.Errorf("%w: it now refuses the key", driver.ErrUnreachable)
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		return fmt.Errorf("%w: %s", driver.ErrBusy, failure.Message)
	case http.StatusNotImplemented:
		return driver.Refusal(failure.Message)
	}
	if lacksModel(failure) { // an adapter was unloaded, or the engine restarted with other names
		return fmt.Errorf("the engine has lost a model that it listed: %s", failure.Message)
	}
	return err
}

func lacksModel(failure *driver.StatusError) bool {
	var body struct{ Error struct{ Param string } }
	_ = json.Unmarshal(failure.Body, &body) // any other shape names no parameter
	return failure.Status == http.StatusNotFound && body.Error.Param == "model"
}

func lacksRoute(err error) bool {
	failure, ok := errors.AsType[*driver.StatusError](err)
	if !ok || lacksModel(failure) {
		return false
	}
	return failure.Status == http.StatusNotFound || failure.Status == http.StatusNotImplemented
}
