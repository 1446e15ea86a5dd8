package tenant

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/baton-serving/baton/router/internal/api"
)

var start = time.Unix(1000, 0)

func newTeam(settings Settings) *Tenant {
	team := &Tenant{name: "search"}
	team.configure(start, settings)
	return team
}

func single(prompt, maxTokens int) Demand {
	return Demand{Prompts: 1, Choices: 1, PromptTokens: prompt, MaxTokens: maxTokens}
}

func openEnded(prompt, choices int) Demand {
	return Demand{Prompts: 1, Choices: choices, PromptTokens: prompt, MaxTokens: choices * 100_000, OpenEnded: true}
}

func admit(t *testing.T, team *Tenant, now time.Time, d Demand) *Permit {
	t.Helper()
	permit, err := team.Admit(now, d)
	if err != nil {
		t.Fatal(err)
	}
	permit.Dispatched(d.PromptTokens)
	return permit
}

func refusal(t *testing.T, err error, status int, words string) (retryAfter time.Duration) {
	t.Helper()
	failure, ok := errors.AsType[*api.Error](err)
	if !ok || failure.Status != status || !strings.Contains(failure.Message, words) || !IsLimit(err) {
		t.Fatalf("got %v, want a %d about %s", err, status, words)
	}
	if isLater := status == http.StatusTooManyRequests; isLater != (failure.RetryAfter > 0) || isLater != strings.Contains(failure.Message, "each router") {
		t.Fatalf("%d: Retry-After is %v, with the message %q", status, failure.RetryAfter, failure.Message)
	}
	return failure.RetryAfter
}

func TestConcurrencyCountsSequences(t *testing.T) {
	team := newTeam(Settings{MaxConcurrent: 5})
	three := admit(t, team, start, Demand{Prompts: 1, Choices: 3})
	_, err := team.Admit(start, Demand{Prompts: 1, Choices: 3})
	refusal(t, err, 429, "max_concurrent")

	batch := admit(t, team, start, Demand{Prompts: 40, Choices: 1})
	if batch.Prompts() != 2 {
		t.Errorf("a batch may run %d prompts at once, with room for 2", batch.Prompts())
	}
	_, err = team.Admit(start, single(1, 1))
	refusal(t, err, 429, "max_concurrent")

	three.End(start.Add(50 * time.Second))
	admit(t, team, start, Demand{Prompts: 1, Choices: 3})
	_, err = team.Admit(start, single(1, 1))
	if wait := refusal(t, err, 429, "max_concurrent"); wait != 10*time.Second {
		t.Errorf("one of 5 sequences of 50 s is expected to end in %v", wait)
	}
}

func TestARequestThatCanNeverFitIsNotToldToRetry(t *testing.T) {
	team := newTeam(Settings{MaxConcurrent: 4, TokensPerMinute: 1000})
	for words, demand := range map[string]Demand{
		"lower n":          {Prompts: 1, Choices: 5},
		"1001 prompt":      single(1001, 1),
		"lower max_tokens": {Prompts: 2, Choices: 2, PromptTokens: 10, MaxTokens: 4 * 250},
	} {
		_, err := team.Admit(start, demand)
		refusal(t, err, 400, words)
	}
}

func TestRequestsAtOnceCannotCountOnTheSameTokens(t *testing.T) {
	team := newTeam(Settings{TokensPerMinute: 600})
	first := admit(t, team, start, single(100, 300))
	_, err := team.Admit(start, single(100, 300))
	if wait := refusal(t, err, 429, "200 are left"); wait != 20*time.Second {
		t.Errorf("200 tokens at 10 a second take %v", wait)
	}
	_ = first.Generated(start, 100)
	first.End(start)
	admit(t, team, start, single(100, 300))
}

func TestCancellingGivesBackOnlyWhatWasNeverComputed(t *testing.T) {
	team := newTeam(Settings{TokensPerMinute: 1000})
	queued, _ := team.Admit(start, single(900, 50))
	queued.End(start)
	prefilling := admit(t, team, start, single(900, 50))
	prefilling.Dispatched(900) // again, after a roll
	prefilling.End(start)
	_, err := team.Admit(start, single(900, 50))
	refusal(t, err, 429, "100 are left")
}

func TestALoneAnswerRunsOnAndIsPaidFor(t *testing.T) {
	for _, demand := range []Demand{openEnded(10, 1), single(10, 100_000)} {
		team := newTeam(Settings{TokensPerMinute: 100})
		long := admit(t, team, start, demand)
		if err := long.Generated(start, 990); err != nil {
			t.Fatal(err)
		}
		long.End(start)
		_, err := team.Admit(start, single(50, 50))
		if wait := refusal(t, err, 429, "0 are left"); wait != 10*time.Minute {
			t.Errorf("1,000 tokens at 100 a minute are paid for in %v", wait)
		}
	}
}

func TestOpenEndedRequestsAreStoppedAMinuteIntoDebt(t *testing.T) {
	team := newTeam(Settings{TokensPerMinute: 1000})
	first, second := admit(t, team, start, openEnded(10, 1)), admit(t, team, start, openEnded(10, 1))
	bounded := admit(t, team, start, single(10, 100))
	if err := errors.Join(first.Generated(start, 900), second.Generated(start, 900)); err != nil {
		t.Fatal(err)
	}
	refusal(t, first.Generated(start, 100), 429, "set max_tokens")
	if err := errors.Join(second.Generated(start, 5000), bounded.Generated(start, 100)); err != nil {
		t.Errorf("the last long answer, or one within its max_tokens, was stopped: %v", err)
	}

	many := admit(t, newTeam(Settings{TokensPerMinute: 1000}), start, openEnded(10, 100))
	refusal(t, many.Generated(start, 2000), 400, "set max_tokens")
}

