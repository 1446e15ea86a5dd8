package up

import (
	"slices"
	"testing"
)

func TestShare(t *testing.T) {
	const third = 1.0 / 3
	for name, tc := range map[string]struct {
		machine Machine
		want    []Share
	}{
		"one worker has it all":   {Machine{Cores: 8, GPUs: 2}, []Share{{8, 1, 0, 1}}},
		"no core is left idle":    {Machine{Cores: 8}, []Share{{3, third, 0, 0}, {3, third, 0, 0}, {2, third, 0, 0}}},
		"too few cores":           {Machine{Cores: 1}, []Share{{1, 0.5, 0, 0}, {1, 0.5, 0, 0}}},
		"only one card is shared": {Machine{Cores: 3, GPUs: 2}, []Share{{1, third, 0, 0.5}, {1, third, 1, 1}, {1, third, 0, 0.5}}},
	} {
		if got := tc.machine.Share(len(tc.want)); !slices.Equal(got, tc.want) {
			t.Errorf("%s: got %v, want %v", name, got, tc.want)
		}
	}
}
