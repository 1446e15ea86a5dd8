//go:build peers

package attachbench

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
)

// ticks is the time that the host's processors have spent so far. Stolen time counts as busy.
type ticks struct{ busy, idle float64 }

func readTicks(t testing.TB) ticks {
	stat, err := os.ReadFile("/proc/stat")
	must(t, err)
	var user, nice, system, idle, waiting, irq, softIRQ, stolen float64
	_, err = fmt.Sscanf(string(stat), "cpu %f %f %f %f %f %f %f %f", &user, &nice, &system, &idle, &waiting, &irq, &softIRQ, &stolen)
	must(t, err)
	return ticks{busy: user + nice + system + irq + softIRQ + stolen, idle: idle + waiting}
}

func (now ticks) busySince(then ticks) float64 {
	busy := now.busy - then.busy
	return busy / max(1, busy+now.idle-then.idle)
}

// turn orders the runs that wait, so that a benchmark which is cut short has a figure for each side,
// and errs in the peers' favour.
type turn int

const (
	screening turn = iota
	firstSearch
	laterSearch
	challenger
)

// budget shares out processor cores among runs. A run that can never fit runs alone.
type budget struct {
	changed     sync.Cond
	total, used float64
	runs        int
	waiting     []*claim
}

type claim struct {
	cores float64
	turn  turn
}

// Within a turn the nearly idle runs go first, since they take longest.
func compareClaims(a, b *claim) int {
	return cmp.Or(cmp.Compare(a.turn, b.turn), cmp.Compare(a.cores, b.cores))
}

func newBudget(cores float64) *budget {
	return &budget{changed: sync.Cond{L: new(sync.Mutex)}, total: cores}
}

// take waits for some cores. Only the first call of giveBack counts.
func (b *budget) take(cores float64, turn turn) (giveBack func()) {
	b.changed.L.Lock()
	defer b.changed.L.Unlock()
	own := &claim{cores, turn}
	b.waiting = append(b.waiting, own)
	for b.next() != own {
		b.changed.Wait()
	}
	b.waiting = slices.DeleteFunc(b.waiting, func(c *claim) bool { return c == own })
	b.used, b.runs = b.used+cores, b.runs+1
	b.changed.Broadcast()
	return sync.OnceFunc(func() {
		b.changed.L.Lock()
		defer b.changed.L.Unlock()
		b.used, b.runs = b.used-cores, b.runs-1
		b.changed.Broadcast()
	})
}

// next is the first claim of the earliest turn that fits, or nil.
func (b *budget) next() *claim {
	slices.SortStableFunc(b.waiting, compareClaims)
	for _, c := range b.waiting {
		if c.turn == b.waiting[0].turn && (b.runs == 0 || b.used+c.cores <= b.total) {
			return c
		}
	}
	return nil
}
