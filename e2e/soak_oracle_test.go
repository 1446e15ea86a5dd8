//go:build soak

package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

// question is one of 48 requests. Every third is a chat without max_tokens.
func question(i int) harness.JSON {
	i %= 48
	if i%3 > 0 {
		return harness.Completion(harness.Prompt(i/2, 1+i*37%300), 100+i*13%200, harness.JSON{"seed": i, "temperature": i % 2, "stream": i%4 > 0})
	}
	return harness.JSON{
		"messages": []harness.JSON{{"role": "user", "content": strings.Repeat(fmt.Sprint("Tell story ", i, ". "), 1+i%7)}},
		// Random weights would seldom end an answer by themselves.
		"stop_token_ids": []int{20, 21, 22, 23}, "temperature": 2, "seed": i, "stream": i%2 > 0,
		"logprobs": true, "return_token_ids": true, "return_timings": true,
	}
}

// oracle knows what each of a few models answers, from an undisturbed worker of each.
type oracle struct {
	models         []*knownModel
	crossed, chats atomic.Int64
}

type knownModel struct {
	dir, fingerprint string
	router           *harness.Router
	known            sync.Map // of harness.Answer, by request
}

// version names the nth update, which is to this model's weights.
func (m *knownModel) version(n int) string { return fmt.Sprintf("%s.%d", m.fingerprint, n) }

func newOracle(t *testing.T, dir string) *oracle {
	o := &oracle{}
	for seed := range uint64(3) {
		c := harness.New(t)
		c.Model = dir
		if seed > 0 {
			c.Model = harness.OtherWeights(t, dir, seed)
		}
		c.Decode("--max-total-tokens=16384")
		m := &knownModel{dir: c.Model, router: c.Router()}
		m.fingerprint = m.router.Complete(question(1)).Fingerprint
		o.models = append(o.models, m)
	}
	return o
}

func (o *oracle) ask(ctx context.Context, client *harness.Client, request harness.JSON) (harness.Answer, error) {
	got, err := client.Try(ctx, request)
	if err != nil {
		return got, err
	}
	if request["messages"] != nil {
		o.chats.Add(1)
	}
	return got, o.verify(ctx, request, got)
}

// verify checks each run of an answer against the weights that the reply names for it: it must
// be how they go on from the tokens before.
func (o *oracle) verify(ctx context.Context, request harness.JSON, got harness.Answer) error {
	runs := got.Versions
	if len(runs) == 0 {
		runs = []harness.Version{{Version: "default", End: len(got.Tokens)}}
	}
	if len(runs) > 1 {
		o.crossed.Add(1)
	}
	next := 0
	for i, run := range runs {
		last := i == len(runs)-1
		if run.Start != next || run.End <= run.Start || last && run.End != len(got.Tokens) || len(got.Logprobs) != len(got.Tokens) {
			return fmt.Errorf("the versions %+v and %d logprobs do not cover %d tokens", runs, len(got.Logprobs), len(got.Tokens))
		}
		next = run.End
		// Only the last run has a fingerprint, and the version "default" is that of any --model.
		err := errors.New("no model has that name")
		for _, m := range o.models {
			named := run.Version == "default" || strings.HasPrefix(run.Version, m.fingerprint)
			if err != nil && named && (!last || got.Fingerprint == m.fingerprint) {
				err = m.check(ctx, request, got, run)
			}
		}
		if err != nil {
			return fmt.Errorf("run %d of %+v, with the fingerprint %s: %w", i, runs, got.Fingerprint, err)
		}
	}
	return nil
}

func (m *knownModel) check(ctx context.Context, request harness.JSON, got harness.Answer, run harness.Version) error {
	want, err := m.answer(ctx, request, got, run.Start)
	if err != nil {
		return err
	}
	part := harness.Answer{Tokens: got.Tokens[run.Start:run.End], Logprobs: got.Logprobs[run.Start:run.End]}
	switch n := run.End - run.Start; {
	case n == len(got.Tokens):
		part = got
	case run.End == len(got.Tokens):
		part.Text, part.FinishReason = want.Text, got.FinishReason
	default:
		n = min(n, len(want.Tokens))
		want = harness.Answer{Tokens: want.Tokens[:n], Logprobs: want.Logprobs[:n]}
	}
	return part.Diff(want)
}

// answer is how the model goes on from the first given tokens of got. A seed's draws depend
// on the position alone, so those tokens may be passed as part of the prompt.
func (m *knownModel) answer(ctx context.Context, request harness.JSON, got harness.Answer, given int) (harness.Answer, error) {
	if given > 0 {
		limit, limited := request["max_tokens"].(int)
		if !limited {
			limit = 3000
		}
		return m.router.Try(ctx, harness.Completion(slices.Concat(got.Prompt, got.Tokens[:given]), limit-given, harness.JSON{
			"seed": request["seed"], "temperature": request["temperature"], "ignore_eos": request["ignore_eos"], "stop_token_ids": request["stop_token_ids"],
		}))
	}
	key := fmt.Sprint(request)
	if known, ok := m.known.Load(key); ok {
		return known.(harness.Answer), nil
	}
	want, err := m.router.Try(ctx, request)
	if err == nil {
		m.known.Store(key, want)
	}
	return want, err
}
