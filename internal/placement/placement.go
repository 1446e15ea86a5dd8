package placement

import (
	"time"

	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// Config is fixed for the life of a Placer.
type Config struct {
	// Policy names the placement rule. Empty is the default one.
	Policy string
	// AlwaysSplit rules out a local prefill while a prefill worker is up.
	AlwaysSplit bool
	// Enforce refuses a request that cannot meet its SLO.
	Enforce bool
	// MaxQueued bounds the requests that are held.
	MaxQueued int
	// SLO is the router's own limits. Whatever concerns more than one request goes by these,
	// and never by the limits that a request brings.
	SLO  SLO
	Seed uint64
}

// SLO is a pair of latency limits. Zero is no limit.
type SLO struct {
	TTFT, TPOT time.Duration
}

// Worker is what never changes about a worker.
type Worker struct {
	ID string
	// Role is stage.Prefill or stage.Decode.
	Role            stage.Role
	Capacity        *batonv1.Capacity
	KVBytesPerToken uint64
	// StateBytes is the recurrent state that a transfer carries, whatever its length.
	StateBytes uint64
	// Arithmetic is equal among workers whose logits are.
	Arithmetic string
	// Features gains those of the adapters in the worker's latest report.
	Features feature.Set
	// Engine is nil for Baton's own workers.
	Engine *batonv1.Engine
}

// Request is one attempt at one sequence.
type Request struct {
	// ID is the attempt's id, which load reports acknowledge.
	ID string
	// Arrived is when the client's request came, which its TTFT counts from.
	Arrived time.Duration
	// Tokens is the length to prefill, and MaxNewTokens the most that may follow it.
	Tokens, MaxNewTokens int
	// OpenEnded makes MaxNewTokens a mere upper bound, which the caller lowers to what the chosen
	// worker holds. The request then fits any worker with room for max(1, MinNewTokens).
	OpenEnded    bool
	MinNewTokens int
	// PageHashes name the whole pages of the tokens, at the workers' page size.
	PageHashes []uint64
	// Priority orders held requests: lower goes first.
	Priority   int64
	SLO        SLO
	RoutingKey string
	// Needs are the features that both of its workers must have.
	Needs feature.Set
	// Unsplit requests, such as embeddings, have no KV to pass on. One decode worker runs them.
	Unsplit bool

	// Tenant names the request's team, and Weight is that team's claim on the fleet. Zero is 1.
	Tenant string
	Weight float64
	// Offline requests run on spare capacity only, and have no limits.
	Offline bool

	// Admitted marks part of a client's request that has been accepted already. It may be
	// held, and is never refused.
	Admitted bool
	// Resumed marks an attempt after the first. It is admitted, and goes ahead of all others.
	Resumed bool
	// Follows is where another choice of the same prompt was just prefilled. This one is
	// prefilled there too, if that worker is up, so that the prompt is computed once.
	Follows Route
	// Avoid lists workers to use only when no other will do.
	Avoid []string
	// Arithmetic is the kind of worker to prefer, if any.
	Arithmetic string
	// Alone puts a request that may be killing workers on trial: it runs on one decode
	// worker, where nothing else starts until Cleared or Finished. If that worker needs a
	// prefill worker, nothing else starts there either, until PrefillEnded.
	Alone bool
	// LastResort allows a local prefill on a draining decode worker, if no ready one could
	// take the request even when idle. One that needs a prefill worker is given a ready one.
	LastResort bool
}

// Route is the workers of an attempt. An empty Prefill means a local prefill.
type Route struct {
	Prefill, Decode string
}

// Decision ends a request's time in the queue. A request without one is being held.
type Decision struct {
	ID string
	// Refused requests are forgotten at once, and have no route.
	Refused    bool
	RetryAfter time.Duration

	Route Route
	// LastResort says that the decode worker is draining.
	LastResort bool
	// Yields says that the request's team is over its share, and that its workers should let others go first.
	Yields bool
	// PredictedTTFT counts from the decision; zero is no prediction.
	PredictedTTFT time.Duration
	PredictedTPOT time.Duration
	Reason        Reason
	// WaitedFor is what the queue was waiting for, unless the request was placed on arrival.
	WaitedFor stage.Cause
}

// Reason says why a decision was taken. It is a metric label.
type Reason string

// The reasons for a placement.
const (
	// Soonest is the prefill worker with the best prediction.
	Soonest Reason = "soonest"
	// PrefixHit is a worker that holds at least half of the prompt.
	PrefixHit  Reason = "prefix_hit"
	RoutingKey Reason = "routing_key"
	// Probe is a worker whose costs are unknown or out of date.
	Probe Reason = "probe"
	// PrefillBusy is a local prefill that relieves the prefill workers.
	PrefillBusy Reason = "prefill_busy"
	// Late is a request that gave way to those that could still meet their limit.
	Late Reason = "late"
	// Overdue is a request that may be passed over no longer.
	Overdue Reason = "overdue"
	// Rule is the choice of a baseline policy.
	Rule      Reason = "rule"
	Sibling   Reason = "sibling"
	NoPrefill Reason = "no_prefill_worker"
	Trial     Reason = "trial"
	// Unsplit is a request that has no KV to pass on.
	Unsplit Reason = "unsplit"
)

// The reasons for a refusal.
const (
	QueueFull Reason = "queue_full"
	MissTTFT  Reason = "slo_ttft"
	MissTPOT  Reason = "slo_tpot"
)

// Reasons lists the reasons for a placement.
func Reasons() []string {
	return labels(Soonest, PrefixHit, RoutingKey, Probe, PrefillBusy, Late, Overdue, Rule, Sibling, NoPrefill, Trial, Unsplit)
}

// Refusals lists the reasons for a refusal.
func Refusals() []string { return labels(QueueFull, MissTTFT, MissTPOT) }

func labels(reasons ...Reason) []string {
	names := make([]string, len(reasons))
	for i, reason := range reasons {
		names[i] = string(reason)
	}
	return names
}

// DefaultPolicy places by predicted latency. The others are baselines.
const DefaultPolicy = "latency"

// Policies lists the values of Config.Policy.
func Policies() []string {
	return []string{DefaultPolicy, "round-robin", "least-load", "cache-aware", "kv-cost", "weighted"}
}

// TickInterval is the longest that a driver lets pass between calls of Decide while
// requests are held.
const TickInterval = 20 * time.Millisecond
