package vllm_test

import (
	"errors"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

func TestTokensAreTheEnginesOwn(t *testing.T) {
	x := servePair(t, "--enable-lora", "--lora-modules=poet=/poet")
	for _, adapter := range []string{"", "poet"} {
		attempt := greedy(200) // long enough to pass an end-of-sequence token
		attempt.Adapter, attempt.Priority = adapter, math.MaxInt64
		want := oracle(t).Greedy(adapter, attempt.GetTokens(), 200)
		before := x.d.state().ImportedTokens
		for _, a := range []*answer{x.split(t, attempt), generate(t, x.decode, attempt, nil)} {
			if !slices.Equal(a.tokens, want) || a.Result != batonv1.Result_RESULT_LENGTH {
				t.Errorf("adapter %q: got %v (%v), want %v", adapter, a.tokens, a.Result, want)
			}
		}
		if x.d.state().ImportedTokens == before {
			t.Errorf("adapter %q: no KV has moved", adapter)
		}
	}
	x.p.awaitEmpty()
}

func TestChoicesAreSeededAsTheEngineSeedsThem(t *testing.T) {
	s := serve(t)
	d, attempt := s.open(), greedy(8)
	var want struct {
		Choices []struct {
			Tokens []int32 `json:"token_ids"`
		}
	}
	s.direct("/v1/completions", map[string]any{"prompt": attempt.GetTokens(), "max_tokens": 8, "n": 2, "seed": -7, "ignore_eos": true, "return_token_ids": true}, &want)
	attempt.Sampling.Temperature, attempt.Sampling.Seed = 1, math.MaxUint64-6
	for i, choice := range want.Choices {
		attempt.Sampling.Choice = uint32(i)
		if got := generate(t, d, attempt, nil).tokens; !slices.Equal(got, choice.Tokens) {
			t.Errorf("choice %d is %v, want %v", i, got, choice.Tokens)
		}
	}
	if slices.Equal(want.Choices[0].Tokens, want.Choices[1].Tokens) {
		t.Error("the choices are the same")
	}
}

func TestOnlyTheClientsSamplingFieldsAreSent(t *testing.T) {
	s, attempt := serve(t), greedy(1)
	attempt.Sampling = &batonv1.Sampling{
		Seed: 5, Temperature: 0, TopK: 9, TopP: 0.7, MinP: 0.1, RepetitionPenalty: 1.1, PresencePenalty: 0.5, FrequencyPenalty: -1,
		Defaulted: []string{"seed", "top_k"},
	}
	generate(t, s.open(), attempt, nil)
	sent := s.received(attempt)
	for name, want := range map[string]string{
		"seed": "", "top_k": "", "temperature": "0", "top_p": "0.7", "min_p": "0.1",
		"repetition_penalty": "1.1", "presence_penalty": "0.5", "frequency_penalty": "-1",
	} {
		if got := string(sent[name]); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}

func TestAResumedAttemptCountsEarlierTokens(t *testing.T) {
	const stop = 100
	x := servePair(t)
	attempt := greedy(10)
	want := oracle(t).Greedy("", attempt.GetTokens(), 10)
	attempt.Tokens = append(attempt.Tokens, want[:4]...)
	if got := x.split(t, attempt).tokens; !slices.Equal(got, want[4:]) {
		t.Errorf("got %v, want %v", got, want[4:])
	}

	attempt.Id += "2"
	attempt.StopTokens, attempt.MinTokens, attempt.Sampling.LogitBias = []int32{stop}, 6, map[int32]float32{stop: 100}
	if a := x.split(t, attempt); slices.Index(a.tokens, stop) != 2 || len(a.tokens) != 3 || a.Result != batonv1.Result_RESULT_STOP {
		t.Errorf("got %v (%v), want two tokens and the stop token", a.tokens, a.Result)
	}
}

func TestLogprobs(t *testing.T) {
	x, model := servePair(t), oracle(t)
	attempt := greedy(3)
	attempt.Sampling.Logprobs, attempt.Sampling.PromptLogprobs, attempt.Sampling.TopLogprobs = true, true, 2
	split, unsplit := x.split(t, attempt), generate(t, x.decode, attempt, nil)
	if sent := x.p.received(attempt); sent != nil {
		t.Error("both engines computed the prompt")
	}
	sequence := slices.Concat(attempt.GetTokens(), unsplit.tokens)
	for name, all := range map[string][]*batonv1.Logprobs{
		"split":   slices.Concat(split.promptLogprobs, split.logprobs),
		"unsplit": slices.Concat(unsplit.promptLogprobs, unsplit.logprobs),
	} {
		if len(all) != len(sequence)-1 {
			t.Fatalf("%s: %d logprobs for %d tokens", name, len(all), len(sequence))
		}
		for i, got := range all {
			kv := model.Start("").After(sequence[:i+1]...)
			top := model.Top(kv, 2)
			if got.GetLogprob() != float32(model.Logprob(kv, sequence[i+1])) || !slices.Equal(got.GetTopTokens(), top) ||
				got.GetTopLogprobs()[1] != float32(model.Logprob(kv, top[1])) {
				t.Fatalf("%s: position %d has %v", name, i+1, got)
			}
		}
	}
}

func TestFiguresBecomeStages(t *testing.T) {
	x := servePair(t, perRequestMetrics, tokenDetails)
	has := func(name string, outcome driver.Outcome, want ...stage.Stage) {
		for _, s := range want {
			if _, found := outcome.Stages[s]; !found || len(outcome.Stages) != len(want) {
				t.Errorf("%s has %v, want %v", name, outcome.Stages, want)
			}
		}
	}
	for _, attempt := range []*batonv1.Attempt{
		greedy(3),
		forwarded("/v1/completions", `{"prompt":"some words that fill more than a page of the cache, surely","max_tokens":3,"stream":true}`),
	} {
		handoff, prefilled := x.handOff(t, attempt)
		has("the prefill", prefilled, stage.PrefillWaiting, stage.PrefillForward)
		has("the decode", generate(t, x.decode, attempt, handoff).Outcome, stage.DecodeTransfer, stage.DecodeForward)
		unsplit := generate(t, x.decode, attempt, nil)
		has("an unsplit attempt", unsplit.Outcome, stage.PrefillWaiting, stage.PrefillForward, stage.DecodeForward)
		if *prefilled.CachedTokens != 0 || *unsplit.CachedTokens == 0 {
			t.Errorf("%d tokens were cached at first, and then %d", *prefilled.CachedTokens, *unsplit.CachedTokens)
		}
	}
}

func TestAnySaltKeepsItsCacheApart(t *testing.T) {
	s := serve(t, tokenDetails)
	d := s.open()
	cached := func(salt string) (tokens int, sent string) {
		attempt := greedy(1)
		attempt.CacheSalt = salt
		tokens = *generate(t, d, attempt, nil).CachedTokens
		fields := s.received(attempt)
		return tokens, strings.Trim(string(fields["cache_salt"]), `"`)
	}
	for _, salt := range []string{"plain", "\x00team\x00", "\x00other\x00", "a/b@c", strings.Repeat("long", 50)} {
		first, sent := cached(salt)
		if second, _ := cached(salt); first != 0 || second == 0 {
			t.Errorf("%q: %d tokens were cached at first, and then %d", salt, first, second)
		}
		if sent == salt {
			continue
		}
		if stolen, _ := cached(sent); stolen != 0 {
			t.Errorf("the salt %q reaches the cache of %q", sent, salt)
		}
	}
}

func TestABrokenStreamIsNeverAnAnswer(t *testing.T) {
	const token = `{"choices":[{"token_ids":[7],"finish_reason":null}]}`
	s := serve(t)
	d := s.open()
	for name, events := range map[string][]string{
		"no end":        {token},
		"an early end":  {token, "[DONE]"},
		"an abort":      {token, `{"choices":[{"token_ids":[],"finish_reason":"abort"}]}`, "[DONE]"},
		"an error":      {token, `{"error":{"message":"Internal server error","code":500}}`, "[DONE]"},
		"not JSON":      {token, "{"},
		"a new reason":  {token, `{"choices":[{"token_ids":[],"finish_reason":"repetition"}]}`},
		"nothing there": {},
	} {
		s.stream("/v1/completions", events...)
		outcome, err := d.Generate(t.Context(), greedy(5), nil, new(answer).emit)
		if status := driver.StatusOf(err); err == nil || status/100 == 4 {
			t.Errorf("%s: got %v and %v, want an error of the engine's", name, outcome.Result, err)
		}
	}
}

func TestOnlyARequestsOwnFaultIsBlamedOnIt(t *testing.T) {
	s := serve(t)
	d := s.open()
	fail := func(attempt *batonv1.Attempt) error {
		_, err := d.Generate(t.Context(), attempt, nil, new(answer).emit)
		return err
	}
	if err := fail(greedy(1000)); driver.StatusOf(err) != http.StatusBadRequest {
		t.Errorf("a request that is too long gives %v", err)
	}
	unloaded := greedy(1)
	unloaded.Adapter = "gone"
	if err := fail(unloaded); err == nil || driver.StatusOf(err) != 0 {
		t.Errorf("an adapter that has gone gives %v", err)
	}
	for status, want := range map[int]error{
		http.StatusUnauthorized:       driver.ErrUnreachable,
		http.StatusTooManyRequests:    driver.ErrBusy,
		http.StatusServiceUnavailable: driver.ErrBusy,
	} {
		s.answer("/v1/completions", status, "")
		if err := fail(greedy(1)); !errors.Is(err, want) || driver.StatusOf(err) != 0 {
			t.Errorf("status %d gives %v, want %v", status, err, want)
		}
	}
}

func BenchmarkToken(b *testing.B) {
	const tokens = 1000
	const event = `{"id":"cmpl-r1","object":"text_completion","created":1,"model":"tiny","choices":[{"index":0,"text":" the",` +
		`"logprobs":null,"finish_reason":null,"stop_reason":null,"prompt_token_ids":null,"token_ids":[260]}]}`
	s := serve(b)
	d := s.open()
	s.stream("/v1/completions", append(slices.Repeat([]string{event}, tokens), `{"choices":[{"finish_reason":"length"}]}`)...)
	for b.Loop() {
		generate(b, d, greedy(tokens), nil)
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*tokens), "ns/token")
}
