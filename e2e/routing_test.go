package e2e

import (
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cli/plan"
	"github.com/baton-serving/baton/internal/observe/adminapi"
)

// The shares here are loose, because placement follows measured speed and the machine may
// be busy. The simulator's tests hold the same cases to tight ones.

// burst sends requests at once, to the routers in turn.
func burst(t *testing.T, routers []*harness.Router, n int, request func(int) harness.JSON) []harness.Answer {
	t.Helper()
	pending := make([]*harness.Pending, n)
	for i := range pending {
		pending[i] = routers[i%len(routers)].Begin(t.Context(), request(i))
	}
	answers := make([]harness.Answer, n)
	for i, p := range pending {
		answers[i] = result(t, p)
	}
	return answers
}

func workersIn(stage string, answers []harness.Answer) map[string]int {
	counts := map[string]int{}
	for _, answer := range answers {
		counts[answer.Timings.Worker(stage)]++
	}
	return counts
}

func busiest(counts map[string]int) int { return slices.Max(slices.Collect(maps.Values(counts))) }

func TestBurstDoesNotHerd(t *testing.T) {
	c := harness.New(t)
	for range 4 {
		c.Prefill()
		c.Decode()
	}
	routers := []*harness.Router{c.Router(), c.Router()}
	for n := 1; n <= len(routers); n++ {
		answers := burst(t, routers[:n], 40, func(i int) harness.JSON { return harness.Completion(harness.Prompt(100*n+i, 400), 8) })
		for _, stage := range []string{"prefill_forward", "decode_forward"} {
			counts := workersIn(stage, answers)
			if t.Log(counts); len(counts) < 3 || busiest(counts) > 30 {
				t.Errorf("%d routers herded %s", n, stage)
			}
		}
		c.AwaitClean()
	}
}

func TestPopularPrefixDoesNotPinItsWorker(t *testing.T) {
	const prefix = 512
	c := harness.New(t)
	c.Prefill()
	c.Prefill()
	c.Decode("--max-total-tokens=65536")
	r := c.Router()
	use := func(i int) harness.JSON {
		return harness.Completion(slices.Concat(harness.Prompt(1, prefix), harness.Prompt(100+i, 16)), 1)
	}
	holder := r.Complete(use(0)).Timings.Worker("prefill_forward")
	c.AwaitClean()
	if again := r.Complete(use(1)); again.Timings.Worker("prefill_forward") != holder || again.Usage.Details.CachedTokens < prefix {
		t.Errorf("an idle cluster did not use the prefix on %s: %+v", holder, again)
	}

	added := c.Prefill()
	counts := workersIn("prefill_forward", burst(t, []*harness.Router{r}, 100, func(i int) harness.JSON {
		return harness.Completion(slices.Concat(harness.Prompt(1, prefix), harness.Prompt(200+i, 160)), 1)
	}))
	if t.Log(counts); len(counts) < 3 || counts[added.ID] == 0 {
		t.Errorf("the load stayed on %s", holder)
	}
}

func TestPrefillLoadEndsWithThePrefillAndCancelsLeaveNone(t *testing.T) {
	c := harness.New(t)
	p := c.Prefill()
	c.Decode("--max-total-tokens=32768", "--max-running-requests=8")
	r := c.Router()
	long := r.Begin(t.Context(), harness.Completion(harness.Prompt(1, 100), 30_000, streamed()))
	harness.Await(t, "an idle prefill worker beside a running stream", func() bool {
		var listed adminapi.Workers
		r.Call(http.MethodGet, "/admin/workers", nil, &listed)
		return long.Received() > 1 && !slices.ContainsFunc(listed.Workers, func(w adminapi.Worker) bool { return (w.ID == p.ID) != (w.InFlight == 0) })
	})
	long.Cancel()

	// Each wave has requests that are streaming, in the handoff and held in the router.
	for wave := range 10 {
		calls := make([]*harness.Pending, 50)
		for i := range calls {
			calls[i] = r.Begin(t.Context(), harness.Completion(harness.Prompt(50*wave+i, 40), 2000, streamed()))
		}
		harness.Await(t, "a token", func() bool {
			return slices.ContainsFunc(calls, func(call *harness.Pending) bool { return call.Received() > 0 })
		})
		for _, call := range calls {
			call.Cancel()
		}
	}
	c.AwaitClean()
	r.Complete(harness.Completion(harness.Prompt(2, 100), 2))
}

func TestOverloadIsRefusedAndALiveClusterCanBePlanned(t *testing.T) {
	c := harness.New(t)
	c.Prefill()
	c.Decode("--max-total-tokens=32768", "--max-running-requests=1")
	r := c.Router("--max-queued-requests=4", "--admission=enforce", "--slo-ttft=1h")
	refused := func(request harness.JSON, code string) {
		t.Helper()
		_, err := r.Try(t.Context(), request)
		if got, ok := errors.AsType[*harness.StatusError](err); !ok || got.Code != http.StatusTooManyRequests ||
			got.Header.Get("Retry-After") == "" || !strings.Contains(got.Body, code) {
			t.Errorf("got %v, want a 429 for %s", err, code)
		}
	}
	blocker := r.Begin(t.Context(), harness.Completion(harness.Prompt(1, 100), 30_000, streamed()))
	harness.Await(t, "the only slot to be taken", func() bool { return blocker.Received() > 1 })
	var queued []*harness.Pending
	for i := range 4 {
		queued = append(queued, r.Begin(t.Context(), harness.Completion(harness.Prompt(10+i, 100), 8)))
		harness.Await(t, "a longer queue", func() bool { return r.Metrics().Sum("baton_queue_requests", "queue=router") == float64(i+1) })
		// A trace counts whole milliseconds, and a plan needs arrivals that differ.
		time.Sleep(time.Millisecond)
	}
	refused(harness.Completion(harness.Prompt(2, 100), 8), "queue_full")
	blocker.Cancel()
	for _, call := range queued {
		result(t, call)
	}
	c.AwaitClean()

	scrape := r.Metrics()
	for _, series := range [][]string{
		{"baton_refusals_total", "reason=queue_full"}, {"baton_placements_total", "mode=split"}, {"baton_desired_workers", "role=prefill"},
		{"baton_prediction_error_ratio", "quantity=ttft"}, {"baton_stage_wait_seconds_total", "stage=router_queue"},
	} {
		if scrape.Sum(series[0], series[1:]...) == 0 {
			t.Errorf("%v is 0", series)
		}
	}

	report := runPlan(t, "--profile", save(t, r, "/admin/profile"), "--trace", save(t, r, "/admin/requests?format=trace"), "--rate=1", "--policy=latency,kv-cost")
	if len(report.Results) != 2 || report.Best.Fleet != (plan.Fleet{Prefill: 1, Decode: 1}) || report.Best.TTFT.P50 == 0 {
		t.Errorf("%+v", report)
	}
}

// save writes an admin page to a file, and returns the file's path.
func save(t testing.TB, r *harness.Router, path string) string {
	t.Helper()
	body, err := r.Do(t.Context(), http.MethodGet, path, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer body.Close()
	page, err := io.ReadAll(body)
	if err != nil {
		t.Fatal(err)
	}
	return harness.WriteFile(t, t.TempDir(), "page", string(page))
}

func runPlan(t testing.TB, args ...string) (report plan.Report) {
	t.Helper()
	status, output := harness.Run(t, nil, append([]string{"plan", "--json"}, args...)...)
	if err := json.Unmarshal([]byte(output), &report); err != nil || status != 0 {
		t.Fatalf("status %d, %v: %s", status, err, output)
	}
	return report
}
