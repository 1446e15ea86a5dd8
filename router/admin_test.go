package router

import (
	"crypto/tls"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/cluster/auth"
	"github.com/baton-serving/baton/internal/cluster/auth/authtest"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/observe/adminapi"
)

func TestReadinessAndMissingWorkers(t *testing.T) {
	t.Parallel()
	c := newCluster(t, func(cfg *Config) { cfg.MinDecode = 2 })
	c.get("/health").json()
	c.post(chatPath, chatting(nil)).refused(503, "no decode worker")
	equal(t, at(c.get("/v1/models").json(), "data"), []any{})

	c.add(discovery.Prefill)
	c.post(chatPath, chatting(nil)).refused(503, "no decode worker", "tiny")
	c.add(discovery.Decode)
	c.get("/ready").refused(503, "1 of 2 decode")
	c.add(discovery.Decode)
	c.get("/ready").json()
}

func TestSeveralModels(t *testing.T) {
	t.Parallel()
	c, p, d := pair(t)
	other := c.add(discovery.Decode, func(w *worker) { w.Description.Model.Name = "org/other" })
	c.post(completionsPath, obj{"prompt": "a"}).refused(400, "model", "org/other, tiny")
	equal(t, at(c.post(completionsPath, obj{"prompt": "a", "model": "org/other"}).json(), "model"), "org/other")
	equal(t, []int{len(p.Attempts()), len(d.Attempts()), len(other.Attempts())}, []int{0, 0, 1})
	equal(t, at(c.get("/v1/models/org/other").json(), "id"), "org/other")
}

func TestWorkersPairOnlyOnEqualFingerprints(t *testing.T) {
	t.Parallel()
	for field, change := range map[string]func(*worker){
		"weights":           func(w *worker) { w.Description.Model.Fingerprint.Weights = "other" },
		"position_encoding": func(w *worker) { w.Description.Model.Fingerprint.PositionEncoding = "yarn" },
		"page_size":         func(w *worker) { w.Description.Capacity.PageSize = 32 },
	} {
		c := newCluster(t)
		stranger, d := c.add(discovery.Prefill, change), c.add(discovery.Decode)
		c.post(completionsPath, obj{"prompt": "a"}).json()
		equal(t, len(stranger.Attempts()), 0)
		equal(t, [][]string{c.view(stranger).Mismatch, c.view(d).Mismatch}, [][]string{{field}, {field}})
	}
}

func TestWorkerWithUnusableFilesSaysWhy(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	d := c.register(discovery.Decode, func(w *worker) { w.Files["tokenizer.json"] = []byte("{") })
	c.awaitState(d, adminapi.Unreachable)
	c.post(completionsPath, obj{"prompt": "a"}).refused(503, d.ID, "tokenizer.json")
}

func TestCordonAndDrain(t *testing.T) {
	t.Parallel()
	c, p, d := pair(t)
	command := func(w *worker, verb string) any {
		return at(c.post("/admin/workers/"+w.ID+"/"+verb, nil).json(), "state")
	}
	equal(t, command(d, "cordon"), "cordoned")
	c.post(completionsPath, obj{"prompt": "a"}).refused(503, "1 cordoned")
	equal(t, c.metric("baton_requests_total", "refused"), 1)
	equal(t, command(d, "uncordon"), "ready")
	equal(t, command(p, "drain"), "draining")
	c.post(completionsPath, obj{"prompt": "a"}).json()
	equal(t, len(p.Attempts()), 0)
	c.post("/admin/workers/nobody/drain", nil).refused(404, "nobody")
}

func TestOneTimelineFeedsReplyHistoryAndLog(t *testing.T) {
	t.Parallel()
	const secret = "a private question"
	gate, c := newGate(2), newCluster(t, alwaysSplit)
	p, d := c.add(discovery.Prefill, saying(t, "its answer")), c.add(discovery.Decode, saying(t, "its answer"), gate.guard)
	done := make(chan answer)
	go func() {
		done <- c.post(completionsPath, obj{"prompt": secret, "stream": true, "return_timings": true}, "x-request-id", "a/<b>")
	}()
	await(t, "the prefill to end", func() bool { return len(p.Attempts()) == 1 && c.view(p).InFlight == 0 })
	c.awaitTokens(2)
	running := admin[adminapi.Request](c, "/admin/requests/a%2F%3Cb%3E")
	open := slices.DeleteFunc(running.Stages, func(s adminapi.Stage) bool { return !s.Open })
	equal(t, []any{running.Outcome, len(open), open[0].Stage, open[0].Worker}, []any{"running", 1, "decode_forward", d.ID})
	gate.open()

	answer := <-done
	equal(t, answer.header.Get("x-request-id"), "a/<b>")
	chunks := answer.chunks()
	last := chunks[len(chunks)-1]
	equal(t, at(last, "choices.0.finish_reason"), "stop")
	equal(t, slices.Sorted(slices.Values(stagesOf(last))),
		[]string{"decode_forward", "decode_transfer", "prefill_forward", "prefill_transfer", "router_queue", "tokenize"})

	requests := admin[adminapi.Requests](c, "/admin/requests")
	equal(t, requests.Recent[0].Timings, at(last, "timings"))
	equal(t, requests.Slowest, requests.Recent)
	var line any
	for text := range strings.Lines(c.log.String()) {
		if strings.Contains(text, "request finished") {
			must(t, json.Unmarshal([]byte(text), &line))
		}
	}
	equal(t, []any{at(line, "id"), len(at(line, "seconds").(obj))}, []any{"a/<b>", 6})
	if seen := c.log.String() + string(c.get("/admin/requests").body); strings.Contains(seen, secret) || strings.Contains(seen, "its answer") {
		t.Errorf("text was kept: %s", seen)
	}
}

