//go:build linux && integration

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/router/internal/workertest"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

// The router is a real process with default flags. The workers are scripted, because real
// ones would take hours over these requests.
func TestNoReplyTakesTheRoutersMemory(t *testing.T) {
	const promisedMiB, completions = 512, "/v1/completions"
	type obj = harness.JSON
	long := harness.Prompt(1, 130_000)
	schema := obj{"type": "json_schema", "json_schema": obj{"schema": obj{"type": "string", "description": strings.Repeat("x", 1_000_000)}}}
	for _, test := range []struct {
		name, path string
		body       obj
		// Each copy reads so many bytes, or to the end, and then stays for a while.
		copies, reads, status int
		stays                 time.Duration
	}{
		{"a long echo for each choice", completions, obj{"prompt": long, "n": 128, "echo": true, "logprobs": 20, "return_token_ids": true}, 1, 64 << 20, 200, 0},
		{"a stream of long echoes", completions, obj{"prompt": slices.Repeat([][]int32{long}, 60), "stream": true, "echo": true, "logprobs": 20}, 1, 160 << 20, 200, 0},
		{"a long prompt for each choice", completions, obj{"prompt": long[:30_000], "n": 128}, 1, 1 << 20, 200, 0},
		{"a long prompt and a schema for each choice", completions, obj{"prompt": long, "n": 128, "response_format": schema}, 1, 1 << 20, 200, 0},
		{"the largest whole replies", completions, obj{"prompt": "a", "n": 128, "max_tokens": 4500, "logprobs": 20}, 2, 1 << 20, 200, 0},
		{"a whole reply that has no end", completions, obj{"prompt": slices.Repeat([]string{"a"}, 16), "n": 128, "max_tokens": 100_000, "logprobs": 20}, 1, 1 << 20, 400, 0},
		{"chunks that repeat", "/generate", obj{
			"input_ids": long, "stream": true, "return_logprob": true, "top_logprobs_num": 20, "logprob_start_len": 0,
			"return_text_in_logprobs": true, "sampling_params": obj{"n": 128, "max_new_tokens": 1000},
		}, 1, 128 << 20, 200, 0},
		{"unread streams", completions, obj{"prompt": "a", "n": 32, "max_tokens": 100_000, "logprobs": 20, "stream": true}, 50, 1, 200, 30 * time.Second},
	} {
		t.Run(test.name, func(t *testing.T) {
			var stack cleanups
			defer stack.run()
			r, err := startBaton(t.Context(), options{baton: harness.Binary()}, &stack, func(w *workertest.Worker) {
				w.Description.Model.ContextLength, w.Description.Capacity.MaxSequenceTokens = 1<<17, 1<<17
			})
			if err != nil {
				t.Fatal(err)
			}
			body, _ := json.Marshal(test.body) // plain values, so it cannot fail
			var clients errgroup.Group
			for range test.copies {
				clients.Go(func() error { return r.ask(t, test.path, body, test.status, test.reads, test.stays) })
			}
			if err := clients.Wait(); err != nil {
				t.Error(err)
			}
			peak := harness.PeakMiB(t, r.pid)
			if t.Logf("peak %d MiB", peak); peak > promisedMiB {
				t.Errorf("the router took more than %d MiB", promisedMiB)
			}
		})
	}
}

func (r *router) ask(t *testing.T, path string, body []byte, status, reads int, stays time.Duration) error {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, r.url+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := r.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != status {
		message, _ := io.ReadAll(io.LimitReader(response.Body, 500))
		return fmt.Errorf("status %d, want %d: %s", response.StatusCode, status, message)
	}
	_, err = io.Copy(io.Discard, io.LimitReader(response.Body, int64(reads)))
	time.Sleep(stays)
	return err
}
