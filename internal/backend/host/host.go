// Package host reports the cores and the memory that this process may really use,
// which in a container are fewer than the machine has, and maps that memory.
package host

import (
	"math"
	"os"
	"runtime"
)

// Cores is the number of processors that the affinity mask and the cgroup's quota
// allow. A fractional quota is rounded down, because a throttled thread stalls its whole team.
func Cores() int {
	return int(max(1, math.Floor(min(float64(runtime.NumCPU()), cpuQuota(os.DirFS("/"))))))
}
