package discovery

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
)

// Role is the job of a worker.
type Role string

// The roles that register. Routers only watch.
const (
	Prefill Role = "prefill"
	Decode  Role = "decode"
)

// Member says where one worker process can be reached. It never changes: whatever does
// travels in load reports.
type Member struct {
	ID    string `json:"id"`
	Role  Role   `json:"role"`
	Model string `json:"model"`
	// Address is the host and port of the gRPC server.
	Address string `json:"address"`
	// KVAddress is the host and port that KV is fetched from.
	KVAddress  string `json:"kv_address,omitempty"`
	MetricsURL string `json:"metrics_url,omitempty"`
	// Host is the name of the machine or the pod.
	Host string `json:"host,omitempty"`
	PID  int    `json:"pid,omitempty"`
	// Version is the worker's release.
	Version string `json:"version,omitempty"`
}

// NewID returns the id for one start of a process.
func NewID(role Role) string {
	var suffix [6]byte
	rand.Read(suffix[:])
	return string(role) + "-" + hex.EncodeToString(suffix[:])
}

// recordFormat changes only when an older reader would misread a record. New fields do
// not change it, so neighbouring releases see each other.
const recordFormat = 1

// envelope is the value of a member's key. The signature covers the key and the record's
// exact bytes, so it holds for fields that a reader does not know, and in no other cluster.
type envelope struct {
	Format    int             `json:"format"`
	Record    json.RawMessage `json:"record"`
	Signature []byte          `json:"signature,omitempty"`
}

type record struct {
	Member
	// Left tells a worker's own farewell from a lease that ran out.
	Left bool `json:"left,omitempty"`
}

func (r *Registry) encode(rec record) (string, error) {
	body, err := json.Marshal(rec)
	if err != nil {
		return "", err
	}
	signature := r.guard.Sign(signed(r.prefix+rec.ID, body))
	value, err := json.Marshal(envelope{Format: recordFormat, Record: body, Signature: signature})
	return string(value), err
}

func (r *Registry) decode(key string, value []byte) (record, error) {
	var env envelope
	if err := json.Unmarshal(value, &env); err != nil {
		return record{}, err
	}
	if env.Format != recordFormat {
		return record{}, fmt.Errorf("it has format %d, and this release reads %d", env.Format, recordFormat)
	}
	if err := r.guard.Verify(signed(key, env.Record), env.Signature); err != nil {
		return record{}, err
	}
	var rec record
	if err := json.Unmarshal(env.Record, &rec); err != nil {
		return record{}, err
	}
	if rec.ID == "" || key != r.prefix+rec.ID {
		return record{}, fmt.Errorf("its id %q is not that of its key", rec.ID)
	}
	return rec, nil
}

func signed(key string, body []byte) []byte {
	return slices.Concat([]byte(key), []byte{0}, body)
}
