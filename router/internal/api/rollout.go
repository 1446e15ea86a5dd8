package api

import (
	"bytes"
	"strconv"
	"time"

	"github.com/baton-serving/baton/internal/observe/adminapi"
)

const maxPathBytes = 4096

// Pause is the body of POST /pause_generation.
type Pause struct {
	Model, Mode string
	// Limit is zero if the operator gave none.
	Limit time.Duration
}

// ParsePause reads the body of POST /pause_generation. Longest is the router's bound on the limit.
func ParsePause(body []byte, longest time.Duration) (*Pause, error) {
	f := readOptionalFields(body)
	// The default mode is SGLang's.
	r := &Pause{Model: f.text("model", maxNameBytes), Mode: adminapi.PauseAbort}
	if f.has("mode") {
		r.Mode = f.oneOf("mode", adminapi.PauseRetract, adminapi.PauseAbort)
	}
	seconds := or(f.number("timeout_seconds", time.Millisecond.Seconds(), longest.Seconds()), 0)
	r.Limit = time.Duration(seconds * float64(time.Second))
	return finish(f, r)
}

// Continue is the body of POST /continue_generation.
type Continue struct{ Model string }

// ParseContinue reads the body of POST /continue_generation.
func ParseContinue(body []byte) (*Continue, error) {
	f := readOptionalFields(body)
	return finish(f, &Continue{Model: f.text("model", maxNameBytes)})
}

// UpdateWeights is the body of POST /update_weights_from_disk.
type UpdateWeights struct{ Model, Path, Version string }

// ParseUpdateWeights reads the body of POST /update_weights_from_disk.
func ParseUpdateWeights(body []byte) (*UpdateWeights, error) {
	const maxVersionBytes = 256
	f := readFields(body)
	f.require("model_path")
	r := &UpdateWeights{Model: f.text("model", maxNameBytes), Path: f.text("model_path", maxPathBytes)}
	if r.Path == "" {
		f.invalid("model_path", "must not be empty")
	}
	if step, isStep := f.values["weight_version"].int(); isStep {
		r.Version = strconv.FormatInt(int64(step), 10)
	} else {
		r.Version = f.text("weight_version", maxVersionBytes)
	}
	if f.has("load_format") {
		f.oneOf("load_format", "auto", "safetensors")
	}
	if f.boolean("abort_all_requests", false) {
		err := Unsupported("abort_all_requests", "abort_all_requests")
		err.Message += `: call /pause_generation with the mode "abort" first`
		f.fail(err)
	}
	return finish(f, r)
}

// readOptionalFields takes a missing body for an empty object.
func readOptionalFields(body []byte) fields {
	if len(bytes.TrimSpace(body)) == 0 {
		body = []byte("{}")
	}
	return readFields(body)
}
