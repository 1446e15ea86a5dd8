package sglang

import (
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// metrics is the part of SGLang's page that concerns queues, the pool and stages.
type metrics struct {
	page                              http.Handler
	stages                            *prometheus.HistogramVec
	queueTime                         prometheus.Histogram
	requests, prompt, generated       *prometheus.CounterVec
	bootstrapFailures, transferErrors prometheus.Counter
}

func newMetrics(s *Server) *metrics {
	kind := s.config.DisaggregationMode
	if kind == unsplit {
		kind = "unified"
	}
	registry := prometheus.NewRegistry()
	named := prometheus.WrapRegistererWith(prometheus.Labels{"model_name": s.config.ServedModelName, "engine_type": kind},
		prometheus.WrapRegistererWithPrefix("sglang:", registry))
	frontend := promauto.With(named)
	scheduler := promauto.With(prometheus.WrapRegistererWith(prometheus.Labels{"tp_rank": "0", "pp_rank": "0", "moe_ep_rank": "0"}, named))

	used := func() float64 { return float64(s.usedTokens(s.engine.Stats())) }
	length := func(q *queue) func() float64 { return func() float64 { return float64(q.Load()) } }
	for name, value := range map[string]func() float64{
		"num_running_reqs":                 func() float64 { return float64(s.engine.Stats().Running) },
		"num_queue_reqs":                   func() float64 { return float64(s.engine.Stats().Waiting) },
		"num_used_tokens":                  used,
		"token_usage":                      func() float64 { return used() / float64(s.poolTokens()) },
		"max_total_num_tokens":             func() float64 { return float64(s.poolTokens()) },
		"page_size":                        func() float64 { return float64(s.config.PageSize) },
		"context_len":                      func() float64 { return float64(s.engine.Limits.Context) },
		"num_prefill_bootstrap_queue_reqs": length(&s.queues.bootstrap),
		"num_prefill_inflight_queue_reqs":  length(&s.queues.inflight),
		"num_decode_prealloc_queue_reqs":   length(&s.queues.prealloc),
		"num_decode_transfer_queue_reqs":   length(&s.queues.transfer),
	} {
		scheduler.NewGaugeFunc(prometheus.GaugeOpts{Name: name}, value)
	}
	byStreaming := func(name string) *prometheus.CounterVec {
		return frontend.NewCounterVec(prometheus.CounterOpts{Name: name}, []string{"is_streaming"})
	}
	buckets := prometheus.ExponentialBuckets(0.001, 1.62, 30)
	return &metrics{
		page:      promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true}),
		stages:    scheduler.NewHistogramVec(prometheus.HistogramOpts{Name: "per_stage_req_latency_seconds", Buckets: buckets}, []string{"stage"}),
		queueTime: scheduler.NewHistogram(prometheus.HistogramOpts{Name: "queue_time_seconds", Buckets: buckets}),
		requests:  byStreaming("num_requests_total"), prompt: byStreaming("prompt_tokens_total"), generated: byStreaming("generation_tokens_total"),

		bootstrapFailures: scheduler.NewCounter(prometheus.CounterOpts{Name: "num_bootstrap_failed_reqs_total"}),
		transferErrors:    scheduler.NewCounter(prometheus.CounterOpts{Name: "num_transfer_failed_reqs_total"}),
	}
}

func (m *metrics) stage(name string, from, to time.Time) {
	m.stages.WithLabelValues(name).Observe(to.Sub(from).Seconds())
}

// finished counts a request. Its tokens show on the page only now.
func (m *metrics) finished(r *request) {
	streaming := strconv.FormatBool(r.stream)
	m.requests.WithLabelValues(streaming).Inc()
	m.prompt.WithLabelValues(streaming).Add(float64(len(r.prompt)))
	m.generated.WithLabelValues(streaming).Add(float64(len(r.tokens)))
}
