package plan

import (
	"strings"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/cli/sim"
	"github.com/baton-serving/baton/internal/cli/workload"
	"github.com/baton-serving/baton/internal/placement"
	"github.com/baton-serving/baton/internal/placement/profile"
)

func question(t *testing.T) Question {
	p, err := profile.Open(profile.H100Llama8B)
	if err != nil {
		t.Fatal(err)
	}
	return Question{
		Config: sim.Config{
			Profile: p, Prefill: 1, Decode: 1, Placement: placement.Config{MaxQueued: 1024},
			SLO: placement.SLO{TTFT: 500 * time.Millisecond, TPOT: 10 * time.Millisecond},
		},
		Trace:    workload.Synthetic{Requests: 300, Rate: 1, Input: 3000, Output: 20, Spread: 0.4}.Generate(),
		Policies: []string{"least-load"},
	}
}

func answer(t *testing.T, q Question) Report {
	t.Helper()
	report, err := q.Answer(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func TestBestRatioFollowsTheLimits(t *testing.T) {
	q := question(t)
	q.Workers = 4
	if got := answer(t, q); len(got.Results) != 4 || got.Best.Fleet != (Fleet{3, 1}) {
		t.Errorf("long prompts and a tight TPOT limit: %s", got.Conclusion)
	}
	q.Config.SLO.TPOT = 0
	if got := answer(t, q); !strings.HasPrefix(got.Conclusion, "Not splitting is best: 4 unsplit") {
		t.Errorf("no TPOT limit: %s", got.Conclusion)
	}
}

func TestTargetRateGetsTheFewestWorkers(t *testing.T) {
	q := question(t)
	q.TargetRate = 20
	found := answer(t, q).Best
	q.TargetRate, q.Workers = 0, found.size()-1
	if smaller := answer(t, q).Best; *found.Goodput < 20 || *smaller.Goodput >= 20 {
		t.Errorf("%s serves %.1f, and %s %.1f", found.Fleet, *found.Goodput, smaller.Fleet, *smaller.Goodput)
	}
}

func TestSlowWorkerLowersGoodput(t *testing.T) {
	q := question(t)
	even := *answer(t, q).Best.Goodput
	q.Config.Slow = make([]sim.Slowdown, 1)
	if err := q.Config.Slow[0].UnmarshalText([]byte("prefill:0=2")); err != nil {
		t.Fatal(err)
	}
	if slow := *answer(t, q).Best.Goodput; slow > even/2 {
		t.Errorf("goodput went from %.1f to %.1f", even, slow)
	}
}

func TestQuestionsWithoutAnAnswerSayWhy(t *testing.T) {
	for want, edit := range map[string]func(*Question){
		"counted from 0":                 func(q *Question) { q.Config.Slow = []sim.Slowdown{{Role: "prefill", Index: 1, Factor: 2}} },
		"no number of workers is enough": func(q *Question) { q.TargetRate, q.Config.SLO.TPOT = 5, time.Millisecond },
		"no arrival rate":                func(q *Question) { q.Trace = q.Trace.ScaleTime(0) },
		"at the same time":               func(q *Question) { q.Trace, q.Rate = q.Trace.Head(1), 2 },
	} {
		q := question(t)
		edit(&q)
		if _, err := q.Answer(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTableWarnsOfAShortTraceUntilItIsRepeated(t *testing.T) {
	q := question(t)
	q.Trace = q.Trace.Head(10)
	var table strings.Builder
	if err := answer(t, q).WriteTable(&table); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"Simulated", "least-load", "--repeat"} {
		if !strings.Contains(table.String(), want) {
			t.Errorf("no %q in:\n%s", want, &table)
		}
	}
	q.Trace = q.Trace.Repeat(20)
	if got := answer(t, q); got.Requests != 200 || len(got.Warnings) > 0 {
		t.Errorf("%+v", got)
	}
}

func TestConclusionClaimsNoMoreThanWasSimulated(t *testing.T) {
	for want, edit := range map[string]func(*Question){
		"completes 100.0%, with a mean TTFT": func(q *Question) { q.Rate, q.Config.SLO = 1, placement.SLO{} },
		"too short to tell":                  func(q *Question) { q.Trace, q.TargetRate = q.Trace.Head(2), 1000 },
	} {
		q := question(t)
		edit(&q)
		if got := answer(t, q).Conclusion; !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestLoadThatEndsBeforeItsAnswersIsTooShort(t *testing.T) {
	q := question(t)
	q.Trace = workload.Synthetic{Requests: 100, Rate: 1, Input: 10, Output: 1000}.Generate()
	q.Rate = 10
	if got := answer(t, q).Warnings; len(got) != 1 || !strings.Contains(got[0], "--repeat") {
		t.Errorf("10 s of answers that take 6 s each: %q", got)
	}
	q.Config.SLO.TPOT = time.Millisecond
	if got := answer(t, q).Warnings; len(got) > 0 {
		t.Errorf("a longer load would fail as well: %q", got)
	}
}

// A router's export has such a pause wherever the cluster stood idle.
func TestLongPauseIsNamedAndHidesNoGoodput(t *testing.T) {
	q := question(t)
	for i := range q.Trace.Requests[150:] {
		q.Trace.Requests[150+i].Arrival += 100 * time.Hour
	}
	if got := answer(t, q); *got.Best.Goodput == 0 || !strings.Contains(strings.Join(got.Warnings, ""), "One pause of 100h") {
		t.Errorf("%s %q", got.Conclusion, got.Warnings)
	}
}
