// Package e2e tests the baton binary from outside, as its clients and operators meet it.
package e2e

import (
	"errors"
	"os"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

// defaultPlacement is a router's flag that undoes the harness's splitting of every request.
const defaultPlacement = "--local-prefill=auto"

// reference starts a router and one unsplit worker, whose answers are the right ones.
func reference(t *testing.T, workerFlags ...string) *harness.Router {
	t.Helper()
	c := harness.New(t)
	c.Decode(workerFlags...)
	return c.Router()
}

// same fails the test unless got has exactly want's tokens, logprobs and text.
func same(t *testing.T, got, want harness.Answer) {
	t.Helper()
	if err := got.Diff(want); err != nil {
		t.Error(err)
	}
}

// result waits for a completion that must succeed.
func result(t *testing.T, p *harness.Pending) harness.Answer {
	t.Helper()
	answer, err := p.Result()
	if err != nil {
		t.Fatal(err)
	}
	return answer
}

func streamed() harness.JSON {
	return harness.JSON{"stream": true, "stream_options": harness.JSON{"include_usage": true}}
}

// statusOf is the HTTP status that err reports, or 0.
func statusOf(err error) int {
	if status, ok := errors.AsType[*harness.StatusError](err); ok {
		return status.Code
	}
	return 0
}
