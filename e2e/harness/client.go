package harness

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
)

// JSON is a JSON object.
type JSON = map[string]any

// Client talks to a router.
type Client struct {
	// AdminURL is empty unless admin routes have a port of their own.
	URL, AdminURL string
	Key, AdminKey string

	t testing.TB
}

// NewClient talks to a router that the harness did not start.
func NewClient(t testing.TB, url string) *Client { return &Client{URL: url, t: t} }

// StatusError is an answer other than a success.
type StatusError struct {
	Code   int
	Header http.Header
	Body   string
}

func (e *StatusError) Error() string { return fmt.Sprintf("status %d: %s", e.Code, e.Body) }

// Do sends a request with the key that its path needs. A body is sent as JSON. Unless
// there is an error, the caller closes the reply.
func (c *Client) Do(ctx context.Context, method, path string, body any) (io.ReadCloser, error) {
	var payload bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&payload).Encode(body); err != nil {
			return nil, err
		}
	}
	base, key := c.URL, c.Key
	if isAdminPath(path) {
		base, key = cmp.Or(c.AdminURL, c.URL), c.AdminKey
	}
	request, err := http.NewRequestWithContext(ctx, method, base+path, &payload)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if key != "" {
		request.Header.Set("Authorization", "Bearer "+key)
	}
	response, err := (&http.Client{Timeout: Patience}).Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		defer response.Body.Close()
		message, _ := io.ReadAll(response.Body)
		return nil, &StatusError{Code: response.StatusCode, Header: response.Header, Body: string(message)}
	}
	return response.Body, nil
}

func isAdminPath(path string) bool {
	prefixes := []string{"/admin/", "/metrics", "/debug/", "/flush_cache", "/update_weights_from_disk", "/pause_generation", "/continue_generation"}
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(path, prefix) })
}

// Call sends a request that must succeed, and decodes the reply into out unless that is nil.
func (c *Client) Call(method, path string, body, out any) {
	c.t.Helper()
	reply, err := c.Do(c.t.Context(), method, path, body)
	check(c.t, err)
	defer reply.Close()
	if out != nil {
		check(c.t, json.NewDecoder(reply).Decode(out))
	}
}

// Metrics scrapes the router.
func (c *Client) Metrics() Metrics {
	c.t.Helper()
	return Scrape(c.t, cmp.Or(c.AdminURL, c.URL)+"/metrics")
}

// WorkerInfo is an entry of /admin/workers.
type WorkerInfo struct {
	ID, Role, Model, State string
	PID                    int
	MetricsURL             string `json:"metrics_url"`
}

// Workers lists the workers that the router knows.
func (c *Client) Workers() []WorkerInfo {
	c.t.Helper()
	var reply struct{ Workers []WorkerInfo }
	c.Call(http.MethodGet, "/admin/workers", nil, &reply)
	return reply.Workers
}

// State is a worker's state in /admin/workers, or empty if it is not there.
func (c *Client) State(id string) string {
	c.t.Helper()
	for _, w := range c.Workers() {
		if w.ID == id {
			return w.State
		}
	}
	return ""
}

// AwaitState waits until State gives want.
func (c *Client) AwaitState(id, want string) {
	c.t.Helper()
	Eventually(c.t, func() error {
		if state := c.State(id); state != want {
			return fmt.Errorf("worker %s is %q, not %q", id, state, want)
		}
		return nil
	})
}

// Completion is a request for exactly n sampled tokens with their ids, logprobs and
// timings. It has a seed, so it always gets the same answer. Later fields override earlier ones.
func Completion(prompt []int32, n int, fields ...JSON) JSON {
	request := JSON{
		"model": ModelName, "prompt": prompt, "max_tokens": n, "ignore_eos": true,
		"temperature": 1, "seed": 7, "logprobs": 1, "return_token_ids": true, "return_timings": true,
	}
	for _, f := range fields {
		maps.Copy(request, f)
	}
	return request
}

// Complete posts to /v1/completions, which must succeed.
func (c *Client) Complete(request JSON) Answer {
	c.t.Helper()
	answer, err := c.Try(c.t.Context(), request)
	check(c.t, err)
	return answer
}

// Try is Complete for requests that may fail, and for use on other goroutines.
func (c *Client) Try(ctx context.Context, request JSON) (Answer, error) {
	s := c.Begin(ctx, request)
	return s.Result()
}
