//go:build linux

package e2e

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/baton-serving/baton/e2e/harness"
)

const (
	// promisedMiB is the default of --max-memory-bytes.
	promisedMiB = 512
	// nearlyMaxBody leaves room in a body for the fields around its bulk.
	nearlyMaxBody = 32<<20 - 4096
	longContext   = 1 << 17
)

// greed is a request that tries to take the router's memory.
type greed struct {
	name, path string
	body       func() string
	// copies are sent at once. The default is one.
	copies int
	// statuses are those that each copy may get. One copy must get the first.
	statuses []int
	// model changes the model's folder.
	model func(t *testing.T, dir string)
	// waits is how long the client lets the router hold the request. The default is until it ends.
	waits time.Duration
	// reads is how much of the reply the client takes before it leaves. The default is all.
	reads int64
	// paused keeps every request in the router's queue.
	paused bool
}

// hungUp is the status of a request that had no answer when its client left.
const hungUp = 0

func spelt(request harness.JSON) func() string {
	return func() string {
		body, _ := json.Marshal(request) // plain values, so it cannot fail
		return string(body)
	}
}

// filled is the largest body that has copies of a unit between a head and a tail.
func filled(head, unit, tail string) func() string {
	return func() string {
		return head + strings.Repeat(unit, (nearlyMaxBody-len(head)-len(tail))/len(unit)) + tail
	}
}

// check sends the request to a router of its own, with default flags, and reads the process's peak.
func (g greed) check(t *testing.T) {
	c := harness.New(t)
	c.Model = harness.Model(t, harness.JSON{"max_position_embeddings": longContext})
	if g.model != nil {
		g.model(t, c.Model)
	}
	c.Decode(fmt.Sprint("--max-total-tokens=", 2*longContext), "--chunked-prefill-size=2048")
	router := c.Router()
	if g.paused {
		router.Call(http.MethodPost, "/pause_generation", harness.JSON{"mode": "retract"}, &harness.JSON{})
	}
	body := []byte(g.body())
	var mu sync.Mutex
	var clients sync.WaitGroup
	statuses, received := map[int]int{}, int64(0)
	for range max(1, g.copies) {
		clients.Go(func() {
			status, size := g.send(t, router.URL, body)
			mu.Lock()
			defer mu.Unlock()
			statuses[status]++
			received += size
		})
	}
	clients.Wait()

	peak := harness.PeakMiB(t, router.PID())
	t.Logf("peak %d MiB; bodies of %d bytes; statuses %v; %d bytes of replies", peak, len(body), statuses, received)
	if peak > promisedMiB {
		t.Errorf("the router reached %d MiB", peak)
	}
	unexpected := func(status int) bool { return !slices.Contains(g.statuses, status) }
	if statuses[g.statuses[0]] == 0 || slices.ContainsFunc(slices.Collect(maps.Keys(statuses)), unexpected) {
		t.Errorf("got the statuses %v, want %v", statuses, g.statuses)
	}
}

func (g greed) send(t *testing.T, url string, body []byte) (status int, size int64) {
	ctx := t.Context()
	if g.waits > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, g.waits)
		defer cancel()
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url+g.path, bytes.NewReader(body))
	if err != nil {
		t.Error(err)
		return hungUp, 0
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err == nil {
		defer response.Body.Close()
		status = response.StatusCode
		size, err = io.Copy(io.Discard, io.LimitReader(response.Body, cmp.Or(g.reads, math.MaxInt64)))
	}
	if err != nil && ctx.Err() == nil {
		t.Error(err)
	}
	return status, size
}

func TestNoRequestTakesTheRoutersMemory(t *testing.T) {
	t.Parallel()
	for _, g := range []greed{
		{
			name: "echo, logprobs and n", path: "/v1/completions", statuses: []int{200}, reads: 4 << 20,
			body: spelt(harness.Completion(harness.Prompt(1, 4000), 1, harness.JSON{"stream": false, "n": 128, "echo": true, "logprobs": 20})),
		},
		{name: "one long word", path: "/tokenize", statuses: []int{400}, body: filled(`{"prompt":"`, "er", `"}`)},
	} {
		t.Run(g.name, g.check)
	}
}
