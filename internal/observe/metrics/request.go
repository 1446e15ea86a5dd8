package metrics

import (
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/baton-serving/baton/internal/observe/stage"
)

// Outcome is how a request ended.
type Outcome string

// The outcomes. Stop and Length complete a request; a tool call is a Stop.
const (
	Stop   Outcome = "stop"
	Length Outcome = "length"
	// Cancelled means that the client went away.
	Cancelled Outcome = "cancelled"
	// Refused means that the queue was full, the SLO out of reach, or no worker up.
	Refused Outcome = "refused"
	Failed  Outcome = "failed"
	// Limited means that the request was over its team's limits. That is no fault of the cluster.
	Limited Outcome = "limited"
	// Interrupted means that an operator's pause ended the request.
	Interrupted Outcome = "aborted"
	// Invalid means that an attached engine found fault with a forwarded request.
	Invalid Outcome = "invalid"
	// deferred stands for Refused in offline work, which is turned away by design.
	deferred Outcome = "deferred"
)

func outcomes() []Outcome {
	return []Outcome{Stop, Length, Cancelled, Refused, Failed, Limited, Interrupted, Invalid, deferred}
}

// Arrival is what is known of a request when it is ready to be placed.
type Arrival struct {
	Streaming           bool
	RoutingKey, TraceID string
	// CustomLabels is the x-custom-labels header as it came.
	CustomLabels string
	// Tenant is empty for a caller in no team.
	Tenant string
	// Offline work is billed and counted, and stays out of the latencies and the SLO figures.
	Offline bool
}

// Result is a request that has ended.
type Result struct {
	Outcome Outcome
	// The usage that the reply states, or would have stated.
	PromptTokens, CachedTokens, GeneratedTokens int
	// LongestChoice is in tokens; 0 means GeneratedTokens.
	LongestChoice int
	// TPOT is 0 for a request with fewer than two tokens.
	E2E, TPOT time.Duration
	// The request's own limits and the predictions for it; 0 is none.
	SLOTTFT, SLOTPOT, PredictedTTFT, PredictedTPOT time.Duration
	// Spans is the merged timeline of one choice. The router's own spans feed the stage
	// histogram; the workers record theirs.
	Spans []stage.Span
}

func (r *Result) isComplete() bool { return r.Outcome == Stop || r.Outcome == Length }
func (r *Result) isBilled() bool   { return r.isComplete() || r.GeneratedTokens > 0 }

// Request records one HTTP request, whatever its number of choices. Dispatched, FirstToken
// and Tokens may be called concurrently; End comes once, after them all.
type Request struct {
	model   *Model
	traceID string
	key     uint64
	tenant  string
	offline bool
	// labels are the model and the custom values; streamLabels adds "streaming".
	labels, streamLabels []string
	interToken           prometheus.Observer
	dispatched           atomic.Bool
	ttft                 atomic.Int64
}

// startRequests creates the request series of one combination of custom values.
func (m *Model) startRequests(custom []string) {
	r, labels := m.router, slices.Concat([]string{m.name}, custom)
	r.cached.WithLabelValues(labels...)
	r.interToken.WithLabelValues(labels...)
	for _, streaming := range []string{"false", "true"} {
		labels := slices.Concat(labels, []string{streaming})
		r.prompt.WithLabelValues(labels...)
		r.generated.WithLabelValues(labels...)
		r.ttft.WithLabelValues(labels...)
		r.tpot.WithLabelValues(labels...)
		r.e2e.WithLabelValues(labels...)
		for _, outcome := range outcomes() {
			r.requests.WithLabelValues(slices.Concat(labels, []string{string(outcome)})...)
		}
	}
}

// Begin starts to record a request.
func (m *Model) Begin(a Arrival) *Request {
	labels := slices.Concat([]string{m.name}, m.router.custom.values(a.Tenant, a.CustomLabels))
	q := &Request{
		model: m, traceID: a.TraceID, key: hashKey(a.RoutingKey), labels: labels, tenant: a.Tenant, offline: a.Offline,
		streamLabels: slices.Concat(labels, []string{strconv.FormatBool(a.Streaming)}),
		interToken:   m.router.interToken.WithLabelValues(labels...),
	}
	m.keys.active.add(q.key, 1)
	m.router.tenants.begin(q.tenant)
	return q
}

// Dispatched marks the request as running. Only the first call counts.
func (q *Request) Dispatched() {
	if !q.dispatched.Swap(true) {
		q.model.dispatched.Add(1)
		q.model.keys.running.add(q.key, 1)
	}
}

// FirstToken records the time to first token, and reports whether that makes the request a
// straggler. Only the first call counts.
func (q *Request) FirstToken(ttft time.Duration) (straggler bool) {
	ttft = max(1, ttft)
	if !q.ttft.CompareAndSwap(0, int64(ttft)) {
		return false
	}
	m := q.model
	if q.offline {
		observe(m.router.offlineTTFT.WithLabelValues(m.name), ttft.Seconds(), q.traceID)
		return false
	}
	observe(m.router.ttft.WithLabelValues(q.streamLabels...), ttft.Seconds(), q.traceID)
	if straggler = m.tail.observe(ttft); straggler {
		m.router.stragglers.WithLabelValues(m.name).Inc()
	}
	return straggler
}

