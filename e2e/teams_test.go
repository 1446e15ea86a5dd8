package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

const teamsFile = `version: 1
tenants:
  - name: search
    keys: [hush-search]
  - name: <ads & "more">
    keys: [hush-ads]
  - name: narrow
    keys: [hush-narrow]
    max_concurrent: 2
  - name: thrifty
    keys: [hush-thrifty]
    tokens_per_minute: 120
`

// withKey is a client of the router that presents another key.
func withKey(t *testing.T, r *harness.Router, key string) *harness.Client {
	client := harness.NewClient(t, r.URL)
	client.Key = key
	return client
}

func teamsRouter(t *testing.T, c *harness.Cluster, flags ...string) *harness.Router {
	path := harness.WriteFile(t, t.TempDir(), "teams.yaml", teamsFile)
	return c.Router(append(flags, "--tenants-file="+path, "--admin-key=hush-admin", defaultPlacement)...)
}

func TestTeamsHaveTheirOwnCachesAndBills(t *testing.T) {
	t.Parallel()
	const ads = `<ads & "more">`
	c := harness.New(t)
	c.Prefill()
	c.Decode()
	r := teamsRouter(t, c, "--api-key=hush-plain", "--log-format=json")

	billed := map[string]int{}
	for _, step := range []struct {
		key, salt string
		hits      bool
	}{
		{"hush-search", "", false}, {"hush-search", "", true}, {"hush-search", "s", false}, {"hush-search", "s", true},
		{"hush-ads", "", false}, {"hush-ads", "s", false}, {"hush-ads", "search", false}, {"hush-ads", "\x00search\x00", false},
		{"hush-plain", "", false}, {"hush-plain", "search", false}, {"hush-plain", "\x00search\x00", false}, {"hush-plain", "", true},
	} {
		request := harness.Completion(harness.Prompt(1, 100), 5, harness.JSON{"cache_salt": step.salt, "request_id": step.key[len("hush-"):]})
		cached := withKey(t, r, step.key).Complete(request).Usage.Details.CachedTokens
		if (cached > 0) != step.hits {
			t.Errorf("%+v: %d tokens were cached", step, cached)
		}
		billed[step.key] += cached
	}
	page := r.Metrics()
	for team, key := range map[string]string{"search": "hush-search", ads: "hush-ads"} {
		for kind, want := range map[string]int{"prompt": 400, "cached": billed[key], "generated": 20} {
			if got := page.Sum("baton_tenant_tokens_total", "tenant="+team, "kind="+kind); got != float64(want) {
				t.Errorf("%s is billed %v %s tokens, not %d", team, got, kind, want)
			}
		}
	}
	if got := page.Sum("baton_tenant_tokens_total", "tenant=narrow"); got != 0 {
		t.Errorf("a team that sent nothing is billed %v tokens", got)
	}

	var timeline struct{ Tenant string }
	if r.Call(http.MethodGet, "/admin/requests/ads", nil, &timeline); timeline.Tenant != ads {
		t.Errorf("the timeline names the team %q", timeline.Tenant)
	}
	for key, route := range map[string]string{"hush-search": "GET /admin/workers", "hush-admin": "GET /v1/models", "": "GET /v1/models"} {
		if got := statusWith(t, route, r.URL, "Authorization: Bearer "+key); !denied(got) {
			t.Errorf("%s with the key %q: status %d", route, key, got)
		}
	}
	r.Stop()
	logged := map[string]int{}
	for line := range strings.Lines(r.Output()) {
		var record struct {
			Tenant string
			Tokens int `json:"completion_tokens"`
		}
		if err := json.Unmarshal([]byte(line), &record); err != nil || strings.Contains(line, "hush-") {
			t.Errorf("a log line is damaged or has a key: %s", line)
		}
		logged[record.Tenant] += record.Tokens
	}
	if logged["search"] != 20 || logged[ads] != 20 {
		t.Errorf("the log bills %v", logged)
	}
}

// retryAfter fails the test unless err is a 429 about a limit, and returns its seconds.
func retryAfter(t *testing.T, err error, limit string) int {
	t.Helper()
	refusal, ok := errors.AsType[*harness.StatusError](err)
	if !ok || refusal.Code != http.StatusTooManyRequests || !strings.Contains(refusal.Body, limit) || !strings.Contains(refusal.Body, "each router") {
		t.Fatalf("got %v, want a 429 about %s", err, limit)
	}
	seconds, err := strconv.Atoi(refusal.Header.Get("Retry-After"))
	if err != nil || seconds < 1 {
		t.Fatalf("Retry-After is %q", refusal.Header.Get("Retry-After"))
	}
	return seconds
}

