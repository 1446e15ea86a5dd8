//go:build soak

package e2e

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton-serving/baton/e2e/harness"
)

// flood is another team, which asks for more than its limit, leaves streams unread and adds
// offline work. It may be refused, but what it reads must be right. A worker dies meanwhile.
func (c *changes) flood() {
	greedy := *c.router.Client
	greedy.Key = "greedy-key"
	ctx, stop := context.WithCancel(c.t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()

	for range 2 {
		// Megabytes of log probabilities, which no socket holds.
		request := harness.Completion(harness.Prompt(c.random.Int(), 50), 2000, streamed(), harness.JSON{"n": 4, "logprobs": 20})
		unread, err := greedy.Do(ctx, http.MethodPost, "/v1/completions", request)
		if err != nil {
			c.t.Fatal(err)
		}
		defer unread.Close()
	}
	var online, offline, refused atomic.Int64
	for client := range 20 {
		tier, served := "default", &online
		if client < 4 {
			tier, served = "flex", &offline
		}
		clients.Go(func() {
			for i := client; ctx.Err() == nil; i++ {
				request := question(i)
				request["service_tier"] = tier
				switch _, err := c.oracle.ask(ctx, &greedy, request); {
				case err == nil:
					served.Add(1)
				case statusOf(err) == http.StatusTooManyRequests:
					refused.Add(1)
					time.Sleep(20 * time.Millisecond)
				case ctx.Err() == nil:
					c.t.Errorf("the greedy team's %s request: %v", tier, err)
					return
				}
			}
		})
	}
	c.running.AwaitMore(24)
	c.kill()
	c.running.AwaitMore(24)
	c.t.Logf("the greedy team had %d online and %d offline answers, and %d refusals", online.Load(), offline.Load(), refused.Load())
	if refused.Load() == 0 {
		c.t.Error("the greedy team never met its limit")
	}
}
