package generate

import (
	"cmp"
	"math"

	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/tenant"
)

// terms are the client's choices that touch other clients, as its team may have them.
type terms struct {
	salt, routingKey string
	priority         int64
}

func termsOf(req *api.Request, origin Origin) terms {
	team := origin.Tenant
	t := terms{
		salt:       team.Salt(req.CacheSalt),
		routingKey: team.RoutingKey(cmp.Or(origin.RoutingKey, req.RoutingKey)),
		priority:   team.Priority(req.Priority),
	}
	if req.Offline { // which is all that a worker of release 3e08e8c knows of it
		t.priority = math.MaxInt64
	}
	return t
}

// demand is what the plan asks of its team's limits.
func (p *Plan) demand() tenant.Demand {
	d := tenant.Demand{
		Prompts: len(p.prompts), Choices: p.Request.N, PromptTokens: p.promptTokens,
		OpenEnded: p.Request.MaxTokens == nil, Guessed: p.Forwarded(),
	}
	for _, prompt := range p.prompts {
		d.MaxTokens += p.Request.N * prompt.maxTokens
	}
	return d
}
