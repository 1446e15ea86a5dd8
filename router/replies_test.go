package router

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/observe/adminapi"
)

// flood sends copies of a request that stay open until the test ends.
func (c *cluster) flood(copies int, body obj, headers ...string) {
	ctx, hangUp := context.WithCancel(context.Background())
	var clients sync.WaitGroup
	c.t.Cleanup(func() { hangUp(); clients.Wait() })
	for range copies {
		clients.Go(func() {
			if response, err := c.open(ctx, http.MethodPost, c.url+completionsPath, body, headers...); err == nil {
				_ = response.Body.Close()
			}
		})
	}
}

// It runs alone, since it reads the heap.
func TestQueuedRequestHoldsNoMemoryForItsChoices(t *testing.T) {
	const requests, mostEach = 100, 200 << 10
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	c := newCluster(t)
	c.pause(adminapi.PauseRetract, c.add(discovery.Decode, current))
	before := heap()
	c.flood(requests, obj{"prompt": slices.Repeat([][]int{{5}}, 16), "n": 128, "max_tokens": 1})
	await(t, "all to be held", func() bool { return c.metric("baton_paused_requests") == requests })
	if each := (heap() - before) / requests; each > mostEach {
		t.Errorf("each request holds %d bytes", each)
	}
}

func TestOneTeamsLargeRepliesDoNotStallAnothers(t *testing.T) {
	t.Parallel()
	if testing.Short() {
		t.Skip("it takes a quarter of a million tokens to fill the budget")
	}
	teams := filepath.Join(t.TempDir(), "teams.yaml")
	must(t, os.WriteFile(teams, []byte("version: 1\ntenants:\n- {name: heavy, keys: [h]}\n- {name: light, keys: [l]}\n"), 0o600))
	c := newCluster(t, func(cfg *Config) { cfg.TenantsFile, cfg.AdminKey, cfg.MaxMemoryBytes = teams, "admin", 128<<20 })
	c.add(discovery.Decode, newGate(2000).guard)
	c.flood(4, obj{"prompt": "a", "n": 32, "max_tokens": 4000, "logprobs": 20}, "Authorization", "Bearer h")
	await(t, "the memory for replies to run out", func() bool {
		return slices.ContainsFunc(admin[adminapi.Requests](c, "/admin/requests").Running, func(r adminapi.Request) bool {
			return slices.ContainsFunc(r.Stages, func(s adminapi.Stage) bool { return s.Stage == "slow_client" })
		})
	})
	light := c.post(completionsPath, obj{"prompt": "a", "n": 8, "max_tokens": 1500, "logprobs": 20}, "Authorization", "Bearer l")
	equal(t, at(light.json(), "usage.completion_tokens"), 8*1500)
	// The room was not made by the heavy team's clients giving up.
	equal(t, c.metric("baton_tenant_requests_total", "heavy", "cancelled"), 0)
}
