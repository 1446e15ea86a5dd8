package metrics

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/observe/stage"
)

func TestBucketRules(t *testing.T) {
	for rule, want := range map[string]Buckets{
		"default":            nil,
		"custom 5 0.5, 5 10": {0.5, 5, 10},
		"tse 1000 2 8":       {984, 992, 996, 998, 1000, 1002, 1004, 1008, 1016},
		"tse 3 2 5":          {0, 1, 3, 5, 7, 11},
	} {
		if got, err := ParseBuckets(rule); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q gave %v, %v", rule, got, err)
		}
	}
	for _, rule := range []string{"custom", "custom x", "custom NaN", "custom -1", "default 1", "1 2", "tse 1 2", "tse 1 1 4", "tse 1 2 1e9", "tse 1 1e300 8"} {
		if _, err := ParseBuckets(rule); err == nil || !strings.Contains(err.Error(), rule) {
			t.Errorf("%q gave %v", rule, err)
		}
	}
}

func TestCustomLabelsAreAllowedByNameAndCapped(t *testing.T) {
	r := testRouter(t, RouterConfig{CustomLabels: []string{"team"}, MaxCustomValues: 2})
	for _, header := range []string{`{"team":"a","secret":"x"}`, `{"team":7}`, `{"team":"c"}`, `{"team":"d"}`, `{"team":"a"}`, `not json`, `{"team":{}}`, ``} {
		r.Model("m").Begin(Arrival{CustomLabels: header}).End(Result{Outcome: Stop})
	}
	for dialect, name := range map[string]string{"baton": "baton_requests_total", "sglang": "sglang:num_requests_total"} {
		expect(t, scrape(t, dialect, r), map[string]float64{name + " team=a": 2, name + " team=7": 1, name + " team=other": 2, name + " team=": 3})
		if strings.Contains(text(t, r, dialect), "secret") {
			t.Error("a name that no flag allows became a label")
		}
	}
	for _, names := range [][]string{{"model"}, {"a-b"}, {"__name__"}, {"a", "a"}} {
		if _, err := NewRouter(RouterConfig{CustomLabels: names}); err == nil {
			t.Errorf("%q was accepted", names)
		}
	}
}

func TestRoutingKeysAreCountedByTheirRequests(t *testing.T) {
	r := testRouter(t, RouterConfig{})
	var requests []*Request
	for i, key := range []string{"a", "a", "a", "a", "b", ""} {
		requests = append(requests, r.Model("m").Begin(Arrival{RoutingKey: key}))
		if i < 2 {
			requests[i].Dispatched()
			requests[i].Dispatched()
		}
	}
	expect(t, scrape(t, "sglang", r), map[string]float64{
		"sglang:routing_keys_active": 2, "sglang:num_unique_running_routing_keys": 1,
		"sglang:routing_key_running_req_count gt=1 le=2": 1, "sglang:routing_key_all_req_count gt=3 le=5": 1, "sglang:routing_key_all_req_count": 2,
	})
	for _, q := range requests {
		q.End(Result{Outcome: Cancelled})
	}
	expect(t, scrape(t, "baton", r), map[string]float64{"baton_routing_keys": 0, "baton_dispatched_requests": 0})
}

func TestARequestThatGotNoTokenIsNotBilled(t *testing.T) {
	r := testRouter(t, RouterConfig{})
	for _, outcome := range []Outcome{Refused, Failed, Cancelled} {
		r.Model("m").Begin(Arrival{}).End(Result{Outcome: outcome, PromptTokens: 100})
	}
	r.Model("m").Begin(Arrival{}).End(Result{Outcome: Cancelled, PromptTokens: 7, GeneratedTokens: 2})
	expect(t, scrape(t, "baton", r), map[string]float64{"baton_prompt_tokens_total": 7, "baton_generation_tokens_total": 2, "baton_requests_total": 4})
}

func TestSLOResults(t *testing.T) {
	r := testRouter(t, RouterConfig{})
	for _, c := range []struct {
		outcome    Outcome
		ttft, tpot time.Duration
	}{{Stop, 10, 10}, {Stop, 11, 11}, {Length, 10, 11}, {Refused, 1, 0}, {Cancelled, 99, 0}} {
		q := r.Model("m").Begin(Arrival{})
		q.FirstToken(c.ttft)
		q.End(Result{Outcome: c.outcome, TPOT: c.tpot, SLOTTFT: 10, SLOTPOT: 10})
	}
	const name = "baton_slo_requests_total result="
	expect(t, scrape(t, "baton", r), map[string]float64{name + "met": 1, name + "ttft": 1, name + "tpot": 1, name + "unserved": 1})
}

