package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/discovery"
)

// One request crawls over a slow link and keeps the only batch slot, so the router holds
// all the others. Each is a real connection, with a routing key of its own.
func BenchmarkRouterScrape(b *testing.B) {
	c := harness.New(b)
	p := c.Proxied(discovery.Prefill)
	c.Decode("--max-running-requests=1")
	r := c.Router("--policy=least-load", "--max-queued-requests=10000", "--log-level=warn")
	p.KV.Limit(20_000)
	r.Begin(b.Context(), harness.Completion(harness.Prompt(1, 4000), 2))
	harness.Await(b, "it has the slot", func() bool { return r.Metrics().Sum("baton_dispatched_requests") == 1 })

	sent := 0
	for _, queued := range []int{10, 10_000} {
		for ; sent < queued; sent++ {
			const body = `{"prompt": [5]}`
			conn, err := net.Dial("tcp", strings.TrimPrefix(r.URL, "http://"))
			if err != nil {
				b.Fatal(err)
			}
			defer conn.Close()
			fmt.Fprintf(conn, "POST /v1/completions HTTP/1.1\r\nHost: %s\r\nX-Routing-Key: %d\r\nContent-Length: %d\r\n\r\n%s", conn.RemoteAddr(), sent, len(body), body)
		}
		allHeld := func() bool { return r.Metrics().Sum("baton_queue_requests") == float64(queued) }
		harness.Await(b, "the router holds them", allHeld)
		b.Run(fmt.Sprint("queued=", queued), func(b *testing.B) {
			for b.Loop() {
				page, err := r.Do(b.Context(), http.MethodGet, "/metrics", nil)
				if err != nil {
					b.Fatal(err)
				}
				_, _ = io.Copy(io.Discard, page)
				page.Close()
			}
		})
		if !allHeld() {
			b.Fatal("the queue did not last")
		}
	}
}