// Tokens records n tokens of a choice that came gap after its token before. It allocates nothing.
func (q *Request) Tokens(n int, gap time.Duration) {
	if q.offline {
		return
	}
	each := ratio(max(0, gap.Seconds()), float64(n))
	for range n {
		q.interToken.Observe(each)
	}
}

// End records the request's stages, and bills it unless it ended early with no token.
func (q *Request) End(result Result) {
	m, r := q.model, q.model.router
	if q.offline && result.Outcome == Refused {
		result.Outcome = deferred
	}
	m.keys.active.add(q.key, -1)
	if q.dispatched.Load() {
		m.dispatched.Add(-1)
		m.keys.running.add(q.key, -1)
	}
	r.requests.WithLabelValues(slices.Concat(q.streamLabels, []string{string(result.Outcome)})...).Inc()
	r.tenants.end(q.tenant, &result)
	if result.isBilled() {
		r.prompt.WithLabelValues(q.streamLabels...).Add(float64(result.PromptTokens))
		r.generated.WithLabelValues(q.streamLabels...).Add(float64(result.GeneratedTokens))
		r.cached.WithLabelValues(q.labels...).Add(float64(result.CachedTokens))
	}
	if result.isComplete() {
		q.observeSizes(&result)
	}
	if !q.offline {
		q.observeService(&result)
	}
}

// observeService records how well the request was served.
func (q *Request) observeService(result *Result) {
	m, r := q.model, q.model.router
	for _, span := range result.Spans {
		if span.Role == stage.Router {
			r.stages.observe(m.name, span, q.traceID)
		}
	}
	switch result.Outcome {
	case Stop, Length:
		q.observeCompleted(result)
	case Refused, Failed:
		r.slo.WithLabelValues(m.name, "unserved").Inc()
	}
}

func (q *Request) observeCompleted(result *Result) {
	m, r := q.model, q.model.router
	ttft := time.Duration(q.ttft.Load())
	observe(r.e2e.WithLabelValues(q.streamLabels...), result.E2E.Seconds(), q.traceID)
	if result.TPOT > 0 {
		observe(r.tpot.WithLabelValues(q.streamLabels...), result.TPOT.Seconds(), q.traceID)
	}
	m.observePrediction("ttft", result.PredictedTTFT, ttft)
	m.observePrediction("tpot", result.PredictedTPOT, result.TPOT)

	verdict := "met"
	switch {
	case result.SLOTTFT > 0 && ttft > result.SLOTTFT:
		verdict = "ttft"
	case result.SLOTPOT > 0 && result.TPOT > result.SLOTPOT:
		verdict = "tpot"
	}
	if verdict == "met" || !slices.ContainsFunc(result.Spans, isImposedWait) {
		r.slo.WithLabelValues(m.name, verdict).Inc()
	}
	for phase, took := range phases(result.Spans) {
		observe(r.phases.WithLabelValues(m.name, phase), took.Seconds(), q.traceID)
	}
}

// isImposedWait picks the waits that say nothing of the cluster's speed.
func isImposedWait(span stage.Span) bool {
	return span.Stage == stage.Paused || span.Stage == stage.SlowClient
}

func (q *Request) observeSizes(result *Result) {
	m, r := q.model, q.model.router
	longest := result.LongestChoice
	if longest == 0 {
		longest = result.GeneratedTokens
	}
	r.sizes.WithLabelValues(m.name, "prompt").Observe(float64(result.PromptTokens))
	r.sizes.WithLabelValues(m.name, "uncached_prompt").Observe(float64(result.PromptTokens - result.CachedTokens))
	r.sizes.WithLabelValues(m.name, "generation").Observe(float64(result.GeneratedTokens))
	r.sizes.WithLabelValues(m.name, "longest_choice").Observe(float64(longest))
}

// phases sums a timeline into the parts of a two-stage pipeline. A request that reached a
// worker's forward pass has passed its queue, even if in no time.
func phases(spans []stage.Span) map[string]time.Duration {
	sums := map[string]time.Duration{}
	for _, span := range spans {
		switch span.Stage {
		case stage.PrefillBootstrap, stage.PrefillWaiting:
			sums["prefill_queue"] += span.Duration
		case stage.PrefillForward:
			sums["prefill"] += span.Duration
			sums["prefill_queue"] += 0
		case stage.DecodeTransfer:
			sums["kv_wait"] += span.Duration
		case stage.DecodePrealloc, stage.DecodeWaiting, stage.Retracted:
			sums["decode_queue"] += span.Duration
		case stage.DecodeForward:
			sums["decode"] += span.Duration
			sums["decode_queue"] += 0
		}
	}
	return sums
}