func TestATeamsLimitsStopOnlyThatTeam(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Decode("--max-total-tokens=65536")
	r := teamsRouter(t, c)
	search, narrow, thrifty := withKey(t, r, "hush-search"), withKey(t, r, "hush-narrow"), withKey(t, r, "hush-thrifty")
	small := harness.Completion(harness.Prompt(1, 10), 4)
	try := func(client *harness.Client, n int, fields ...harness.JSON) error {
		_, err := client.Try(t.Context(), harness.Completion(harness.Prompt(1, 10), n, fields...))
		return err
	}

	long := narrow.Begin(t.Context(), harness.Completion(harness.Prompt(2, 10), 30000, streamed(), harness.JSON{"n": 2}))
	harness.Await(t, "the long request runs", func() bool { return long.Received() > 0 })
	retryAfter(t, try(narrow, 4), "max_concurrent")
	retryAfter(t, try(narrow, 4, streamed()), "max_concurrent")
	search.Complete(small)
	long.Cancel()
	harness.Eventually(t, func() error { return try(narrow, 4) })
	narrow.Complete(harness.Completion(nil, 4, harness.JSON{"prompt": []string{"a", "b", "c", "d", "e"}}))
	if err := try(narrow, 4, harness.JSON{"n": 3}); statusOf(err) != http.StatusBadRequest {
		t.Errorf("more choices than the team may ever run: %v", err)
	}

	if err := try(thrifty, 100, harness.JSON{"n": 4}); statusOf(err) != http.StatusBadRequest {
		t.Errorf("more tokens than the team ever has: %v", err)
	}
	// One long answer is served, and its 610 tokens are then waited off at 2 a second.
	thrifty.Complete(harness.Completion(harness.Prompt(1, 10), 600))
	if seconds := retryAfter(t, try(thrifty, 4), "tokens_per_minute"); seconds < 120 || seconds > 253 {
		t.Errorf("Retry-After is %d", seconds)
	}
	search.Complete(small)

	page := r.Metrics()
	if page.Sum("baton_tenant_requests_total", "tenant=thrifty", "outcome=limited") != 2 ||
		page.Sum("baton_slo_requests_total", "result=unserved")+page.Sum("baton_requests_total", "outcome=refused") != 0 {
		t.Error("a team's own limits were not counted as such")
	}
	c.AwaitClean()
}

func TestOpenEndedChoicesCannotOutrunATeamsTokens(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Decode()
	r := teamsRouter(t, c)
	chat := harness.JSON{"messages": []harness.JSON{{"role": "user", "content": "hi"}}, "n": 8, "ignore_eos": true}
	_, err := withKey(t, r, "hush-thrifty").Do(t.Context(), http.MethodPost, "/v1/chat/completions", chat)
	if statusOf(err) != http.StatusBadRequest || !strings.Contains(err.Error(), "set max_tokens") {
		t.Errorf("got %v", err)
	}
	// Left alone, they would make 8 times the pool's 4,096.
	if got := r.Metrics().Sum("baton_tenant_tokens_total", "kind=generated"); got < 120 || got > harness.PoolTokens {
		t.Errorf("%v tokens were generated", got)
	}
	c.AwaitClean()
}

func TestATeamCannotClaimABetterPriority(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Decode("--max-running-requests=1", "--max-total-tokens=32768")
	path := harness.WriteFile(t, t.TempDir(), "teams.yaml", `version: 1
tenants: [{name: bulk, keys: [bulk], best_priority: 5}]`)
	r := c.Router("--tenants-file="+path, "--admin-key=admin", "--log-format=json", defaultPlacement)
	bulk := withKey(t, r, "bulk")
	blocker := bulk.Begin(t.Context(), harness.Completion(harness.Prompt(1, 10), 30000, streamed()))
	harness.Await(t, "the only slot is taken", func() bool { return blocker.Received() > 0 })

	// The last would pass the others, were its claim believed.
	var waiting []*harness.Pending
	for i, priority := range []int{5, 5, 5, math.MinInt32} {
		fields := harness.JSON{"priority": priority, "request_id": fmt.Sprint("turn-", i)}
		waiting = append(waiting, bulk.Begin(t.Context(), harness.Completion(harness.Prompt(2, 10), 50, fields)))
		harness.Await(t, "it waits", func() bool { return r.Metrics().Sum("baton_tenant_active_requests") == float64(i+2) })
	}
	blocker.Cancel()
	for _, p := range waiting {
		result(t, p)
	}
	r.Stop()
	if log := r.Output(); strings.Index(log, `"turn-3"`) < strings.Index(log, `"turn-1"`) {
		t.Errorf("the last request went ahead:\n%s", log)
	}
}