func TestStragglersNeedAThousandRequestsAndTheTail(t *testing.T) {
	var d tailDetector
	for i := range 1000 {
		if d.observe(time.Duration(100+i) * time.Millisecond) {
			t.Fatalf("request %d is a straggler", i)
		}
	}
	if d.observe(1050*time.Millisecond) || !d.observe(1200*time.Millisecond) {
		t.Error("the line is not at the 99.9th percentile")
	}
}

func TestExemplarsSurviveHiddenBuckets(t *testing.T) {
	w := plainWorker(stage.Decode, &WorkerSnapshot{})
	w.ObserveAttempt([]stage.Span{span(stage.Decode, stage.DecodeForward, 900)}, traceID)
	w.ObserveAttempt([]stage.Span{span(stage.Decode, stage.DecodeWaiting, 1)}, strings.Repeat("\xff", 200))
	body := get(t, w, Options{}, "/metrics", "application/openmetrics-text; version=1.0.0").Body.String()
	if !regexp.MustCompile(`stage="decode_forward",le="1\.389\d+"} 1 # {trace_id="` + traceID + `"} 0.9 `).MatchString(body) {
		t.Error("the bucket that holds 0.9 s has no exemplar")
	}
}

func TestLargestBatchUnderTheSLO(t *testing.T) {
	s := &WorkerSnapshot{}
	w := plainWorker(stage.Decode, s)
	for n := 1; n <= 8; n++ {
		w.ObserveStep(Step{Duration: time.Duration(10+2*n) * time.Millisecond, Tokens: n, DecodeSequences: n})
	}
	for tpot, want := range map[time.Duration]float64{0: 64, 41 * time.Millisecond: 15, time.Second: 64, time.Millisecond: 1} {
		s.SLOTPOT = tpot
		expect(t, scrape(t, "sglang", w), map[string]float64{"sglang:max_running_requests_under_SLO": want})
	}
}

func TestRecentRatesFollowTheLoadAndEndWithIt(t *testing.T) {
	var r recentRates
	start := time.Now()
	r.start(start)
	r.update(start.Add(100*time.Second), &WorkerSnapshot{})
	busy := WorkerSnapshot{Running: 1, Busy: 5 * time.Second, GeneratedTokens: 300, ComputedTokens: 10, CachedTokens: 30}
	if got, want := r.update(start.Add(110*time.Second), &busy), (rates{105 * time.Second, 0.5, 30, 0.75}); got != want {
		t.Errorf("busy: %+v, want %+v", got, want)
	}
	busy.Running = 0
	if got := r.update(start.Add(111*time.Second), &busy); got != (rates{idle: 106 * time.Second}) {
		t.Errorf("idle: %+v", got)
	}
}

func TestHTTPLabelsComeFromTheRoute(t *testing.T) {
	r := testRouter(t, RouterConfig{})
	r.Instrument("GET /admin/requests/{id}", http.NotFoundHandler()).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/admin/requests/7", nil))
	expect(t, scrape(t, "sglang", r), map[string]float64{
		"sglang:http_responses_total endpoint=/admin/requests/{id} status_code=404": 1, "sglang:http_requests_active": 0,
	})
}

func TestMountOptions(t *testing.T) {
	r := testRouter(t, RouterConfig{})
	if body := get(t, r, Options{Dialect: "vllm"}, "/metrics", "").Body.String(); !strings.HasPrefix(body, "# HELP vllm:") {
		t.Errorf("/metrics begins %.40q", body)
	}
	if Mount(http.NewServeMux(), r, Options{Dialect: "tgi"}) == nil {
		t.Error("an unknown dialect was accepted")
	}
	for on, want := range map[bool]int{false: http.StatusNotFound, true: http.StatusOK} {
		if got := get(t, r, Options{Pprof: on}, "/debug/pprof/goroutine", "").Code; got != want {
			t.Errorf("pprof %v: status %d", on, got)
		}
	}
}

func TestRecordingTokensAndStepsAllocatesNothing(t *testing.T) {
	q, w := testRouter(t, RouterConfig{}).Model("m").Begin(Arrival{TraceID: traceID}), fullWorker(stage.Decode)
	if n := testing.AllocsPerRun(100, func() {
		q.Tokens(1, time.Millisecond)
		w.ObserveStep(Step{Duration: time.Millisecond, Tokens: 4, DecodeSequences: 4})
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkRecordToken(b *testing.B) {
	q := testRouter(b, RouterConfig{}).Model("m").Begin(Arrival{TraceID: traceID})
	b.ReportAllocs()
	for b.Loop() {
		q.Tokens(1, 12*time.Millisecond)
	}
}
