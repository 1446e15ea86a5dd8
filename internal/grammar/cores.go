package grammar

import (
	"slices"
	"sync"
	"time"
)

// quantum is how long a computation runs before it lets the others have a turn.
const quantum = 250 * time.Microsecond

// cores shares a fixed number of cores among accounts, by start-time fair queueing: the
// account that has used the least goes next, and one that was idle starts level with the rest.
type cores struct {
	mu      sync.Mutex
	free    int
	waiting []*turn
	// level is what the latest account to get a core had used by then.
	level time.Duration
}

// account is guarded by the lock of cores.
type account struct{ used time.Duration }

// turn is one goroutine's hold on a core.
type turn struct {
	cores   *cores
	account *account
	granted chan struct{}
	began   time.Time
	// spent is the time for which it had a core before began.
	spent time.Duration
}

// take waits for a core.
func (c *cores) take(a *account) *turn {
	t := &turn{cores: c, account: a, granted: make(chan struct{}, 1)}
	t.resume()
	return t
}

func (t *turn) elapsed() time.Duration { return t.spent + time.Since(t.began) }

func (t *turn) due() bool { return time.Since(t.began) >= quantum }

// end gives the core up.
func (t *turn) end() {
	t.cores.mu.Lock()
	defer t.cores.mu.Unlock()
	t.leave()
	t.cores.dispatch()
}

// resume waits for a core again, after end.
func (t *turn) resume() {
	t.cores.mu.Lock()
	t.wait()
}

// pass lets the accounts that have used less go first.
func (t *turn) pass() {
	t.cores.mu.Lock()
	t.leave()
	t.wait()
}

func (t *turn) leave() {
	held := time.Since(t.began)
	t.spent += held
	t.account.used += held
	t.cores.free++
}

// wait is called with the lock, and releases it.
func (t *turn) wait() {
	c := t.cores
	t.account.used = max(t.account.used, c.level)
	c.waiting = append(c.waiting, t)
	c.dispatch()
	c.mu.Unlock()
	<-t.granted
	t.began = time.Now()
}

func (c *cores) dispatch() {
	for ; c.free > 0 && len(c.waiting) > 0; c.free-- {
		next := 0
		for i, t := range c.waiting {
			if t.account.used < c.waiting[next].account.used {
				next = i
			}
		}
		t := c.waiting[next]
		c.waiting = slices.Delete(c.waiting, next, next+1)
		c.level = max(c.level, t.account.used)
		t.granted <- struct{}{}
	}
}
