package metrics

import (
	"maps"
	"sync"
)

// tenantUsage counts what each team has used. The tenants file bounds the names.
type tenantUsage struct {
	mu    sync.Mutex
	teams map[string]*teamCounts
}

type teamCounts struct {
	active                    int
	prompt, cached, generated int
	ended                     map[Outcome]int
}

// update changes a team's counts. Callers in no team have none.
func (u *tenantUsage) update(tenant string, change func(*teamCounts)) {
	if tenant == "" {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.teams[tenant] == nil {
		u.teams[tenant] = &teamCounts{ended: map[Outcome]int{}}
	}
	change(u.teams[tenant])
}

func (u *tenantUsage) begin(tenant string) {
	u.update(tenant, func(c *teamCounts) { c.active++ })
}

func (u *tenantUsage) end(tenant string, result *Result) {
	u.update(tenant, func(c *teamCounts) {
		c.active--
		c.ended[result.Outcome]++
		if result.isBilled() {
			c.prompt += result.PromptTokens
			c.cached += result.CachedTokens
			c.generated += result.GeneratedTokens
		}
	})
}

// read reports the teams that have sent requests, and at zero the others that are named.
func (u *tenantUsage) read(out emit, named []string) {
	teams := map[string]teamCounts{}
	for _, tenant := range named {
		teams[tenant] = teamCounts{}
	}
	u.mu.Lock()
	for tenant, counts := range u.teams {
		copied := *counts
		copied.ended = maps.Clone(counts.ended)
		teams[tenant] = copied
	}
	u.mu.Unlock()
	for tenant, c := range teams {
		out("baton_tenant_active_requests", float64(c.active), tenant)
		out("baton_tenant_tokens_total", float64(c.prompt), tenant, "prompt")
		out("baton_tenant_tokens_total", float64(c.cached), tenant, "cached")
		out("baton_tenant_tokens_total", float64(c.generated), tenant, "generated")
		for _, outcome := range outcomes() {
			out("baton_tenant_requests_total", float64(c.ended[outcome]), tenant, string(outcome))
		}
	}
}
