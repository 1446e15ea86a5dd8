//go:build compat

package compat

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

// Client replies are written by hand, for speed, so their fields are read from live ones.
func TestReplyFields(t *testing.T) {
	const (
		options  = `"seed": 1, "max_tokens": 3, "ignore_eos": true, "return_token_ids": true, "return_timings": true`
		streamed = `, "stream": true, "stream_options": {"include_usage": true}`
		messages = `"messages": [{"role": "user", "content": "a"}]`
		chat     = options + `, "logprobs": true, "top_logprobs": 1, ` + messages
		call     = `"seed": 1, "tool_choice": "required", "parallel_tool_calls": false, "chat_template_kwargs": {"enable_thinking": false}, ` +
			`"tools": [{"type": "function", "function": {"name": "f"}}], ` + messages
		reason = options + `, "continue_final_message": true, "add_generation_prompt": false, ` +
			`"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "<think>"}]`
		complete = options + `, "logprobs": 0, "echo": true, "prompt": "a b"`
		generate = `"text": "a b", "return_logprob": true, "logprob_start_len": 0, "top_logprobs_num": 1, ` +
			`"sampling_params": {"temperature": 0, "max_new_tokens": 3, "ignore_eos": true}`
	)
	exchanges := []struct{ name, route, fields string }{
		{"chat", "POST /v1/chat/completions", chat},
		{"streamed chat", "POST /v1/chat/completions", chat + streamed},
		{"tool call", "POST /v1/chat/completions", call},
		{"streamed tool call", "POST /v1/chat/completions", call + streamed},
		{"reasoning", "POST /v1/chat/completions", reason},
		{"streamed reasoning", "POST /v1/chat/completions", reason + streamed},
		{"completion", "POST /v1/completions", complete},
		{"streamed completion", "POST /v1/completions", complete + streamed},
		{"generation", "POST /generate", generate},
		{"streamed generation", "POST /generate", generate + `, "stream": true`},
		{"bad value", "POST /v1/completions", `"prompt": "a", "top_p": 2`},
		{"long answer", "POST /v1/completions", `"prompt": "a", "max_tokens": 1000000`},
		{"unknown model", "POST /v1/completions", `"prompt": "a", "model": "other"`},
		{"tokens", "POST /tokenize", `"prompt": "a b"`},
		{"text", "POST /detokenize", `"tokens": [70, 71]`},
		{"models", "GET /v1/models", ""},
		{"model", "GET /v1/models/" + harness.ModelName, ""},
		{"model info", "GET /model_info", ""},
		{"server info", "GET /server_info", ""},
		{"readiness", "GET /ready", ""},
		{"workers", "GET /admin/workers", ""},
		{"profile", "GET /admin/profile", ""},
		{"request", "GET /admin/requests/chat", ""},
		{"requests", "GET /admin/requests", ""},
		{"trace", "GET /admin/requests?format=trace", ""},
		{"status", "GET /admin/status", ""},
		{"cordon", "POST /admin/workers/{id}/cordon", ""},
		{"uncordon", "POST /admin/workers/{id}/uncordon", ""},
		{"drain", "POST /admin/workers/{id}/drain", ""},
	}
	keeps(t, "streamed tool call.choices[].delta.tool_calls[].function.name is a string", func(t *testing.T, tr tree) (found facts) {
		r := tr.up(t)
		worker := r.Workers()[0].ID
		for _, exchange := range exchanges {
			method, path, _ := strings.Cut(strings.Replace(exchange.route, "{id}", worker, 1), " ")
			key := apiKey
			if strings.HasPrefix(path, "/admin/") {
				key = adminKey
			}
			got := send(t, method, r.URL+path, key, "{"+exchange.fields+"}", "X-Request-Id", exchange.name)
			found.add("%s has the status %d and the type %s", exchange.name, got.status, got.header.Get("Content-Type"))
			if strings.Contains(exchange.route, "{id}") {
				continue // the reply is an entry of "workers", caught in mid-change
			}
			for line := range strings.Lines(got.body) {
				listFields(&found, exchange.name, strings.TrimSpace(strings.TrimPrefix(line, "data: ")))
			}
		}
		return found
	})
}

// keyword matches the fields whose values programs branch on.
var keyword = regexp.MustCompile(`\.(object|code|type|param|finish_reason|role|state|status)$`)

func listFields(found *facts, name, line string) {
	var document harness.JSON
	if json.Unmarshal([]byte(line), &document) != nil {
		found.add("%s has the line %q", name, line)
		return
	}
	for key := range document {
		found.add("%s has %s", name, key)
	}
	// What lies deeper in these depends on timing. TestAdminAndReportFields has all of it.
	if slices.Contains([]string{"status", "request", "requests"}, name) {
		return
	}
	walk(name, document, func(path string, leaf any) {
		if leaf != nil && !strings.HasSuffix(path, ".waited_for") && !strings.HasSuffix(path, ".open") {
			found.add("%s is a %T", path, leaf)
		}
		if word, ok := leaf.(string); ok && keyword.MatchString(path) {
			found.add("%s is %q", path, word)
		}
	})
}

// A field that the router does not know is ignored in silence. One that it reads is named
// when its value is of no use, so each word of the release's parsers is tried with such a value.
func TestRequestFields(t *testing.T) {
	words := map[string]bool{}
	for _, match := range regexp.MustCompile(`"([a-z_]+)"`).FindAllStringSubmatch(release.read(t, "router/internal/api/*.go"), -1) {
		words[match[1]] = true
	}
	const useless = `[[[true]]]`
	requests := []struct{ path, parent, format string }{
		{"/v1/chat/completions", "", `{"messages": [{"role": "user", "content": "a"}], "max_tokens": 1, %q: %s}`},
		{"/v1/completions", "", `{"prompt": "a", "max_tokens": 1, %q: %s}`},
		{"/generate", "", `{"text": "a", "sampling_params": {"max_new_tokens": 1}, %q: %s}`},
		{"/generate", "sampling_params.", `{"text": "a", "sampling_params": {"max_new_tokens": 1, %q: %s}}`},
		{"/tokenize", "", `{"prompt": "a", %q: %s}`},
		{"/detokenize", "", `{"tokens": [70], %q: %s}`},
	}
	keeps(t, "/generate reads sampling_params.min_p", func(t *testing.T, tr tree) (found facts) {
		r := tr.up(t)
		for _, request := range requests {
			for word := range words {
				got := send(t, http.MethodPost, r.URL+request.path, apiKey, fmt.Sprintf(request.format, word, useless))
				if got.status == http.StatusBadRequest && strings.Contains(got.body, word) {
					found.add("%s reads %s%s", request.path, request.parent, word)
				}
			}
		}
		return found
	})
}
