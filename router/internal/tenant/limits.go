package tenant

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/baton-serving/baton/router/internal/api"
)

// Demand is the most that a request may use.
type Demand struct {
	// Prompts each get Choices answers.
	Prompts, Choices int
	// PromptTokens is the sum over the prompts.
	PromptTokens int
	// MaxTokens is the sum over all choices of all prompts.
	MaxTokens int
	// OpenEnded says that the client set no max_tokens, so MaxTokens is only the room that is left.
	OpenEnded bool
	// Guessed says that PromptTokens is a guess, which is no ground for refusing the request for good.
	// Choices then counts the sequences of all prompts, since an engine runs them at once.
	Guessed bool
}

// typicalAnswer is what is set aside, in tokens, for a choice that has no max_tokens.
const typicalAnswer = 1024

// usage is what a team has in use. Tenant.mu guards it.
type usage struct {
	// sequences is the sum of the permits' sequences.
	sequences int
	// spent is the tokens taken and not yet given back by time. It falls by TokensPerMinute
	// each minute, down to 0, and is above TokensPerMinute while the team is in debt.
	spent   float64
	updated time.Time
	// overdrawing counts the running requests that have generated more than they set aside.
	overdrawing int
	// meanDuration is a moving average over the requests that have ended.
	meanDuration time.Duration
}

// advance gives back the tokens that the time until now has earned.
func (t *Tenant) advance(now time.Time) {
	if u := &t.usage; now.After(u.updated) {
		u.spent = max(0, u.spent-now.Sub(u.updated).Minutes()*float64(t.settings.TokensPerMinute))
		u.updated = now
	}
}

// configure keeps what the team has in use, so that no reload hands out a fresh allowance.
func (t *Tenant) configure(now time.Time, settings Settings) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.advance(now)
	if before := t.settings.TokensPerMinute; settings.TokensPerMinute < before {
		// What was within the old limit must not turn into hours of debt under a lower one.
		t.usage.spent = min(t.usage.spent, float64(settings.TokensPerMinute)*max(1, t.usage.spent/float64(before)))
	}
	t.settings = settings
}

// spend takes tokens, or gives them back. A team with no limit runs up no debt.
func (t *Tenant) spend(tokens int) {
	if t.settings.TokensPerMinute > 0 {
		t.usage.spent = max(0, t.usage.spent+float64(tokens))
	}
}

