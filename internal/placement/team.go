package placement

import (
	"cmp"
	"slices"
)

const (
	// Weights are kept within a range in which no team's tokens are lost in rounding.
	minWeight, maxWeight = 1e-3, 1e6
	// activeSeconds is how long a team, or online work as a whole, is expected back after its last request.
	activeSeconds = 60
	// teamAnswerMemory is counted in answers.
	teamAnswerMemory = 64
)

// team is the requests of one tenant in one lane, and its account.
type team struct {
	name   string
	weight float64
	// held is in the order of compareUrgency, and byClaim has the same requests in the order of
	// compareClaim. Between calls, all of them are in the state held.
	held, byClaim []*request
	// lead is the tokens that it has been served, over its weight, beyond the least served of
	// the teams that wait. See lane.settle.
	lead float64
	// placed counts its requests that have workers, and placedTokens the tokens that they hold.
	placed, placedTokens int
	// recentPrompts is the prompt tokens that it was given, fading with promptFade, as of lane.faded.
	recentPrompts float64
	// meanAnswer is over its last complete answers: 0 <= answers <= teamAnswerMemory.
	meanAnswer, answers float64
	// lastActive is when it last had a request.
	lastActive float64
	// waits says that every pass since waitingSince has left it waiting for capacity, and lastWaited
	// is the last pass that did.
	waits                    bool
	waitingSince, lastWaited float64

	plan teamPlan
}

// teamPlan is what one pass knows and plans for a team.
type teamPlan struct {
	// order has its requests as they may be dispatched, and next is the first that the pass has not seen.
	order []*request
	next  int
	// promised is the lead that the requests which were left waiting will add.
	promised float64
	// waiting counts those requests, and kept the decode workers that are kept for them.
	waiting, kept int
	// aside counts the requests that wait for a reason of their own, and asideTPOT is the
	// loosest limit among them.
	aside     int
	asideTPOT float64
	// seconds is the time that the fleet needs for the order, and queueSeconds the time that it
	// takes beside the other teams' requests: seconds <= queueSeconds.
	seconds, queueSeconds float64
	// decodesFull says that its most urgent request found no room on any decode worker.
	decodesFull bool
	// light says that it holds well under its share of the decode workers, and heavy that it
	// does not, while another team is light. See lane.weigh.
	light, heavy bool
	// yields says the same of the prefill workers, for a team that has a queue.
	yields bool
	// goesFirst says that it is light in every way, beside a team that yields. Its few requests
	// then wait neither for that team to catch up with its lead, nor for the worker that suits them best.
	goesFirst bool
}

func (t *team) hold(r *request) {
	t.held = insertSorted(t.held, r, compareUrgency)
	t.byClaim = insertSorted(t.byClaim, r, compareClaim)
}

func (t *team) cancel(r *request) {
	t.held = without(t.held, r)
	t.byClaim = without(t.byClaim, r)
}

func (t *team) dropDecided() {
	decided := func(r *request) bool { return r.state != held }
	t.held = slices.DeleteFunc(t.held, decided)
	t.byClaim = slices.DeleteFunc(t.byClaim, decided)
}

// expectedTokens is the likely length of r's answer, going by its own team's answers.
func (t *team) expectedTokens(r *request, stats *fleetStats) float64 {
	return min(cmp.Or(t.meanAnswer, stats.answers.mean), float64(r.MaxNewTokens))
}

// cost is the tokens that r is expected to be served, over its team's weight.
func (r *request) cost() float64 {
	return (float64(r.Tokens-r.bestCached) + r.expected) / r.team.weight
}

// start charges a request that is dispatched. Its likely answer is paid in advance, or a team
// would get every free slot until its first tokens showed.
func (t *team) start(r *request) {
	t.placed++
	t.placedTokens += r.Tokens
	t.recentPrompts += float64(r.Tokens - r.cached)
	t.lead += (float64(r.Tokens-r.cached) + r.expected) / t.weight
}

// advance charges the tokens that r has generated beyond those that are paid.
func (t *team) advance(r *request, tokens int) {
	paid := r.paidTokens()
	r.generated += tokens
	t.placedTokens += tokens
	t.lead += (r.paidTokens() - paid) / t.weight
}

// finish corrects the charge for r, whose true length is now known.
func (t *team) finish(r *request, generated int) {
	t.placed--
	t.placedTokens -= r.Tokens + r.generated
	t.lead += (float64(generated) - r.paidTokens()) / t.weight
}

func (r *request) paidTokens() float64 { return max(r.expected, float64(r.generated)) }

func (t *team) learnAnswer(tokens int) {
	t.answers = min(t.answers+1, teamAnswerMemory)
	t.meanAnswer += (float64(tokens) - t.meanAnswer) / t.answers
}

func insertSorted(list []*request, r *request, compare func(a, b *request) int) []*request {
	at, _ := slices.BinarySearchFunc(list, r, compare)
	return slices.Insert(list, at, r)
}
