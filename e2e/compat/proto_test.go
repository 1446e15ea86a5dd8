//go:build compat

package compat

import (
	"regexp"
	"slices"
	"testing"
)

func TestProtobuf(t *testing.T) {
	current().run(t, "buf", "breaking", "--against", release.dir)
}

// To buf a new enum value is harmless, but release 3e08e8c cuts a worker's streams on one.
func TestWorkerStateGainsNoValue(t *testing.T) {
	states := func(tr tree) []string {
		return regexp.MustCompile(`WORKER_STATE_\w+ = \d+`).FindAllString(tr.read(t, "proto/baton/v1/*.proto"), -1)
	}
	if released, now := states(release), states(current()); len(released) == 0 || !slices.Equal(now, released) {
		t.Errorf("WorkerState has %q, and had %q; a new state goes in state_detail", now, released)
	}
}
