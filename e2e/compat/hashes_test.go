//go:build compat

package compat

import (
	"strings"
	"testing"
)

// The golden tests would pass if a hash were rewritten along with the bits.
func TestGoldenHashesAreNotRewritten(t *testing.T) {
	const path = "internal/backend/golden/hashes.txt"
	keeps(t, "the golden hashes cover a page", func(t *testing.T, tr tree) (found facts) {
		hashes := tr.read(t, path)
		if tr == release && hashes == "" {
			// The hashes of release 3e08e8c were recorded after it, in the commit that added the file.
			added := strings.Fields(current().run(t, "git", "log", "--reverse", "--format=%H", "--", path))[0]
			hashes = current().run(t, "git", "show", added+":"+path)
		}
		for line := range strings.Lines(hashes) {
			if strings.HasPrefix(line, "page ") {
				found.add("the golden hashes cover a page")
			}
			if !strings.HasPrefix(line, "#") {
				found.add("the golden hash %s", strings.TrimSpace(line))
			}
		}
		return found
	})
}
