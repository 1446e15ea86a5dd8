//go:build peers

package attachbench

import (
	"encoding/json"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/baton-serving/baton/internal/cli/plan"
)

// key names the runs that one search may use.
type key struct {
	Cell      string  `json:"cell"`
	Router    string  `json:"router"`
	Policy    string  `json:"policy"`
	Slowdown  float64 `json:"slowdown"`
	Requests  int     `json:"requests"`
	Screening bool    `json:"screening"`
	plan.Fleet
}

// record is a run. Its times are the devices' own.
type record struct {
	key
	trial
	Stopped  bool    `json:"stopped"`
	Refused  int     `json:"refused"`
	Failed   int     `json:"failed"`
	TTFT     float64 `json:"ttft_p90_seconds"`
	TPOT     float64 `json:"tpot_p90_seconds"`
	HostBusy float64 `json:"host_busy"`
	// Computed and Generated are each engine's tokens, prefill engines first.
	Computed  []int `json:"computed_tokens"`
	Generated []int `json:"generated_tokens"`
	// Profile is what Baton's router had learnt by the end, in slowed time.
	Profile json.RawMessage `json:"profile,omitempty"`
}

// journal keeps every run as a line of a file, so that a later benchmark goes on from there.
type journal struct {
	mu      sync.Mutex
	file    *os.File
	records map[key][]record
}

func openJournal(t testing.TB, path string) *journal {
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o644)
	must(t, err)
	t.Cleanup(func() { must(t, file.Close()) })
	j := &journal{file: file, records: map[key][]record{}}
	for lines := json.NewDecoder(file); lines.More(); {
		var r record
		must(t, lines.Decode(&r))
		j.records[r.key] = append(j.records[r.key], r)
	}
	return j
}

func (j *journal) add(r record) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.records[r.key] = append(j.records[r.key], r)
	return json.NewEncoder(j.file).Encode(r)
}

func (j *journal) of(k key) []record {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.records[k]
}

func (j *journal) trials(k key) (ts trials) {
	for _, r := range j.of(k) {
		ts = append(ts, r.trial)
	}
	return ts
}

// decisive returns the runs that a goodput is interpolated between.
func (j *journal) decisive(k key) (pass, fail record) {
	low, high := j.trials(k).bracket()
	for _, r := range j.of(k) {
		switch r.trial {
		case low:
			pass = r
		case high:
			fail = r
		}
	}
	return pass, fail
}