func TestKeysRotateUnderLoadAndAMistakeChangesNothing(t *testing.T) {
	t.Parallel()
	c, dir := harness.New(t), t.TempDir()
	save := func(keys string) (apiKeys, teams string) {
		return harness.WriteFile(t, dir, "keys", "plain-"+strings.ReplaceAll(keys, ", ", "\nplain-")),
			harness.WriteFile(t, dir, "teams.yaml", fmt.Sprintf("version: 1\ntenants:\n  - name: search\n    keys: [%s]\n", keys))
	}
	apiKeys, teams := save("old")
	adminKeys := harness.WriteFile(t, dir, "admin", "# operators\nadmin\nspare\n")
	r := c.Router("--api-key-file="+apiKeys, "--tenants-file="+teams, "--admin-key-file="+adminKeys, defaultPlacement)
	r.AdminKey = "spare"
	c.Decode()
	await := func(want int, keys ...string) {
		t.Helper()
		for _, key := range keys {
			harness.Await(t, fmt.Sprint(key, " gets ", want), func() bool {
				return statusWith(t, "GET /v1/models", r.URL, "Authorization: Bearer "+key) == want
			})
		}
	}
	request := harness.Completion(harness.Prompt(1, 20), 20, streamed())
	cases := []harness.Case{{Request: request, Want: withKey(t, r, "old").Complete(request)}}

	before := withKey(t, r, "old").StartLoad(2, cases)
	save("old, new")
	await(http.StatusOK, "new", "plain-new", "plain-old")
	after, plain := withKey(t, r, "new").StartLoad(1, cases), withKey(t, r, "plain-new").StartLoad(1, cases)
	before.AwaitMore(2)
	completedBefore, _ := before.Stop()
	save("new")
	await(http.StatusUnauthorized, "old", "plain-old")

	harness.WriteFile(t, dir, "keys", "")
	harness.WriteFile(t, dir, "teams.yaml", "version: 1\ntenants:\n  - name: search\n    keys: [hush-next]\n    weight: -1\n")
	harness.Await(t, "both files are refused", func() bool { return r.Metrics().Sum("baton_access_file_valid") == 1 })
	await(http.StatusUnauthorized, "", "hush-next")
	after.AwaitMore(2)
	plain.AwaitMore(2)
	completedAfter, _ := after.Stop()
	plain.Stop()
	if got, want := r.Metrics().Sum("baton_tenant_tokens_total", "kind=generated"), 20*(1+completedBefore+completedAfter); got != float64(want) {
		t.Errorf("the team is billed %v tokens, not %d", got, want)
	}
	if status, output := harness.Run(t, nil, "status", "--url="+r.URL, "--admin-key-file="+adminKeys); status != 0 {
		t.Errorf("baton status with a file of two keys: %s", output)
	}
	if log := r.Output(); strings.Count(log, "teams.yaml: line 5: weight") != 1 || strings.Contains(log, "hush") {
		t.Errorf("the mistake is not logged once, without its key:\n%s", log)
	}
	refused(t, []string{"router", noEtcd(t), "--port=0", "--tenants-file=" + teams}, "--tenants-file", "line 5")
	refused(t, []string{"router", noEtcd(t), "--port=0", "--api-key-file=" + apiKeys}, "--api-key-file", "blank")
}

func TestUpPassesOnTheTenantsFile(t *testing.T) {
	t.Parallel()
	r := up(t, nil, "--prefill=0", "--tenants-file="+harness.WriteFile(t, t.TempDir(), "teams.yaml", teamsFile))
	if got := statusWith(t, "GET /admin/workers", r.URL); got != http.StatusForbidden || !strings.Contains(r.Stdout(), "Authorization: Bearer") {
		t.Errorf("admin routes give %d, and the curl line is %s", got, r.Stdout())
	}
	status, output := harness.Run(t, nil, "bench", "--url="+r.URL, "--api-key=hush-search", "--requests=2", "--input-tokens=16", "--output-tokens=4")
	if got := r.Metrics().Sum("baton_tenant_tokens_total", "tenant=search", "kind=generated"); status != 0 || got < 8 {
		t.Errorf("baton bench was billed %v tokens: %s", got, output)
	}
}

func TestOfflineWorkHasItsOwnFigures(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	d := c.Decode("--max-total-tokens=32768")
	r := c.Router(defaultPlacement, "--slo-ttft=1us")
	flex := harness.JSON{"service_tier": "flex"}
	r.Complete(harness.Completion(harness.Prompt(1, 10), 5, flex))
	long := r.Begin(t.Context(), harness.Completion(harness.Prompt(2, 10), 30000, flex, streamed()))
	harness.Await(t, "the offline gauge counts it", func() bool {
		return long.Received() > 0 && d.Metrics().Sum("baton_offline_running_requests") == 1
	})
	long.Cancel()
	c.AwaitClean()

	page := r.Metrics()
	for family, want := range map[string]float64{
		"baton_offline_time_to_first_token_seconds": 2, "baton_time_to_first_token_seconds": 0, "baton_slo_requests_total": 0,
	} {
		if got := page.Sum(family); got != want {
			t.Errorf("%s is %v, not %v", family, got, want)
		}
	}
	if got := d.Metrics().Sum("baton_stage_duration_seconds"); got != 0 {
		t.Errorf("the worker recorded %v stages of offline work", got)
	}
	if page.Families["baton_tenant_tokens_total"] != nil || !strings.Contains(r.Output(), "service_tier=flex") {
		t.Error("a router with no teams has their families, or the log does not name the tier")
	}
}
