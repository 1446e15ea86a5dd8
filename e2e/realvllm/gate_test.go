//go:build realvllm && linux

package realvllm

import (
	"bytes"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

// gate is a proxy in front of a decode engine. It stops a request between its two calls, which
// otherwise follow each other at once.
type gate struct {
	URL string
	// streams counts the streamed requests that have come.
	streams atomic.Int64
	// closed holds the next of them, until the channel is.
	closed atomic.Pointer[chan struct{}]
}

func newGate(t *testing.T, e *engine) *gate {
	target, err := url.Parse(e.URL)
	check(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = &http.Transport{DisableKeepAlives: true}
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	g := &gate{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // the engine refuses what is cut short
		r.Body = io.NopCloser(bytes.NewReader(body))
		if bytes.Contains(body, []byte(`"stream":true`)) && !g.pass(r) {
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	g.URL = server.URL
	return g
}

func (g *gate) pass(r *http.Request) bool {
	opened := g.closed.Swap(nil)
	g.streams.Add(1)
	if opened == nil {
		return true
	}
	select {
	case <-*opened:
		return true
	case <-r.Context().Done():
		return false
	}
}

// hold begins a request, and returns when its prefill is done and its second call is at the gate.
func (g *gate) hold(t *testing.T, r *harness.Router, request harness.JSON) (p *harness.Pending, open func()) {
	t.Helper()
	opened, before := make(chan struct{}), g.streams.Load()
	g.closed.Store(&opened)
	p = r.Begin(t.Context(), request)
	harness.Await(t, "the second call is at the gate", func() bool { return g.streams.Load() > before })
	return p, sync.OnceFunc(func() { close(opened) })
}