func TestTraceShowsSharedPrefixes(t *testing.T) {
	t.Parallel()
	c, _, _ := pair(t)
	for _, request := range []obj{
		{"prompt": make([]int, 1100)}, {"prompt": append(make([]int, 512), 1)}, {"prompt": make([]int, 512), "cache_salt": "other"},
	} {
		c.post(completionsPath, with(request, obj{"max_tokens": 2})).json()
	}
	var got [][]any
	for text := range strings.Lines(string(c.get("/admin/requests?format=trace").body)) {
		var line adminapi.TraceLine
		must(t, json.Unmarshal([]byte(text), &line))
		got = append(got, []any{line.InputLength, line.OutputLength, line.HashIDs})
	}
	equal(t, got, [][]any{{1100, 2, []int{0, 1, 2}}, {513, 2, []int{0, 3}}, {512, 2, []int{4}}})
}

func TestKeys(t *testing.T) {
	t.Parallel()
	bearer := func(key string) []string { return []string{"Authorization", "bearer " + key} }
	c := newCluster(t, func(cfg *Config) { cfg.APIKey, cfg.AdminKey = "client-key", "operator-key" })
	c.add(discovery.Decode)
	for _, wrong := range [][]string{nil, bearer("client-ke"), bearer("operator-key"), {"Authorization", "Basic client-key"}} {
		for _, path := range []string{chatPath, completionsPath, "/generate", "/tokenize", "/detokenize"} {
			c.post(path, obj{}, wrong...).refused(401)
		}
		for _, path := range []string{"/v1/models", "/model_info", "/server_info"} {
			c.get(path, wrong...).refused(401)
		}
	}
	c.post(completionsPath, obj{"prompt": "a"}, bearer("client-key")...).json()
	c.get("/admin/requests", bearer("client-key")...).refused(401)
	c.post("/flush_cache", nil, bearer("client-key")...).refused(401)
	c.get("/ready").json()
	if strings.Contains(c.log.String(), "-key") {
		t.Errorf("a key was logged: %s", c.log.String())
	}

	c = newCluster(t, func(cfg *Config) { cfg.APIKey = "client-key" })
	c.get("/admin/workers", bearer("client-key")...).refused(403, "--admin-key")
}

func TestAdminRoutesRefuseOtherPages(t *testing.T) {
	t.Parallel()
	c := newCluster(t, func(cfg *Config) { cfg.AllowedHosts = []string{"Baton.example"} })
	for _, headers := range [][]string{
		{"Origin", "http://other.example"}, {"Origin", "null"}, {"Origin", "http://127.0.0.1:1"},
		{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"},
		{"Host", "rebound.example", "Origin", "http://rebound.example"}, {"Host", "localhost.example"},
	} {
		c.post("/flush_cache", nil, headers...).refused(403)
		c.get("/admin/workers", headers...).refused(403)
	}
	for _, headers := range [][]string{
		{"Origin", c.url}, {"Sec-Fetch-Site", "same-origin"},
		{"Host", "localhost:8000"}, {"Host", "[::1]:8000"}, {"Host", "router"}, {"Host", "baton.default.svc"}, {"Host", "baton.example:80"},
	} {
		c.post("/flush_cache", nil, headers...).json()
	}
}

func TestAdminPortTakesOperatorRoutesOffTheClientPort(t *testing.T) {
	t.Parallel()
	c := newCluster(t, func(cfg *Config) { cfg.AdminAddress = "127.0.0.1:0" })
	for _, path := range []string{"/admin/workers", "/metrics", "/metrics/vllm"} {
		c.get(path).refused(404)
		equal(t, c.do(http.MethodGet, c.adminURL+path, nil).status, 200)
	}
}

func TestTLS(t *testing.T) {
	t.Parallel()
	files := authtest.Certificate(t)
	c := newCluster(t, func(cfg *Config) { cfg.TLSCertFile, cfg.TLSKeyFile = files.Cert, files.Key })
	roots, err := auth.ReadAuthority(files.CA)
	must(t, err)
	c.client.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	c.add(discovery.Decode)
	equal(t, strings.HasPrefix(c.url, "https://"), true)
	c.post(completionsPath, obj{"prompt": "a", "stream": true}).chunks()
}
