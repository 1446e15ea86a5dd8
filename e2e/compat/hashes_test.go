//go:build compat

package compat

import (
	"strings"
	"testing"
)

// Release 3e08e8c has no such file. Each later one holds its successors to its lines.
func TestGoldenHashesAreNotRewritten(t *testing.T) {
	lines := func(tr tree) (found facts) {
		for line := range strings.Lines(tr.read(t, "internal/backend/golden/hashes.txt")) {
			if !strings.HasPrefix(line, "#") {
				found.add("the golden hash %s", strings.TrimSpace(line))
			}
		}
		return found
	}
	now := lines(current())
	if len(now) == 0 {
		t.Fatal("the golden hashes are gone")
	}
	compare(t, lines(release), now)
}
