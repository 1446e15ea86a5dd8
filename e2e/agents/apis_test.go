package agents

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/observe/adminapi"
)

// An api is Responses or Messages.
type api struct {
	path string
	// keyHeader and keyPrefix are how its clients present a key.
	keyHeader, keyPrefix string
	ask                  func(text string) harness.JSON
	// lastEvent ends a stream that has succeeded, and limited is in the body of a 429.
	lastEvent, limited string
}

var apis = []api{
	{
		path: "/v1/responses", keyHeader: "Authorization", keyPrefix: "Bearer ", lastEvent: "response.completed", limited: `"code"`,
		ask: func(text string) harness.JSON {
			return harness.JSON{"model": harness.ModelName, "input": text, "max_output_tokens": 16}
		},
	},
	{
		path: "/v1/messages", keyHeader: "x-api-key", lastEvent: "message_stop", limited: `"rate_limit_error"`,
		ask: func(text string) harness.JSON {
			return with(asking(text), harness.JSON{"model": harness.ModelName, "max_tokens": 16})
		},
	},
}

func eachAPI(t *testing.T, test func(*testing.T, api)) {
	t.Parallel()
	for _, a := range apis {
		t.Run(strings.TrimPrefix(a.path, "/v1/"), func(t *testing.T) {
			t.Parallel()
			test(t, a)
		})
	}
}

// A reply is a response whose body may still be on its way.
type reply struct {
	status int
	header http.Header
	body   io.Reader
}

func (a api) post(t *testing.T, r *harness.Router, key string, body harness.JSON) reply {
	t.Helper()
	data, err := json.Marshal(body)
	must(t, err)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, r.URL+a.path, bytes.NewReader(data))
	must(t, err)
	request.Header.Set(a.keyHeader, a.keyPrefix+key)
	response, err := (&http.Client{Timeout: harness.Patience}).Do(request)
	must(t, err)
	t.Cleanup(func() { response.Body.Close() })
	return reply{response.StatusCode, response.Header, response.Body}
}

// read returns the whole body, which must come with the given status.
func (r reply) read(t *testing.T, status int) string {
	t.Helper()
	body, err := io.ReadAll(r.body)
	must(t, err)
	if r.status != status {
		t.Fatalf("status %d, want %d: %s", r.status, status, body)
	}
	return string(body)
}

// outline reads a stream, and returns the types of its events and the text of its deltas.
// A run of deltas counts as one event, because tokens come in groups of any size.
func (r reply) outline(t *testing.T) (types []string, text string) {
	t.Helper()
	for line := range strings.Lines(r.read(t, http.StatusOK)) {
		data, isData := strings.CutPrefix(line, "data: ")
		if !isData {
			continue
		}
		var event struct {
			Type  string
			Delta any
		}
		must(t, json.Unmarshal([]byte(data), &event))
		types = append(types, event.Type)
		if fields, isObject := event.Delta.(harness.JSON); isObject {
			event.Delta = fields["text"]
		}
		piece, _ := event.Delta.(string)
		text += piece
	}
	return slices.Compact(types), text
}

func (a api) wantLimited(t *testing.T, r *harness.Router, key, limit string) {
	t.Helper()
	for _, stream := range []bool{false, true} {
		refusal := a.post(t, r, key, with(a.ask("Hi"), harness.JSON{"stream": stream}))
		body := refusal.read(t, http.StatusTooManyRequests)
		seconds, _ := strconv.Atoi(refusal.header.Get("Retry-After"))
		if !strings.Contains(body, limit) || !strings.Contains(body, a.limited) || seconds < 1 {
			t.Errorf("Retry-After is %d, and the body %s", seconds, body)
		}
	}
}

func TestAStreamKeepsItsTeamsSlotAndItsEventsAcrossAKilledWorker(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		model := hermes.tideLoop()
		c := harness.New(t)
		c.Model = model.Write(t)
		c.Prefill()
		doomed, gate := c.Gated(model.Token(" hours."))
		r := c.Router(withTeams(t)...)

		request := with(a.ask(clockResult), harness.JSON{"stream": true})
		struck := a.post(t, r, "narrow", request)
		harness.Await(t, "the answer is held", gate.Holding)
		a.wantLimited(t, r, "narrow", "max_concurrent")
		a.post(t, r, "client", a.ask(tideResult)).read(t, http.StatusOK)

		heir := c.Decode()
		doomed.Kill()
		types, text := struck.outline(t)
		record := settled(t, r).Recent[0]
		if record.Attempts < 2 || record.DecodeWorker != heir.ID || record.Route != a.path || record.Tenant != "narrow" {
			t.Errorf("the record is %+v", record)
		}
		calmTypes, calmText := a.post(t, r, "narrow", request).outline(t)
		if text != finalAnswer || calmText != text || !slices.Equal(types, calmTypes) || types[len(types)-1] != a.lastEvent {
			t.Errorf("got %q in %v,\nand undisturbed %q in %v", text, types, calmText, calmTypes)
		}
		c.AwaitClean()
	})
}

func TestTeamsAreKeptApartBilledAndLimited(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		r := serve(t, hermes.tideLoop(), withTeams(t)...)
		request := a.ask(strings.Repeat(question, 5))
		a.post(t, r, "wrong", request).read(t, http.StatusUnauthorized)

		var billed adminapi.Request
		for _, step := range []struct {
			key  string
			hits bool
		}{{"client", false}, {"narrow", false}, {"narrow", true}, {"client", true}} {
			a.post(t, r, step.key, request).read(t, http.StatusOK)
			record := settled(t, r).Recent[0]
			if (record.CachedTokens > 0) != step.hits || record.PrefillWorker == "" {
				t.Errorf("%+v: the record is %+v", step, record)
			}
			if step.key == "narrow" {
				billed.PromptTokens += record.PromptTokens
				billed.CachedTokens += record.CachedTokens
				billed.CompletionTokens += record.CompletionTokens
			}
		}
		page := r.Metrics()
		for kind, want := range map[string]int{"prompt": billed.PromptTokens, "cached": billed.CachedTokens, "generated": billed.CompletionTokens} {
			if got := page.Sum("baton_tenant_tokens_total", "tenant=narrow", "kind="+kind); got != float64(want) || want == 0 {
				t.Errorf("the team is billed %v %s tokens, not %d", got, kind, want)
			}
		}

		exhaustThrifty(t, r, harness.ModelName)
		a.wantLimited(t, r, "thrifty", "tokens_per_minute")
		a.post(t, r, "narrow", request).read(t, http.StatusOK)
	})
}
