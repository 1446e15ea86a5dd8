package metrics

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/observe/stage"
)

func TestEachTeamIsBilledItsOwnTokens(t *testing.T) {
	const odd = "a\"b\\c}"
	r := testRouter(t, RouterConfig{Access: oneTeam{}})
	m := r.Model("m")
	m.Begin(Arrival{Tenant: odd}).End(Result{Outcome: Stop, PromptTokens: 100, CachedTokens: 32, GeneratedTokens: 20})
	m.Begin(Arrival{Tenant: odd, Offline: true}).End(Result{Outcome: Cancelled, PromptTokens: 10, GeneratedTokens: 2})
	m.Begin(Arrival{Tenant: odd}).End(Result{Outcome: Limited, PromptTokens: 1000})
	m.Begin(Arrival{Tenant: odd})
	m.Begin(Arrival{}).End(Result{Outcome: Stop, PromptTokens: 7})
	expect(t, scrape(t, "baton", r), map[string]float64{
		"baton_tenant_tokens_total kind=prompt": 110, "baton_tenant_tokens_total kind=cached tenant=" + odd: 32,
		"baton_tenant_tokens_total kind=generated tenant=" + odd: 22, "baton_tenant_tokens_total tenant=idle": 0,
		"baton_tenant_requests_total outcome=limited": 1, "baton_tenant_requests_total": 3, "baton_tenant_active_requests": 1,
		"baton_prompt_tokens_total": 117, "baton_access_file_valid flag=tenants-file": 1,
	})
}

func TestNoTeamUsesUpAnothersCustomLabels(t *testing.T) {
	r := testRouter(t, RouterConfig{CustomLabels: []string{"app"}, MaxCustomValues: 2})
	for i := range 5 {
		r.Model("m").Begin(Arrival{Tenant: "greedy", CustomLabels: fmt.Sprintf(`{"app": %d}`, i)}).End(Result{Outcome: Stop})
	}
	r.Model("m").Begin(Arrival{Tenant: "late", CustomLabels: `{"app": "mine"}`}).End(Result{Outcome: Stop})
	expect(t, scrape(t, "baton", r), map[string]float64{"baton_requests_total app=mine": 1, "baton_requests_total app=other": 3})
}

func TestAHeaderThatWouldLabelNothingIsRefused(t *testing.T) {
	with, without := testRouter(t, RouterConfig{CustomLabels: []string{"app"}}), testRouter(t, RouterConfig{})
	for header, want := range map[string][2]string{
		``: {}, `{}`: {}, `{"app": null}`: {}, `{"app": 7, "theirs": []}`: {},
		`app=search`:        {"JSON object", "JSON object"},
		`{"app": "a"} more`: {"JSON object", "JSON object"},
		`null`:              {"JSON object", "JSON object"},
		`["a"]`:             {"JSON object", "JSON object"},
		`{"app": ["a"]}`:    {`give "app" a string`},
		`{"ap": "a"}`:       {"which are: app"},
	} {
		for i, r := range []*Router{with, without} {
			if err := r.CheckCustomLabels(header); (err == nil) != (want[i] == "") || !strings.Contains(fmt.Sprint(err), want[i]) {
				t.Errorf("%s on router %d: got %v", header, i, err)
			}
		}
	}
}

func TestOfflineWorkIsBilledAndInNoOrdinaryLatency(t *testing.T) {
	r := testRouter(t, RouterConfig{})
	waited := stage.Span{Role: stage.Router, Stage: stage.RouterQueue, Duration: time.Hour, WaitedFor: stage.BatchSlots}
	for _, outcome := range []Outcome{Stop, Refused} {
		q := r.Model("m").Begin(Arrival{Offline: true})
		q.FirstToken(time.Hour)
		q.Tokens(9, time.Minute)
		q.End(Result{
			Outcome: outcome, GeneratedTokens: 10, E2E: time.Hour, TPOT: time.Second, SLOTTFT: time.Second, PredictedTTFT: time.Second,
			Spans: []stage.Span{waited, span(stage.Decode, stage.DecodeForward, 5)},
		})
	}
	want := map[string]float64{"baton_offline_time_to_first_token_seconds_count": 2, "baton_generation_tokens_total": 20}
	want["baton_requests_total outcome=refused"], want["baton_requests_total outcome=deferred"] = 0, 1
	for family := range strings.FieldsSeq(`time_to_first_token_seconds_count inter_token_latency_seconds_count time_per_output_token_seconds_count
		request_duration_seconds_count request_phase_seconds_count stage_duration_seconds_count stage_wait_seconds_total
		prediction_error_ratio_count slo_requests_total`) {
		want["baton_"+family] = 0
	}
	expect(t, scrape(t, "baton", r), want)
}

func TestOnlyTheClustersOwnFaultsMissTheSLO(t *testing.T) {
	r := testRouter(t, RouterConfig{})
	for _, result := range []Result{
		{Outcome: Limited},
		{Outcome: Interrupted},
		{Outcome: Stop, TPOT: time.Second, Spans: []stage.Span{span(stage.Router, stage.Paused, 9000)}},
		{Outcome: Stop, TPOT: time.Second, Spans: []stage.Span{span(stage.Router, stage.SlowClient, 9000)}},
		{Outcome: Stop, TPOT: time.Second},
	} {
		result.SLOTPOT = time.Millisecond
		r.Model("m").Begin(Arrival{}).End(result)
	}
	expect(t, scrape(t, "baton", r), map[string]float64{
		"baton_slo_requests_total": 1, "baton_slo_requests_total result=tpot": 1, "baton_requests_total outcome=refused": 0,
	})
	expect(t, scrape(t, "sglang", r), map[string]float64{"sglang:num_aborted_requests_total": 1})
}

func TestPausedAndOfflineGaugesHaveSGLangsNames(t *testing.T) {
	r := testRouter(t, RouterConfig{Snapshot: func() []ModelSnapshot { return []ModelSnapshot{{Model: "m", Pausing: true, Paused: 4}} }})
	w := plainWorker(stage.Decode, &WorkerSnapshot{Running: 5, RunningOffline: 3})
	expect(t, scrape(t, "baton", r, w), map[string]float64{"baton_paused": 1, "baton_paused_requests": 4, "baton_offline_running_requests": 3})
	expect(t, scrape(t, "sglang", r, w), map[string]float64{"sglang:num_paused_reqs": 4, "sglang:num_running_reqs_offline_batch": 3})
}
