package discovery

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// recordFormat changes only when an older reader would misread a record. New fields do
// not change it, so neighbouring releases see each other.
const recordFormat = 1

// envelope is the value of a record's key. The signature covers the key and the record's
// exact bytes, so it holds for fields that a reader does not know, and in no other cluster.
type envelope struct {
	Format    int             `json:"format"`
	Record    json.RawMessage `json:"record"`
	Signature []byte          `json:"signature,omitempty"`
}

// signatureError is a whole record that was written under another cluster secret.
type signatureError struct{ error }

// formatError is a record of a format that this release cannot read.
type formatError struct{ format int }

func (e formatError) Error() string {
	return fmt.Sprintf("it has format %d, and this release reads %d", e.format, recordFormat)
}

func ofLaterRelease(err error) bool {
	var other formatError
	return errors.As(err, &other) && other.format > recordFormat
}

// seal returns the value that stores content under key.
func (r *Registry) seal(key string, content any) (string, error) {
	body, err := json.Marshal(content)
	if err != nil {
		return "", err
	}
	value, err := json.Marshal(envelope{Format: recordFormat, Record: body, Signature: r.guard.Sign(signed(key, body))})
	return string(value), err
}

// unseal checks a stored value and reads it into content.
func (r *Registry) unseal(key string, value []byte, content any) error {
	var env envelope
	if err := json.Unmarshal(value, &env); err != nil {
		return err
	}
	if env.Format != recordFormat {
		return formatError{env.Format}
	}
	if err := r.guard.Verify(signed(key, env.Record), env.Signature); err != nil {
		return signatureError{err}
	}
	return json.Unmarshal(env.Record, content)
}

func signed(key string, body []byte) []byte {
	return slices.Concat([]byte(key), []byte{0}, body)
}
