package sglang

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync"
	"time"
)

// earlyAbortLife is how long an abort waits for a request that has not come yet.
const earlyAbortLife = 30 * time.Second

var errAborted = errors.New("aborted by AbortReq")

// registry has the unfinished requests, by rid.
type registry struct {
	mu    sync.Mutex
	live  map[string]*request
	early map[string]time.Time
}

func (g *registry) add(requests call) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.live == nil {
		g.live = map[string]*request{}
	}
	for i, r := range requests {
		if g.live[r.id] != nil {
			for _, added := range requests[:i] {
				delete(g.live, added.id)
			}
			return fmt.Errorf("duplicate request ID detected: %s", r.id)
		}
		g.live[r.id] = r
		if time.Since(g.early[r.id]) < earlyAbortLife {
			r.cancel(errAborted)
		}
		delete(g.early, r.id)
	}
	return nil
}

func (g *registry) remove(r *request) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.live, r.id)
}

func (g *registry) idle() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.live) == 0
}

// abort matches by prefix, but only if the rid is also exactly that of a live request. Any other
// is kept for a request that may yet come.
func (g *registry) abort(rid string, all bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case all:
		g.abortPrefix("")
	case g.live[rid] != nil:
		g.abortPrefix(rid)
	case rid != "":
		if g.early == nil {
			g.early = map[string]time.Time{}
		}
		maps.DeleteFunc(g.early, func(_ string, at time.Time) bool { return time.Since(at) > earlyAbortLife })
		g.early[rid] = time.Now()
	}
}

func (g *registry) abortLive(r *request) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.live[r.id] == r {
		g.abortPrefix(r.id)
	}
}

func (g *registry) abortPrefix(prefix string) {
	for id, r := range g.live {
		if strings.HasPrefix(id, prefix) {
			r.cancel(errAborted)
		}
	}
}

func (s *Server) abortRequest(_ http.ResponseWriter, r *http.Request) error {
	var body struct {
		RID string `json:"rid"`
		All bool   `json:"abort_all"`
	}
	if err := readJSON(r, &body); err != nil {
		return err
	}
	s.requests.abort(body.RID, body.All)
	return nil
}
