// Package history remembers requests, without their text and in bounded memory: those
// that run, the latest, the slowest, the failed and the refused, and the shape of the recent load.
package history

import (
	"cmp"
	"container/list"
	"slices"
	"sync"
	"time"

	"github.com/baton-serving/baton/internal/observe/adminapi"
)

const (
	keepRecent  = 1000
	keepFailed  = 100
	keepRefused = 100
	keepSlowest = 20
	// slowestFor keeps a cold start from filling the list of the slowest for ever.
	slowestFor = time.Hour
)

// Running is a request that has not ended.
type Running interface {
	ID() string
	// Describe may be called from any goroutine.
	Describe(now time.Time) adminapi.Request
}

// History is safe for concurrent use. The zero value is empty.
type History struct {
	mu                      sync.Mutex
	running                 list.List
	recent, failed, refused ring[*adminapi.Request]
	slowest                 []*adminapi.Request
	// load has the latest choices, oldest first, and loadBlocks counts their blocks.
	load       []Sequence
	loadBlocks int
}

// Begin lists a request as running, and returns the function that files it when it ends.
func (h *History) Begin(request Running) (end func(adminapi.Request)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	element := h.running.PushBack(request)
	return func(ended adminapi.Request) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.running.Remove(element)
		h.file(&ended)
	}
}

func (h *History) file(request *adminapi.Request) {
	// Refusals come in floods, and would push every other request out of its list.
	if request.Outcome == adminapi.Refused {
		h.refused.push(request, keepRefused)
		return
	}
	h.recent.push(request, keepRecent)
	if request.Outcome == adminapi.Failed {
		h.failed.push(request, keepFailed)
	}
	if request.TTFTSeconds == 0 {
		return
	}
	h.slowest = slices.DeleteFunc(h.slowest, func(old *adminapi.Request) bool { return request.Arrived.Sub(old.Arrived) > slowestFor })
	at, _ := slices.BinarySearchFunc(h.slowest, request, func(a, b *adminapi.Request) int { return cmp.Compare(b.TTFTSeconds, a.TTFTSeconds) })
	h.slowest = slices.Insert(h.slowest, at, request)
	h.slowest = h.slowest[:min(len(h.slowest), keepSlowest)]
}

// List returns at most limit requests of each kind.
func (h *History) List(limit int) adminapi.Requests {
	first := func(requests []*adminapi.Request) []adminapi.Request {
		copies := make([]adminapi.Request, min(limit, len(requests)))
		for i := range copies {
			copies[i] = *requests[i]
		}
		return copies
	}
	h.mu.Lock()
	var running []Running
	for element := h.running.Front(); element != nil && len(running) < limit; element = element.Next() {
		running = append(running, element.Value.(Running))
	}
	recent, failed, refused, slowest := h.recent.newestFirst(), h.failed.newestFirst(), h.refused.newestFirst(), slices.Clone(h.slowest)
	h.mu.Unlock()

	all := adminapi.Requests{Running: []adminapi.Request{}, Recent: first(recent), Failed: first(failed), Refused: first(refused), Slowest: first(slowest)}
	for _, request := range running {
		all.Running = append(all.Running, request.Describe(time.Now()))
	}
	return all
}

// Find returns the latest request with an id. Clients choose ids, so several may share one.
func (h *History) Find(id string) (adminapi.Request, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for element := h.running.Back(); element != nil; element = element.Prev() {
		if request := element.Value.(Running); request.ID() == id {
			return request.Describe(time.Now()), true
		}
	}
	for _, request := range slices.Concat(h.recent.newestFirst(), h.failed.newestFirst(), h.refused.newestFirst(), h.slowest) {
		if request.ID == id {
			return *request, true
		}
	}
	return adminapi.Request{}, false
}

// ring keeps the latest items.
type ring[T any] struct {
	items  []T
	oldest int
}

func (r *ring[T]) push(item T, size int) {
	if len(r.items) < size {
		r.items = append(r.items, item)
		return
	}
	r.items[r.oldest] = item
	r.oldest = (r.oldest + 1) % size
}

func (r *ring[T]) newestFirst() []T {
	items := slices.Concat(r.items[r.oldest:], r.items[:r.oldest])
	slices.Reverse(items)
	return items
}
