package tenant

import (
	"math"
	"sync/atomic"
	"time"
)

// Permit is what one admitted request holds of its team's limits. Its methods may be called
// concurrently, and End comes once, after them all. A nil Permit has no limits.
type Permit struct {
	team   *Tenant
	demand Demand
	began  time.Time
	// prompts is how many of the request's prompts may be under way at once.
	prompts int
	// reserved is the generated tokens that were paid for on admission.
	reserved int
	// paid is false if the team had no token limit on admission, and so has nothing to get back.
	paid bool

	dispatched, generated atomic.Int64
	// counted is an engine's count of the prompt, if it has given one.
	counted atomic.Pointer[int]

	// Tenant.mu guards these two. A request that has been stopped is not overdrawing.
	overdrawing bool
	stopped     error
}

// Prompts is how many prompts of a batch may be under way at once.
func (p *Permit) Prompts() int {
	if p == nil {
		return math.MaxInt
	}
	return p.prompts
}

// Dispatched records that a prompt has gone to a worker. It stays paid for even if the client
// leaves before the first token.
func (p *Permit) Dispatched(promptTokens int) {
	if p != nil {
		p.dispatched.Add(int64(promptTokens))
	}
}

// Counted puts an engine's count of the prompt in place of the guess. End settles the difference.
func (p *Permit) Counted(promptTokens int) {
	if p != nil {
		p.counted.Store(&promptTokens)
	}
}

// promptTokensUsed counts a prompt once, though a roll may have it dispatched again.
func (p *Permit) promptTokensUsed() int {
	if counted := p.counted.Load(); counted != nil {
		return *counted
	}
	return min(int(p.dispatched.Load()), p.demand.PromptTokens)
}

// Generated pays for n tokens. It returns an *api.Error if the request must end. It takes no
// lock until the request has used what it set aside.
func (p *Permit) Generated(now time.Time, n int) error {
	if p == nil {
		return nil
	}
	unpaid := min(n, int(p.generated.Add(int64(n)))-p.reserved)
	if unpaid <= 0 {
		return nil
	}
	t := p.team
	t.mu.Lock()
	defer t.mu.Unlock()
	t.advance(now)
	t.spend(unpaid)
	if p.stopped == nil {
		p.setOverdrawing(true)
		p.stopped = p.overdrawn()
		p.setOverdrawing(p.stopped == nil)
	}
	return p.stopped
}

// overdrawn bounds the team's debt at a minute's tokens. One answer may always run on, so
// that a team with a small limit can finish a long one.
func (p *Permit) overdrawn() error {
	t, limit := p.team, p.team.settings.TokensPerMinute
	sequences := p.demand.Prompts * p.demand.Choices
	switch {
	case limit == 0 || t.usage.spent <= 2*float64(limit):
		return nil
	case sequences == 1 && t.usage.overdrawing == 1:
		return nil
	case sequences > 1 && p.promptTokensUsed()+int(p.generated.Load()) > limit:
		return t.tooLarge("the request's %d sequences took more than the %d tokens that the team %q may use in a minute (tokens_per_minute): "+
			"set max_tokens, or split the request", sequences, limit, t.name)
	}
	return t.tryLater(codeTokens, t.timeUntil(min(limit, p.demand.PromptTokens+p.reserved)),
		"the team %q may use %d tokens a minute on each router (tokens_per_minute), and its running requests are a minute ahead of that: "+
			"set max_tokens, or send fewer at once", t.name, limit)
}

func (p *Permit) setOverdrawing(on bool) {
	switch {
	case on && !p.overdrawing:
		p.team.usage.overdrawing++
	case !on && p.overdrawing:
		p.team.usage.overdrawing--
	}
	p.overdrawing = on
}

// End frees the request's sequences, and gives back the tokens that were never computed.
func (p *Permit) End(now time.Time) {
	if p == nil {
		return
	}
	unused := p.demand.PromptTokens - p.promptTokensUsed() + max(0, p.reserved-int(p.generated.Load()))
	t := p.team
	t.mu.Lock()
	defer t.mu.Unlock()
	t.advance(now)
	if p.paid {
		t.spend(-unused)
	}
	p.setOverdrawing(false)
	t.usage.sequences -= p.prompts * p.demand.Choices
	if took := now.Sub(p.began); t.usage.meanDuration == 0 {
		t.usage.meanDuration = took
	} else {
		t.usage.meanDuration += (took - t.usage.meanDuration) / 8
	}
}
