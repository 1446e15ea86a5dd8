package harness

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// PeakMiB is the most memory that a process has had resident. It needs Linux.
func PeakMiB(t testing.TB, pid int) int {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		t.Fatal(err)
	}
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kiB int
	if _, err := fmt.Sscan(rest, &kiB); err != nil {
		t.Fatal(err)
	}
	return kiB >> 10
}