// Admit lets a request start, or returns an *api.Error: a 429 if waiting will help, and
// otherwise a 400. The permit must be ended.
func (t *Tenant) Admit(now time.Time, d Demand) (*Permit, error) {
	if t == nil {
		return nil, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.advance(now)
	if err := t.neverFits(d); err != nil {
		return nil, err
	}
	if limit := t.settings.TokensPerMinute; d.Guessed && limit > 0 {
		d.PromptTokens = min(d.PromptTokens, limit/2)
	}
	p := &Permit{team: t, demand: d, began: now, prompts: t.promptsAtOnce(d), reserved: t.reservation(d)}
	if err := t.tokensShort(d.PromptTokens + p.reserved); err != nil {
		return nil, err
	}
	if p.prompts == 0 {
		return nil, t.tooManyAtOnce(d)
	}
	t.usage.sequences += p.prompts * d.Choices
	t.spend(d.PromptTokens + p.reserved)
	p.paid = t.settings.TokensPerMinute > 0
	return p, nil
}

// neverFits lets a single answer be longer than a minute's tokens, since many clients send a
// huge max_tokens by habit. The model's context bounds what that can take.
func (t *Tenant) neverFits(d Demand) error {
	concurrent, tokens := t.settings.MaxConcurrent, t.settings.TokensPerMinute
	if d.Guessed {
		d.PromptTokens = 0
	}
	switch {
	case concurrent > 0 && d.Choices > concurrent && d.Guessed:
		return t.tooLarge("the request has %d sequences, and the team %q may run %d at once (max_concurrent): lower n, or send fewer prompts",
			d.Choices, t.name, concurrent)
	case concurrent > 0 && d.Choices > concurrent:
		return t.tooLarge("n is %d, and the team %q may run %d sequences at once (max_concurrent): lower n", d.Choices, t.name, concurrent)
	case tokens == 0:
		return nil
	case d.PromptTokens > tokens:
		return t.tooLarge("the request has %d prompt tokens, and the team %q may use %d tokens a minute (tokens_per_minute): send less",
			d.PromptTokens, t.name, tokens)
	case d.Prompts*d.Choices > 1 && !d.OpenEnded && d.PromptTokens+d.MaxTokens > tokens:
		return t.tooLarge("the request's %d sequences may take %d tokens, and the team %q may use %d tokens a minute (tokens_per_minute): "+
			"lower max_tokens, or split the request", d.Prompts*d.Choices, d.PromptTokens+d.MaxTokens, t.name, tokens)
	}
	return nil
}

// promptsAtOnce narrows a batch to the room that the team has left, which may be none.
func (t *Tenant) promptsAtOnce(d Demand) int {
	if t.settings.MaxConcurrent == 0 {
		return d.Prompts
	}
	return min(d.Prompts, max(0, t.settings.MaxConcurrent-t.usage.sequences)/d.Choices)
}

// reservation is the tokens to set aside for the answers, so that many requests at once cannot
// all count on the same tokens. Most answers end early, so one that may be very long sets
// aside only a part, and pays for the rest as it goes.
func (t *Tenant) reservation(d Demand) int {
	room := t.settings.TokensPerMinute - d.PromptTokens
	switch {
	case t.settings.TokensPerMinute == 0:
		return d.MaxTokens
	case d.OpenEnded:
		return min(d.MaxTokens, d.Prompts*d.Choices*typicalAnswer, room/4)
	case d.MaxTokens > room:
		return room / 2
	}
	return d.MaxTokens
}

// tokensShort is nil if the team has that many tokens now.
func (t *Tenant) tokensShort(needed int) error {
	limit := t.settings.TokensPerMinute
	if limit == 0 || t.usage.spent+float64(needed) <= float64(limit) {
		return nil
	}
	return t.tryLater(codeTokens, t.timeUntil(needed),
		"the team %q may use %d tokens a minute on each router (tokens_per_minute): %d are left, and this request needs %d",
		t.name, limit, max(0, limit-int(t.usage.spent)), needed)
}

// timeUntil is how long the team must rest to have that many tokens.
func (t *Tenant) timeUntil(tokens int) time.Duration {
	limit := float64(t.settings.TokensPerMinute)
	return time.Duration((t.usage.spent + float64(tokens) - limit) / limit * float64(time.Minute))
}

// tooManyAtOnce expects the running sequences to end at the pace of the team's earlier ones.
func (t *Tenant) tooManyAtOnce(d Demand) error {
	running, limit := t.usage.sequences, t.settings.MaxConcurrent
	wait := t.usage.meanDuration * time.Duration(running+d.Choices-limit) / time.Duration(running)
	return t.tryLater(codeConcurrency, min(wait, time.Minute),
		"the team %q may run %d sequences at once on each router (max_concurrent): it runs %d, and this request needs %d",
		t.name, limit, running, d.Choices)
}

// The codes of the errors.
const (
	codeConcurrency = "team_concurrency_limit"
	codeTokens      = "team_token_limit"
	codeTooLarge    = "over_team_limit"
)

func (t *Tenant) tryLater(code string, wait time.Duration, format string, args ...any) error {
	return &api.Error{Status: http.StatusTooManyRequests, Code: code, Message: fmt.Sprintf(format, args...), RetryAfter: max(wait, time.Second)}
}

func (t *Tenant) tooLarge(format string, args ...any) error {
	return api.Errorf(http.StatusBadRequest, codeTooLarge, format, args...)
}

// IsLimit reports whether a request was stopped by its team's own limits.
func IsLimit(err error) bool {
	failure, ok := errors.AsType[*api.Error](err)
	return ok && (failure.Code == codeConcurrency || failure.Code == codeTokens || failure.Code == codeTooLarge)
}
