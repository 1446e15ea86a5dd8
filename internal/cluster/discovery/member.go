package discovery

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
)

// Role is the job of a worker.
type Role string

// The roles of workers.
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

// NewID returns the id under which a process joins the cluster.
func NewID(role Role) string {
	var suffix [6]byte
	rand.Read(suffix[:])
	return string(role) + "-" + hex.EncodeToString(suffix[:])
}

type record struct {
	Member
	// Left tells a worker's own farewell from a lease that ran out.
	Left bool `json:"left,omitempty"`
}

func (r *Registry) encode(rec record) (string, error) { return r.seal(r.prefix+rec.ID, rec) }

func (r *Registry) decode(key string, value []byte) (record, error) {
	var rec record
	if err := r.unseal(key, value, &rec); err != nil {
		return record{}, err
	}
	if rec.ID == "" || key != r.prefix+rec.ID {
		return record{}, fmt.Errorf("its id %q is not that of its key", rec.ID)
	}
	return rec, nil
}
