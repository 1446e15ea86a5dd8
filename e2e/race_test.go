package e2e

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/observe/adminapi"
)

// `make race-cluster` runs this test on a binary with the race detector, and the harness
// fails it if any process reports a race. So as much as possible happens at once.
func TestEverythingAtOnce(t *testing.T) {
	t.Parallel()
	known := cases(t, 12, 24)
	c := harness.New(t)
	// The detector makes a worker's check of its kernels very slow, so none starts under load.
	prefills := []*harness.Worker{c.Prefill(), c.Prefill()}
	decodes := []*harness.Worker{c.Decode(largePool), c.Decode(largePool), c.Decode(largePool)}
	r := c.Router(defaultPlacement)

	load := r.StartLoad(6, known)
	stops := []func(){repeat(t, hangUp(t, r)), repeat(t, readRouter(t, r)), repeat(t, scrapeWorkers(t, slices.Concat(prefills, decodes)))}
	load.AwaitMore(24)

	killed := killUnderAStream(t, r, decodes)
	survivors := slices.Delete(slices.Clone(decodes), killed, killed+1)
	load.AwaitMore(24)

	r.Call(http.MethodPost, "/admin/workers/"+prefills[0].ID+"/drain", nil, nil)
	exitsCleanly(t, prefills[0].Process)
	load.AwaitMore(24)

	survivors[0].Stop()
	load.AwaitMore(24)

	for _, stop := range stops {
		stop()
	}
	load.Stop()
	c.AwaitClean()
	if prefills[1].Metrics().Sum("baton_kv_transfer_bytes_total") == 0 {
		t.Error("the remaining prefill worker sent no KV")
	}
	if cancelled := r.Metrics().Sum("baton_requests_total", "outcome=cancelled"); cancelled < 2 {
		t.Errorf("%v requests were cancelled, counting the endless stream", cancelled)
	}
	for _, p := range []*harness.Process{r.Process, prefills[1].Process, survivors[1].Process} {
		p.Stop()
	}
}

// killUnderAStream kills the decode worker that has an endless stream, waits until the
// stream goes on elsewhere, and returns that worker's index.
func killUnderAStream(t *testing.T, r *harness.Router, decodes []*harness.Worker) int {
	t.Helper()
	const promptTokens = 333 // no other request has this length
	stream := r.Begin(t.Context(), harness.Completion(harness.Prompt(1, promptTokens), endless, streamed()))
	defer stream.Cancel()
	timeline := func() adminapi.Request {
		running := timelines(r).Running
		i := slices.IndexFunc(running, func(r adminapi.Request) bool { return r.PromptTokens == promptTokens })
		if i < 0 {
			_, err := stream.Result()
			t.Fatalf("the endless stream has ended: %v", err)
		}
		return running[i]
	}
	harness.Await(t, "the stream flows", func() bool { return stream.Received() > 1 })
	host := timeline().DecodeWorker
	victim := slices.IndexFunc(decodes, func(w *harness.Worker) bool { return w.ID == host })
	decodes[victim].Kill()
	harness.Await(t, "the stream has moved", func() bool { return timeline().DecodeWorker != host })
	before := timeline().CompletionTokens
	harness.Await(t, "the stream flows again", func() bool { return stream.Received() > before })
	return victim
}

// repeat calls step again and again in the background, until stop is called or the test ends.
func repeat(t *testing.T, step func(round int)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	wg.Go(func() {
		for round := 0; ctx.Err() == nil; round++ {
			step(round)
			time.Sleep(20 * time.Millisecond)
		}
	})
	stop = func() { cancel(); wg.Wait() }
	t.Cleanup(stop)
	return stop
}

// hangUp cancels requests of several kinds, after delays that spread over their stages.
func hangUp(t *testing.T, r *harness.Router) func(int) {
	kinds := []harness.JSON{nil, streamed(), {"n": 2}, {"response_format": harness.JSON{"type": "json_object"}, "ignore_eos": false}}
	return func(round int) {
		pending := r.Begin(t.Context(), harness.Completion(harness.Prompt(100+round, 200), 1000, kinds[round%len(kinds)]))
		time.Sleep(time.Millisecond << (round % 9))
		pending.Cancel()
		if _, err := pending.Result(); err != nil && !errors.Is(err, context.Canceled) {
			t.Errorf("before it was cancelled: %v", err)
		}
	}
}

var dialects = []string{"baton", "sglang", "vllm", "vllm-omni"}

func readRouter(t *testing.T, r *harness.Router) func(int) {
	paths := []string{"/admin/workers", "/admin/requests", "/admin/requests?format=trace", "/admin/status", "/admin/profile", "/server_info", "/ready"}
	for _, dialect := range dialects {
		paths = append(paths, "/metrics/"+dialect)
	}
	return func(round int) {
		path := paths[round%len(paths)]
		if err := readPage(t, r.Client, path); err != nil {
			t.Errorf("GET %s: %v", path, err)
		}
	}
}

// scrapeWorkers lets a connection fail, since workers come to an end meanwhile.
func scrapeWorkers(t *testing.T, workers []*harness.Worker) func(int) {
	return func(round int) {
		for _, w := range workers {
			if err := readPage(t, harness.NewClient(t, w.MetricsURL), "/"+dialects[round%len(dialects)]); statusOf(err) != 0 {
				t.Errorf("scraping %s: %v", w.ID, err)
			}
		}
	}
}

func readPage(t *testing.T, client *harness.Client, path string) error {
	page, err := client.Do(context.WithoutCancel(t.Context()), http.MethodGet, path, nil)
	if err != nil {
		return err
	}
	defer page.Close()
	_, err = io.Copy(io.Discard, page)
	return err
}
