// Package metrics owns what Baton tells Prometheus. Routers and workers record each fact
// once, under a native baton_* name; the SGLang, vLLM and vLLM-Omni pages are tables that
// rename and rescale those facts when they are scraped.
package metrics

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
)

type kind string

const (
	counter   kind = "counter"
	gauge     kind = "gauge"
	histogram kind = "histogram"
)

// family describes one native metric.
type family struct {
	name   string
	kind   kind
	labels []string
	help   string
	// bounds are the buckets that the native page shows.
	bounds []float64
	// only names the condition under which the family is served; empty means always.
	only string
}

func (f family) buckets(bounds []float64) family { f.bounds = bounds; return f }
func (f family) when(condition string) family    { f.only = condition; return f }

// Source is a recorder whose pages can be served: a *Router or a *Worker.
type Source interface{ registered() *registry }

// registry holds one process's families. A histogram is recorded on the union of the
// bounds that any page shows, and each page leaves out the ones that it does not want.
type registry struct {
	prometheus *prometheus.Registry
	families   map[string]family
	descs      map[string]*prometheus.Desc
	// chosen holds the bounds that the operator gave for a family.
	chosen map[string][]float64
	// custom names the labels that callers may set.
	custom []string
	side   side
}

func newRegistry(side side, families []family, chosen map[string][]float64) *registry {
	r := &registry{
		prometheus: prometheus.NewRegistry(),
		families:   map[string]family{},
		descs:      map[string]*prometheus.Desc{},
		chosen:     chosen,
		side:       side,
	}
	for _, f := range families {
		if bounds := chosen[f.name]; bounds != nil {
			f.bounds = bounds
		}
		r.families[f.name] = f
		r.descs[f.name] = prometheus.NewDesc(f.name, f.help, f.labels, nil)
	}
	r.prometheus.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return r
}

func (r *registry) registered() *registry { return r }

func (r *registry) counter(name string) *prometheus.CounterVec {
	f := r.families[name]
	vec := prometheus.NewCounterVec(prometheus.CounterOpts{Name: f.name, Help: f.help}, f.labels)
	r.prometheus.MustRegister(vec)
	return vec
}

func (r *registry) gauge(name string) *prometheus.GaugeVec {
	f := r.families[name]
	vec := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: f.name, Help: f.help}, f.labels)
	r.prometheus.MustRegister(vec)
	return vec
}

func (r *registry) histogram(name string) *prometheus.HistogramVec {
	f := r.families[name]
	bounds := slices.Concat(f.bounds, dialectBounds(name))
	slices.Sort(bounds)
	opts := prometheus.HistogramOpts{Name: f.name, Help: f.help, Buckets: slices.Compact(bounds)}
	vec := prometheus.NewHistogramVec(opts, f.labels)
	r.prometheus.MustRegister(vec)
	return vec
}

// emit reports one value of a family that is read from live state.
type emit func(name string, value float64, labels ...string)

// live registers a function that is called at every scrape.
func (r *registry) live(read func(emit)) { r.prometheus.MustRegister(liveCollector{r, read}) }

type liveCollector struct {
	registry *registry
	read     func(emit)
}

// Describe announces nothing, because which families appear depends on the live state.
func (liveCollector) Describe(chan<- *prometheus.Desc) {}

func (c liveCollector) Collect(out chan<- prometheus.Metric) {
	c.read(func(name string, value float64, labels ...string) {
		valueType := prometheus.GaugeValue
		if c.registry.families[name].kind == counter {
			valueType = prometheus.CounterValue
		}
		out <- prometheus.MustNewConstMetric(c.registry.descs[name], valueType, value, labels...)
	})
}

// observe records a value, with the trace as its exemplar if there is one.
func observe(h prometheus.Observer, value float64, traceID string) {
	if exemplars, ok := h.(prometheus.ExemplarObserver); ok && isTraceID(traceID) {
		exemplars.ObserveWithExemplar(value, prometheus.Labels{"trace_id": traceID})
		return
	}
	h.Observe(value)
}

// isTraceID guards the client library, which panics on a long or invalid exemplar.
func isTraceID(id string) bool {
	for _, c := range id {
		if (c < '0' || c > '9') && (c < 'a' || c > 'f') {
			return false
		}
	}
	return len(id) == 32
}

func ratio[N int | uint64 | float64](part, whole N) float64 {
	if whole <= 0 {
		return 0
	}
	return float64(part) / float64(whole)
}

func flag(on bool) float64 {
	if on {
		return 1
	}
	return 0
}
