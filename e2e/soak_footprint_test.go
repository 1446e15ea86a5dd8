//go:build soak

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

// footprint is what a process holds. The live heap shows a small leak within a minute.
// Resident memory is coarser, but includes what is outside Go's heap.
type footprint struct {
	heapMB, residentMB, goroutines float64
}

func footprintOf(t *testing.T, client *harness.Client) footprint {
	t.Helper()
	for range 3 { // a sync.Pool's contents outlive the first collections
		client.Call(http.MethodGet, "/debug/pprof/heap?gc=1", nil, nil)
	}
	m := client.Metrics()
	return footprint{
		heapMB:     m.Sum("go_memstats_heap_alloc_bytes") / 1e6,
		residentMB: m.Sum("process_resident_memory_bytes") / 1e6,
		goroutines: m.Sum("go_goroutines"),
	}
}

func (f footprint) String() string {
	return fmt.Sprintf("%.1f MB of heap, %.1f MB resident, %.0f goroutines", f.heapMB, f.residentMB, f.goroutines)
}

// grownFrom says what has grown by more than pooled connections can explain.
func (f footprint) grownFrom(early footprint, answers int) error {
	// The router's trace keeps about 100 bytes of each of its last 20,000 answers.
	traceMB := 100 * float64(min(answers, 20_000)) / 1e6
	var errs []error
	if f.heapMB > early.heapMB+traceMB+2.5 {
		errs = append(errs, errors.New("the heap grows"))
	}
	if f.residentMB > 1.1*early.residentMB+5 {
		errs = append(errs, errors.New("resident memory grows"))
	}
	if f.goroutines > early.goroutines+50 {
		errs = append(errs, errors.New("goroutines pile up"))
	}
	return errors.Join(errs...)
}
