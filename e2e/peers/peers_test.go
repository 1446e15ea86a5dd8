//go:build peers

package peers_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/e2e/peers"
	"github.com/baton-serving/baton/internal/model/modeltest"
	"github.com/baton-serving/baton/internal/testkit/standin"
)

const outputTokens = 12

// setup is a router in front of stand-ins, and one more stand-in to compare with.
type setup struct {
	router, direct *harness.Client
	// prefill has no URL unless the requests are split.
	prefill, decode standin.Control
}

// ignoredFields are those that a router adds to a request although its engine does not know them.
var ignoredFields = []string{"no_stop_trim", "return_hidden_states", "separate_reasoning", "stream_reasoning"}

func model() standin.Config { return standin.Config{Model: modeltest.Dir("llama")} }

type engine interface {
	http.Handler
	Close()
}

func serve(t *testing.T, e engine, err error) string {
	t.Helper()
	must(t, err)
	server := httptest.NewServer(e)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
		e.Close()
	})
	return server.URL
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, kind peers.Kind, fleet peers.Fleet, direct string, flags ...string) *setup {
	s := &setup{
		router: harness.NewClient(t, peers.Start(t, kind, fleet, flags...).URL),
		direct: harness.NewClient(t, direct),
		decode: standin.Control{URL: fleet.Decode[0]},
	}
	if len(fleet.Prefill) > 0 {
		s.prefill.URL = fleet.Prefill[0].URL
	}
	return s
}

func (s *setup) split() bool { return s.prefill.URL != "" }

func (s *setup) engines() []standin.Control {
	if s.split() {
		return []standin.Control{s.prefill, s.decode}
	}
	return []standin.Control{s.decode}
}

func request(fields harness.JSON) harness.JSON {
	body := harness.JSON{"model": harness.ModelName, "temperature": 0, "max_tokens": outputTokens, "ignore_eos": true}
	maps.Copy(body, fields)
	return body
}

func (s *setup) check(t *testing.T) {
	prompt := strings.Repeat("One two three. ", 10)
	routes := map[string]harness.JSON{
		"/v1/completions":      {"prompt": prompt},
		"/v1/chat/completions": {"messages": []harness.JSON{{"role": "user", "content": prompt}}},
	}
	for path, fields := range routes {
		for _, stream := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s stream=%v", path[len("/v1/"):], stream), func(t *testing.T) {
				body := request(fields)
				body["stream"] = stream
				if got, want := text(t, s.router, path, body), text(t, s.direct, path, body); got != want || len(want) < outputTokens-1 {
					t.Errorf("through the router the text is %q, and from an engine alone %q", got, want)
				}
			})
		}
	}
	t.Run("the prompts are computed in the right place", s.checkWork)
	t.Run("a client that goes frees the pages", s.checkCancel)
	t.Run("the engines have no complaint", s.checkComplaints)
}

func (s *setup) checkWork(t *testing.T) {
	decode, err := s.decode.State()
	must(t, err)
	// Each of a router's health checks makes SGLang compute one token, and the prompts have hundreds.
	if imported, computed := decode.ImportedTokens > 0, decode.ComputedTokens > 100; imported != s.split() || computed == s.split() {
		t.Errorf("the decode engine imported %d tokens and computed %d", decode.ImportedTokens, decode.ComputedTokens)
	}
}

func (s *setup) checkCancel(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	// A router may learn that its client has gone only when it next writes, so tokens must flow.
	must(t, s.decode.SetSlowdown(200))
	body := request(harness.JSON{"prompt": "Go on for long.", "stream": true, "max_tokens": 4000})
	reply, err := s.router.Do(ctx, http.MethodPost, "/v1/completions", body)
	must(t, err)
	defer reply.Close()
	_, err = bufio.NewReader(reply).ReadString('\n')
	must(t, err)
	cancel()
	harness.Eventually(t, func() error {
		for _, engine := range s.engines() {
			state, err := engine.State()
			must(t, err)
			if state.UsedPages > 0 || engine == s.decode && state.Aborted == 0 {
				return fmt.Errorf("an engine has %+v", state)
			}
		}
		return nil
	})
}

func (s *setup) checkComplaints(t *testing.T) {
	for _, engine := range s.engines() {
		complaints, err := engine.Complaints()
		must(t, err)
		for _, complaint := range complaints {
			if !slices.ContainsFunc(ignoredFields, func(field string) bool { return strings.Contains(complaint, field) }) {
				t.Error(complaint)
			}
		}
	}
}

// text joins the text of a reply, streamed or not.
func text(t *testing.T, client *harness.Client, path string, body harness.JSON) (all string) {
	t.Helper()
	reply, err := client.Do(t.Context(), http.MethodPost, path, body)
	must(t, err)
	defer reply.Close()
	data, err := io.ReadAll(reply)
	must(t, err)
	for line := range strings.Lines(string(data)) {
		line = strings.TrimSpace(strings.TrimPrefix(line, "data:"))
		if line == "" || line == "[DONE]" {
			continue
		}
		var event struct {
			Choices []struct {
				Text           string
				Message, Delta struct{ Content string }
			}
		}
		must(t, json.Unmarshal([]byte(line), &event))
		for _, choice := range event.Choices {
			all += choice.Text + choice.Message.Content + choice.Delta.Content
		}
	}
	return all
}
