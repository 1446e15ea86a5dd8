package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/cli/workload"
)

const answer = `data: {"choices":[{"delta":{"role":"assistant"}}]}

: a comment

data: {"choices":[{"text":"a"}],"usage":null}

data: {"choices":[{"text":"","token_ids":[5,6],"finish_reason":"length"}]}

data: {"choices":[],"usage":{"prompt_tokens":8,"completion_tokens":3,"prompt_tokens_details":{"cached_tokens":4}},"timings":{"ttft_seconds":2,"predicted_ttft_seconds":1.5,"stages":[{"stage":"decode_forward","role":"decode","seconds":1},{"stage":"tokenize","role":"router","seconds":0.5},{"stage":"decode_forward","role":"decode","seconds":2}]}}

data: [DONE]

`

func serve(t *testing.T, generate http.HandlerFunc) Target {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"data":[{"id":"<b>m\u001b"}]}`) })
	mux.Handle("POST /v1/", generate)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return Target{URL: server.URL}
}

func mustRun(ctx context.Context, t *testing.T, cfg Config) *Report {
	t.Helper()
	report, err := Run(ctx, cfg)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func requests(n int) workload.Trace {
	return workload.Synthetic{Requests: n, Input: 8, Output: 3}.Generate()
}

func TestEveryOutcomeIsCounted(t *testing.T) {
	var arrived atomic.Int32
	target := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		switch arrived.Add(1) {
		case 1:
			http.Error(w, "full", http.StatusTooManyRequests)
		case 2:
			http.Error(w, `{"error":{"message":"<script>too long"}}`, http.StatusBadRequest)
		case 3:
			fmt.Fprint(w, `data: {"choices":[{"text":"cut"}]}`)
		case 4:
			fmt.Fprint(w, `data: {"error":{"message":"lost"}}`)
		default:
			fmt.Fprint(w, strings.ReplaceAll(answer, "\n", "\r\n"))
		}
	})
	r := mustRun(t.Context(), t, Config{Target: target, Trace: requests(8), Concurrency: 2})
	got := []int{r.Requests, r.Completed, r.Refused, r.Failed, r.PromptTokens, r.CachedTokens, r.OutputTokens, r.InterToken.Count, len(r.Problems)}
	if want := []int{8, 4, 1, 3, 32, 16, 12, 4, 3}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if r.SLOAttainment != 0.5 || r.PredictionError.P50 != 0.25 {
		t.Errorf("attainment %v, prediction error %v", r.SLOAttainment, r.PredictionError)
	}
	if len(r.Stages) != 2 || r.Stages[0].Stage != "tokenize" || r.Stages[1].Seconds.Mean != 3 {
		t.Errorf("stages: %+v", r.Stages)
	}

	var page, table bytes.Buffer
	if err := r.WriteHTML(&page); err != nil {
		t.Fatal(err)
	}
	if html := page.String(); strings.Contains(html, "<script") || strings.Contains(html, "<b>") || strings.Contains(html, "ZgotmplZ") || strings.Count(html, "<svg") != 4 {
		t.Errorf("the page has markup from the server, or lacks a plot:\n%s", html)
	}
	if err := r.WriteTable(&table); err != nil || strings.Contains(table.String(), "\x1b") || !strings.Contains(table.String(), "HTTP 400: <script>too long") {
		t.Errorf("%v:\n%s", err, &table)
	}
}

func TestErrorsThatDifferInNumbersAreOneKind(t *testing.T) {
	got := commonestProblems([]*sample{{problem: "HTTP 500: 7 tokens"}, {problem: "HTTP 400: 9000 tokens"}, {}, {problem: "HTTP 400: 12000 tokens"}})
	if want := []Problem{{"HTTP 400: 9000 tokens", 2}, {"HTTP 500: 7 tokens", 1}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAChunkWithOnlyARoleIsNoToken(t *testing.T) {
	var s sample
	for i, data := range []string{`{"choices":[{"delta":{"role":"assistant","content":""}}]}`, `{"choices":[{"delta":{"content":"a"}}]}`, `{"choices":[{"token_ids":[1,2]}]}`, `{"choices":[{"finish_reason":"stop"}]}`} {
		var c chunk
		if err := json.Unmarshal([]byte(data), &c); err != nil {
			t.Fatal(err)
		}
		s.add(&c, time.Duration(i+1)*time.Second)
	}
	if s.ttft != 2*time.Second || s.tpot() != time.Second/2 {
		t.Errorf("TTFT %v, TPOT %v", s.ttft, s.tpot())
	}
	if !s.meets(SLO{2 * time.Second, time.Second / 2}) || s.meets(SLO{TTFT: time.Second}) || s.meets(SLO{TPOT: time.Second / 4}) {
		t.Error("the SLO is misjudged")
	}
}

func TestAnOpenLoopDoesNotWaitForAnswers(t *testing.T) {
	var all sync.WaitGroup
	all.Add(20)
	target := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		all.Done()
		all.Wait()
		fmt.Fprint(w, answer)
	})
	target.Timeout = time.Minute
	load := workload.Synthetic{Requests: 20, Rate: 200, Input: 8, Output: 3}.Generate()
	r := mustRun(t.Context(), t, Config{Target: target, Trace: load})
	if r.Completed != 20 || r.TTFT.Max < load.Span().Seconds() {
		t.Errorf("%d completed; the first waited %v s for arrivals that span %v", r.Completed, r.TTFT.Max, load.Span())
	}
}

func TestAClosedLoopKeepsItsConcurrencyAndSharesPrefixes(t *testing.T) {
	var mu sync.Mutex
	var active, most int
	prefixes, prompts := map[string]bool{}, map[string]bool{}
	target := serve(t, func(w http.ResponseWriter, r *http.Request) {
		var body struct{ Prompt []int }
		_ = json.NewDecoder(r.Body).Decode(&body)
		mu.Lock()
		active++
		most = max(most, active)
		prefixes[fmt.Sprint(body.Prompt[:32])], prompts[fmt.Sprint(body.Prompt)] = true, true
		mu.Unlock()
		time.Sleep(time.Millisecond)
		mu.Lock()
		active--
		mu.Unlock()
		fmt.Fprint(w, answer)
	})
	load := workload.Synthetic{Requests: 40, Input: 48, Output: 3, Prefixes: 2, PrefixTokens: 32}.Generate()
	mustRun(t.Context(), t, Config{Target: target, Trace: load, Concurrency: 3})
	if most > 3 || len(prefixes) != 2 || len(prompts) != 40 {
		t.Errorf("%d at once, %d prefixes, %d prompts", most, len(prefixes), len(prompts))
	}
}

func TestAnInterruptedRunKeepsWhatEnded(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var arrived atomic.Int32
	target := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if arrived.Add(1) == 3 {
			_, _ = io.Copy(io.Discard, r.Body)
			cancel()
			<-r.Context().Done()
		}
		fmt.Fprint(w, answer)
	})
	r := mustRun(ctx, t, Config{Target: target, Trace: requests(10), Concurrency: 1})
	if !r.Interrupted || r.Requests != 2 || r.Completed != 2 {
		t.Errorf("%+v", r)
	}
}

func TestTheURLMayBeSpeltInSeveralWays(t *testing.T) {
	for _, spelling := range []string{"h:1", "http://h:1/", "http://h:1/v1", "http://h:1/v1/", "http://h:1/v1/completions", "http://h:1/v1/chat/completions"} {
		if root, err := (Target{URL: spelling}).root(); root != "http://h:1/v1" {
			t.Errorf("%s: got %q, %v", spelling, root, err)
		}
	}
}

func TestPercentiles(t *testing.T) {
	var values []float64
	for i := range 200 {
		values = append(values, float64(200-i))
	}
	if got, want := distribute(values), (Distribution{200, 100.5, 100, 180, 198, 200}); got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

// The file is a saved report. Its keys must all go on being written.
func TestASavedReportKeepsItsFields(t *testing.T) {
	saved, err := os.ReadFile("testdata/report-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	var report Report
	var want, got map[string]any
	if err := json.Unmarshal(saved, &report); err != nil {
		t.Fatal(err)
	}
	again, _ := json.Marshal(report)
	_, _ = json.Unmarshal(saved, &want), json.Unmarshal(again, &got)
	for key, value := range want {
		if !reflect.DeepEqual(got[key], value) {
			t.Errorf("%s was %v and is %v", key, value, got[key])
		}
	}
}

func TestALateFirstTokenIsOneMissAndIsKnownBeforeItComes(t *testing.T) {
	var misses atomic.Int32
	known := make(chan struct{}, 2)
	target := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		<-known
		fmt.Fprint(w, answer)
	})
	missed := func() { misses.Add(1); known <- struct{}{} }
	r := mustRun(t.Context(), t, Config{Target: target, Trace: requests(1), SLO: SLO{TTFT: time.Millisecond}, Missed: missed})
	if r.Completed != 1 || r.SLOAttainment != 0 || misses.Load() != 1 {
		t.Errorf("%d completed, attainment %v, %d misses", r.Completed, r.SLOAttainment, misses.Load())
	}
}

func TestDigitsAreTextOfThePromptsLength(t *testing.T) {
	body := string(Target{Digits: true}.body([]uint64{7, 10, 123}, 1))
	if !strings.Contains(body, `"prompt":"703"`) || !strings.Contains(body, "ignore_eos") || strings.Contains(body, "return_") {
		t.Error(body)
	}
}