func TestChangedSettingsKeepWhatIsInUse(t *testing.T) {
	team := newTeam(Settings{MaxConcurrent: 2})
	early := admit(t, team, start, single(5000, 5000))
	team.configure(start, Settings{MaxConcurrent: 2, TokensPerMinute: 60_000})
	admit(t, team, start, single(50_000, 0))
	_, err := team.Admit(start, single(1, 1))
	refusal(t, err, 429, "it runs 2")

	early.End(start) // it paid nothing, and gets nothing back
	_, err = team.Admit(start, single(10_001, 0))
	refusal(t, err, 429, "10000 are left")

	team.configure(start, Settings{TokensPerMinute: 60})
	_, err = team.Admit(start, single(30, 0))
	if wait := refusal(t, err, 429, "0 are left"); wait != 30*time.Second {
		t.Errorf("after the limit was lowered, 30 tokens take %v", wait)
	}
}

// A client sends, reads and cancels requests of any shape, in any order.
func TestNoOrderOfRequestsGetsPastTheLimits(t *testing.T) {
	const perMinute, concurrent, context, step = 600, 6, 1500, 100
	type running struct {
		*Permit
		left int
	}
	rapid.Check(t, func(t *rapid.T) {
		team, now, used := newTeam(Settings{MaxConcurrent: concurrent, TokensPerMinute: perMinute}), start, 0
		var requests []*running
		end := func(r *running) {
			r.End(now)
			requests = slices.DeleteFunc(requests, func(other *running) bool { return other == r })
		}
		for range 200 {
			switch action := rapid.IntRange(0, 9).Draw(t, "action"); {
			case action < 2 || len(requests) == 0:
				d := Demand{Prompts: rapid.IntRange(1, 3).Draw(t, "prompts"), Choices: rapid.IntRange(1, 3).Draw(t, "n")}
				d.PromptTokens, d.OpenEnded = rapid.IntRange(1, 700).Draw(t, "prompt"), rapid.Bool().Draw(t, "open")
				d.MaxTokens = d.Prompts * d.Choices * rapid.IntRange(1, context).Draw(t, "max")
				permit, err := team.Admit(now, d)
				if failure, ok := errors.AsType[*api.Error](err); ok && failure.Code == codeTokens && action == 0 {
					now = now.Add(failure.RetryAfter + time.Millisecond)
					if permit, err = team.Admit(now, d); err != nil && strings.Contains(err.Error(), "tokens") {
						t.Fatalf("after Retry-After: %v", err)
					}
				}
				if err == nil {
					permit.Dispatched(d.PromptTokens)
					used += d.PromptTokens
					requests = append(requests, &running{permit, d.MaxTokens})
				}
			case action == 2:
				end(rapid.SampledFrom(requests).Draw(t, "cancelled"))
			default:
				for _, r := range slices.Clone(requests) {
					n := min(r.left, step)
					used, r.left = used+n, r.left-n
					if r.Generated(now, n) != nil || r.left == 0 {
						end(r)
					}
				}
			}
			sequences := 0
			for _, r := range requests {
				sequences += r.Prompts() * r.demand.Choices
			}
			allowed := int(now.Sub(start).Minutes()*perMinute) + 2*perMinute + context + concurrent*step
			if sequences > concurrent || used > allowed {
				t.Fatalf("%d sequences run, and %d tokens were used of %d", sequences, used, allowed)
			}
		}
		for len(requests) > 0 {
			end(requests[0])
		}
		if u := team.usage; u.sequences != 0 || u.overdrawing != 0 {
			t.Fatalf("an idle team holds %+v", u)
		}
	})
}

func TestNoTwoCallersCanShareASalt(t *testing.T) {
	callers := []*Tenant{nil, {name: "a"}, {name: "ab"}, {name: "b"}}
	salts := []string{"", "a", "b", "ab", "\x00", "\x00\x00"}
	for _, caller := range callers {
		for _, salt := range salts[:6] {
			salts = append(salts, caller.Salt(salt), caller.Salt(caller.Salt(salt)))
		}
	}
	owners := map[string][2]string{}
	for _, caller := range callers {
		for _, salt := range salts {
			own := [2]string{caller.Name(), salt}
			if other, taken := owners[caller.Salt(salt)]; taken && other != own {
				t.Errorf("%q and %q share a cache", other, own)
			}
			owners[caller.Salt(salt)] = own
		}
	}
	var nobody *Tenant
	if nobody.Salt("mine") != "mine" || callers[1].RoutingKey("") != "" || callers[1].RoutingKey("k") == callers[2].RoutingKey("k") {
		t.Error("a plain salt or an absent routing key changed, or teams share a routing key")
	}
}

func TestATeamGetsNoBetterPriorityThanItWasGiven(t *testing.T) {
	for _, tc := range []struct{ best, asked, want int64 }{{0, -9, 0}, {0, 3, 3}, {-5, -9, -5}, {-5, 0, 0}, {7, 0, 7}} {
		if got := newTeam(Settings{BestPriority: tc.best}).Priority(tc.asked); got != tc.want {
			t.Errorf("%+v: got %d", tc, got)
		}
	}
}
