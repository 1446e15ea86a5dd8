package vllm

import (
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/baton-serving/baton/internal/testkit/standin"
)

var (
	requestBuckets    = []float64{0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680}
	firstTokenBuckets = []float64{0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80, 160, 640, 2560}
	transferBuckets   = []float64{0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.2, 0.3, 0.5, 0.75, 1, 5}
)

// metrics is the part of vLLM's page that tells of queues, pages, requests and transfers.
type metrics struct {
	page http.Handler

	finished                                  *prometheus.CounterVec
	firstToken, whole, queue, prefill, decode prometheus.Histogram

	// These are nil without NixlConnector.
	transferTime, transferBytes                                      prometheus.Histogram
	failedTransfers, failedNotifications, expired, lateNotifications prometheus.Counter
}

func newMetrics(engine *standin.Engine, model string, connector *connector) *metrics {
	registry := prometheus.NewRegistry()
	promauto.With(registry).NewGauge(prometheus.GaugeOpts{Name: "process_start_time_seconds"}).SetToCurrentTime()
	registry.MustRegister(cacheInfo(engine.Limits))
	labelled := prometheus.WrapRegistererWith(prometheus.Labels{"engine": "0", "model_name": model}, registry)
	labelled.MustRegister(stepCollector{engine, connector})

	factory := promauto.With(labelled)
	histogram := func(name string, buckets []float64) prometheus.Histogram {
		return factory.NewHistogram(prometheus.HistogramOpts{Name: "vllm:" + name, Buckets: buckets})
	}
	counter := func(name string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: "vllm:" + name})
	}
	m := &metrics{
		page:       promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true}),
		finished:   factory.NewCounterVec(prometheus.CounterOpts{Name: "vllm:request_success_total"}, []string{"finished_reason"}),
		firstToken: histogram("time_to_first_token_seconds", firstTokenBuckets),
		whole:      histogram("e2e_request_latency_seconds", requestBuckets),
		queue:      histogram("request_queue_time_seconds", requestBuckets),
		prefill:    histogram("request_prefill_time_seconds", requestBuckets),
		decode:     histogram("request_decode_time_seconds", requestBuckets),
	}
	for _, reason := range []string{"stop", "length", "abort", "error", "repetition"} {
		m.finished.WithLabelValues(reason)
	}
	if connector != nil && connector.Name == nixlName {
		m.transferTime = histogram("nixl_xfer_time_seconds", transferBuckets)
		m.transferBytes = histogram("nixl_bytes_transferred", prometheus.ExponentialBuckets(2048, 4, 12))
		m.failedTransfers = counter("nixl_num_failed_transfers_total")
		m.failedNotifications = counter("nixl_num_failed_notifications_total")
		m.expired = counter("nixl_num_kv_expired_reqs_total")
		m.lateNotifications = counter("nixl_num_notifications_after_expiry_total")
	}
	return m
}

func cacheInfo(limits standin.Limits) prometheus.Gauge {
	caching := "True"
	if limits.NoPrefixCache {
		caching = "False"
	}
	info := prometheus.NewGauge(prometheus.GaugeOpts{Name: "vllm:cache_config_info", ConstLabels: prometheus.Labels{
		"engine": "0", "cache_dtype": "auto", "sliding_window": "None", "is_attention_free": "False", "enable_prefix_caching": caching,
		"block_size": strconv.Itoa(limits.PageSize), "num_gpu_blocks": strconv.Itoa(limits.Pages),
		"kv_cache_size_tokens": strconv.Itoa(limits.Pages * limits.PageSize),
	}})
	info.Set(1)
	return info
}

func (m *metrics) serve(w http.ResponseWriter, r *http.Request) error {
	m.page.ServeHTTP(w, r)
	return nil
}

// observe counts a finished choice. One whose client has gone is not counted, not even as an abort.
func (m *metrics) observe(arrived time.Time, c *choice) {
	p := c.progress
	m.finished.WithLabelValues(c.finish).Inc()
	m.firstToken.Observe(p.FirstToken.Sub(arrived).Seconds())
	m.whole.Observe(p.LastToken.Sub(arrived).Seconds())
	m.queue.Observe(p.Scheduled.Sub(p.Queued).Seconds())
	m.prefill.Observe(p.FirstToken.Sub(p.Scheduled).Seconds())
	m.decode.Observe(p.LastToken.Sub(p.FirstToken).Seconds())
}

// stepCollector gives the figures that the engine updates after each step.
type stepCollector struct {
	engine    *standin.Engine
	connector *connector
}

func (c stepCollector) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(c, out) }

func (c stepCollector) Collect(out chan<- prometheus.Metric) {
	s := c.engine.Stats()
	send := func(kind prometheus.ValueType, name string, value float64, label ...string) {
		var names, values []string
		if len(label) > 0 {
			names, values = label[:1], label[1:]
		}
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("vllm:"+name, "", names, nil), kind, value, values...)
	}
	gauge := func(name string, value int, label ...string) {
		send(prometheus.GaugeValue, name, float64(value), label...)
	}
	counter := func(name string, value int, label ...string) {
		send(prometheus.CounterValue, name, float64(value), label...)
	}

	waiting, deferred := s.Waiting+s.Reserving+s.Importing, s.Importing
	gauge("num_requests_running", s.Running)
	gauge("num_requests_waiting", waiting)
	gauge("num_requests_waiting_by_reason", waiting-deferred, "reason", "capacity")
	gauge("num_requests_waiting_by_reason", deferred, "reason", "deferred")
	gauge("engine_sleep_state", 1, "sleep_state", "awake")
	gauge("engine_sleep_state", 0, "sleep_state", "weights_offloaded")
	gauge("engine_sleep_state", 0, "sleep_state", "discard_all")
	// vLLM takes pages a chunk at a time.
	send(prometheus.GaugeValue, "kv_cache_usage_perc", float64(s.UsedPages-s.UnwrittenPages)/float64(s.TotalPages))

	prompt := s.ComputedTokens + s.CachedTokens + s.ImportedTokens
	counter("prompt_tokens_total", prompt)
	counter("prompt_tokens_by_source_total", s.ComputedTokens, "source", "local_compute")
	counter("prompt_tokens_by_source_total", s.CachedTokens, "source", "local_cache_hit")
	counter("prompt_tokens_by_source_total", s.ImportedTokens, "source", "external_kv_transfer")
	counter("prompt_tokens_cached_total", s.CachedTokens+s.ImportedTokens)
	counter("prefix_cache_queries_total", prompt)
	counter("prefix_cache_hits_total", s.CachedTokens)
	counter("external_prefix_cache_hits_total", s.ImportedTokens)
	counter("generation_tokens_total", s.GeneratedTokens)
	counter("num_preemptions_total", s.Preempted)

	if c.connector != nil && c.connector.Role != "kv_producer" {
		gauge("num_requests_kv_fetch_by_stage", s.Reserving, "stage", "waiting_to_start")
		gauge("num_requests_kv_fetch_by_stage", s.Importing, "stage", "in_progress")
		gauge("num_requests_kv_fetch_by_stage", s.Imported, "stage", "completed_waiting")
	}
}
