package metrics

import (
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/baton-serving/baton/internal/cluster/version"
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// RouterConfig is what stays the same while a router runs.
type RouterConfig struct {
	// TTFTBuckets, InterTokenBuckets and E2EBuckets replace the default bounds.
	TTFTBuckets, InterTokenBuckets, E2EBuckets Buckets
	// CustomLabels are the names that callers may set in the x-custom-labels header.
	CustomLabels []string
	// MaxCustomValues caps the distinct combinations of their values, for each team; 0 means 100.
	MaxCustomValues  int
	SLOTTFT, SLOTPOT time.Duration
	// PlacementReasons, RefusalReasons and FailoverReasons are the label values to start at zero.
	PlacementReasons, RefusalReasons, FailoverReasons []string

	// Snapshot is called once for each scrape, and has an entry for each model that has
	// workers or held requests. Its cost must not depend on the number of requests.
	Snapshot func() []ModelSnapshot
	// Access may be nil.
	Access Access
}

// Access is what a router knows of its callers.
type Access interface {
	// Names are those of the teams.
	Names() []string
	// FilesInForce says, by its flag, whether each file of keys or teams is in force as it stands.
	FilesInForce() map[string]bool
}

// ModelSnapshot is what a router knows of one model at one moment.
type ModelSnapshot struct {
	Model string
	// Queued requests are held in the router.
	Queued, QueuedTokens int
	// Pausing says that a pause is in force, and Paused requests are held by it.
	Pausing                       bool
	Paused                        int
	DesiredPrefill, DesiredDecode int
	Workers                       []WorkerLoad
}

// WorkerLoad is a worker as the router sees it.
type WorkerLoad struct {
	Role stage.Role
	// State is as in /admin/workers.
	State string
	// Report is the latest, or nil. It is only read.
	Report *batonv1.LoadReport
}

// Router records a router's metrics. It is safe for concurrent use.
type Router struct {
	*registry
	cfg     RouterConfig
	stages  stageRecorder
	custom  *customLabels
	tenants tenantUsage

	httpRequests, httpResponses                      *prometheus.CounterVec
	httpActive                                       *prometheus.GaugeVec
	requests, prompt, cached, generated              *prometheus.CounterVec
	slo, stragglers, placements, refusals, failovers *prometheus.CounterVec
	ttft, interToken, tpot, e2e, sizes, phases       *prometheus.HistogramVec
	predictions, offlineTTFT                         *prometheus.HistogramVec

	mu     sync.Mutex
	models map[string]*Model
}

// NewRouter creates a router's recorder. It fails on a custom label that cannot be used.
func NewRouter(cfg RouterConfig) (*Router, error) {
	custom, err := newCustomLabels(cfg.CustomLabels, cfg.MaxCustomValues)
	if err != nil {
		return nil, err
	}
	reg := newRegistry(routerSide, slices.Concat(sharedFamilies(), routerFamilies(custom.names)), map[string][]float64{
		"baton_time_to_first_token_seconds":   cfg.TTFTBuckets,
		"baton_inter_token_latency_seconds":   cfg.InterTokenBuckets,
		"baton_time_per_output_token_seconds": cfg.InterTokenBuckets,
		"baton_request_duration_seconds":      cfg.E2EBuckets,
	})
	reg.custom = custom.names
	r := &Router{
		registry: reg, cfg: cfg, custom: custom, stages: newStageRecorder(reg), models: map[string]*Model{},
		tenants: tenantUsage{teams: map[string]*teamCounts{}},

		httpRequests:  reg.counter("baton_http_requests_total"),
		httpResponses: reg.counter("baton_http_responses_total"),
		httpActive:    reg.gauge("baton_http_active_requests"),
		requests:      reg.counter("baton_requests_total"),
		prompt:        reg.counter("baton_prompt_tokens_total"),
		cached:        reg.counter("baton_cached_prompt_tokens_total"),
		generated:     reg.counter("baton_generation_tokens_total"),
		slo:           reg.counter("baton_slo_requests_total"),
		stragglers:    reg.counter("baton_stragglers_total"),
		placements:    reg.counter("baton_placements_total"),
		refusals:      reg.counter("baton_refusals_total"),
		failovers:     reg.counter("baton_failovers_total"),
		ttft:          reg.histogram("baton_time_to_first_token_seconds"),
		interToken:    reg.histogram("baton_inter_token_latency_seconds"),
		tpot:          reg.histogram("baton_time_per_output_token_seconds"),
		e2e:           reg.histogram("baton_request_duration_seconds"),
		sizes:         reg.histogram("baton_request_tokens"),
		phases:        reg.histogram("baton_request_phase_seconds"),
		offlineTTFT:   reg.histogram("baton_offline_time_to_first_token_seconds"),
		predictions:   reg.histogram("baton_prediction_error_ratio"),
	}
	reg.live(r.read)
	return r, nil
}

// Model records what belongs to one served model.
type Model struct {
	router     *Router
	name       string
	dispatched atomic.Int64
	keys       routingKeys
	tail       tailDetector
}

// Model returns a model's recorder, creating its series at zero. The name must be one that
// a worker serves, never just a client's. Its counters outlive its workers.
func (r *Router) Model(name string) *Model {
	name = strings.ToValidUTF8(name, "\uFFFD")
	r.mu.Lock()
	defer r.mu.Unlock()
	m := r.models[name]
	if m == nil {
		m = &Model{router: r, name: name}
		m.start()
		r.models[name] = m
	}
	return m
}

func (m *Model) start() {
	r := m.router
	r.stages.start(m.name, stage.Router)
	r.stragglers.WithLabelValues(m.name)
	r.offlineTTFT.WithLabelValues(m.name)
	m.startRequests(r.custom.unset())
	for _, part := range []string{"prompt", "uncached_prompt", "generation", "longest_choice"} {
		r.sizes.WithLabelValues(m.name, part)
	}
	for _, phase := range []string{"prefill_queue", "prefill", "kv_wait", "decode_queue", "decode"} {
		r.phases.WithLabelValues(m.name, phase)
	}
	for _, result := range []string{"met", "ttft", "tpot", "unserved"} {
		r.slo.WithLabelValues(m.name, result)
	}
	r.predictions.WithLabelValues(m.name, "ttft")
	r.predictions.WithLabelValues(m.name, "tpot")
	for _, reason := range r.cfg.PlacementReasons {
		r.placements.WithLabelValues(m.name, "split", reason)
		r.placements.WithLabelValues(m.name, "local", reason)
	}
	for _, reason := range r.cfg.RefusalReasons {
		r.refusals.WithLabelValues(m.name, reason)
	}
	for _, reason := range r.cfg.FailoverReasons {
		r.failovers.WithLabelValues(m.name, reason)
	}
}

// ObservePlacement counts a decision. The reason comes from a closed set.
func (m *Model) ObservePlacement(local bool, reason string) {
	mode := "split"
	if local {
		mode = "local"
	}
	m.router.placements.WithLabelValues(m.name, mode, reason).Inc()
}

// ObserveRefusal counts a request that admission refused. The reason comes from a closed set.
func (m *Model) ObserveRefusal(reason string) {
	m.router.refusals.WithLabelValues(m.name, reason).Inc()
}

// ObserveFailover counts an attempt that another replaces. The reason comes from a closed set.
func (m *Model) ObserveFailover(reason string) {
	m.router.failovers.WithLabelValues(m.name, reason).Inc()
}

func (m *Model) observePrediction(quantity string, predicted, measured time.Duration) {
	if predicted > 0 && measured > 0 {
		m.router.predictions.WithLabelValues(m.name, quantity).Observe(math.Abs(float64(predicted-measured)) / float64(measured))
	}
}

func (r *Router) read(out emit) {
	out("baton_build_info", 1, string(stage.Router), version.String())
	out("baton_slo_seconds", r.cfg.SLOTTFT.Seconds(), "ttft")
	out("baton_slo_seconds", r.cfg.SLOTPOT.Seconds(), "tpot")
	if access := r.cfg.Access; access != nil {
		r.tenants.read(out, access.Names())
		for name, inForce := range access.FilesInForce() {
			out("baton_access_file_valid", flag(inForce), name)
		}
	}
	snapshots := map[*Model]ModelSnapshot{}
	for _, s := range r.cfg.Snapshot() {
		snapshots[r.Model(s.Model)] = s
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, m := range r.models {
		own := func(family string, value float64, labels ...string) {
			out(family, value, append([]string{name}, labels...)...)
		}
		s := snapshots[m]
		own("baton_queue_requests", float64(s.Queued), string(stage.Router), "router")
		own("baton_queue_tokens", float64(s.QueuedTokens), string(stage.Router))
		own("baton_dispatched_requests", float64(m.dispatched.Load()))
		own("baton_paused", flag(s.Pausing))
		own("baton_paused_requests", float64(s.Paused))
		own("baton_desired_workers", float64(s.DesiredPrefill), string(stage.Prefill))
		own("baton_desired_workers", float64(s.DesiredDecode), string(stage.Decode))
		readFleet(own, stage.Prefill, s.Workers)
		readFleet(own, stage.Decode, s.Workers)
		m.keys.read(own)
	}
}

func readFleet(out emit, role stage.Role, workers []WorkerLoad) {
	states := map[string]int{"ready": 0, "joining": 0, "unreachable": 0, "cordoned": 0, "draining": 0, "unhealthy": 0}
	var waiting uint32
	var used, capacity, peak uint64
	for _, w := range workers {
		if w.Role != role {
			continue
		}
		states[w.State]++
		q := w.Report.GetQueues()
		waiting += q.GetGrammar() + q.GetBootstrap() + q.GetPrealloc() + q.GetWaiting() + q.GetRetracted()
		peak = max(peak, w.Report.GetPeakMemoryBytes())
		if pools := w.Report.GetPools(); len(pools) > 0 {
			used += pools[0].GetUsedTokens()
			capacity += pools[0].GetUsedTokens() + pools[0].GetEvictableTokens() + pools[0].GetFreeTokens()
		}
	}
	for state, count := range states {
		out("baton_workers", float64(count), string(role), state)
	}
	out("baton_fleet_waiting_requests", float64(waiting), string(role))
	out("baton_fleet_kv_usage_ratio", ratio(used, capacity), string(role))
	out("baton_fleet_peak_memory_bytes", float64(peak), string(role))
}
