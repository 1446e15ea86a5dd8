package metrics

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/pprof"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"
)

// Mux is where pages are mounted; *http.ServeMux is one.
type Mux interface {
	Handle(pattern string, handler http.Handler)
}

// Options choose what Mount serves.
type Options struct {
	// Dialect is what /metrics speaks: baton (also ""), sglang, vllm or vllm-omni.
	Dialect string
	// Pprof adds Go's profiles under /debug/pprof/.
	Pprof bool
	// GuardPprof, unless nil, wraps the profile handlers, as for an admin key.
	GuardPprof func(http.Handler) http.Handler
}

// Mount serves /metrics, and every dialect at /metrics/NAME.
func Mount(mux Mux, source Source, opts Options) error {
	r := source.registered()
	pages := map[string]http.Handler{
		"baton": promhttp.HandlerFor(prometheus.GathererFunc(r.gatherNative), promhttp.HandlerOpts{EnableOpenMetrics: true}),
	}
	for _, d := range dialects() {
		pages[d.name] = r.dialectHandler(d)
	}
	main, ok := pages[cmp.Or(opts.Dialect, "baton")]
	if !ok {
		return fmt.Errorf("unknown metrics dialect %q: want baton, sglang, vllm or vllm-omni", opts.Dialect)
	}
	mux.Handle("GET /metrics", main)
	for name, handler := range pages {
		mux.Handle("GET /metrics/"+name, handler)
	}
	if opts.Pprof {
		mountPprof(mux, opts.GuardPprof)
	}
	return nil
}

func mountPprof(mux Mux, guard func(http.Handler) http.Handler) {
	// pprof.Cmdline is left out: the command line may hold keys.
	for path, serve := range map[string]http.HandlerFunc{"": pprof.Index, "profile": pprof.Profile, "symbol": pprof.Symbol, "trace": pprof.Trace} {
		var handler http.Handler = serve
		if guard != nil {
			handler = guard(handler)
		}
		mux.Handle("GET /debug/pprof/"+path, handler)
	}
}

// gatherNative leaves out the buckets that only dialects show. The exemplar of a bucket
// that is left out moves up to the one that now holds its value.
func (r *registry) gatherNative() ([]*dto.MetricFamily, error) {
	gathered, err := r.prometheus.Gather()
	for _, mf := range gathered {
		bounds := r.families[mf.GetName()].bounds
		if bounds == nil {
			continue
		}
		for _, metric := range mf.GetMetric() {
			h := metric.GetHistogram()
			var latest *dto.Exemplar
			h.Bucket = slices.DeleteFunc(h.GetBucket(), func(b *dto.Bucket) bool {
				if e := b.GetExemplar(); e != nil && e.GetTimestamp().AsTime().After(latest.GetTimestamp().AsTime()) {
					latest = e
				}
				_, shown := slices.BinarySearch(bounds, b.GetUpperBound())
				if shown {
					b.Exemplar, latest = latest, nil
				}
				return !shown
			})
		}
	}
	return gathered, err
}

// Instrument counts the requests of one route, given as a ServeMux pattern such as
// "POST /v1/completions". The labels come from the pattern, never from the request.
func (r *Router) Instrument(pattern string, next http.Handler) http.Handler {
	method, endpoint, ok := strings.Cut(pattern, " ")
	if !ok {
		method, endpoint = "other", pattern
	}
	endpoint = strings.TrimSuffix(endpoint, "{$}")
	begun, active := r.httpRequests.WithLabelValues(endpoint, method), r.httpActive.WithLabelValues(endpoint, method)
	r.httpResponses.WithLabelValues(endpoint, method, "200")
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		begun.Inc()
		active.Inc()
		status := &statusWriter{ResponseWriter: w}
		defer func() {
			active.Dec()
			if status.code == 0 && req.Context().Err() != nil {
				status.code = statusClientGone
			}
			r.httpResponses.WithLabelValues(endpoint, method, strconv.Itoa(cmp.Or(status.code, http.StatusOK))).Inc()
		}()
		next.ServeHTTP(status, req)
	})
}

// statusClientGone is nginx's code for a client that left before any answer.
const statusClientGone = 499

type statusWriter struct {
	http.ResponseWriter
	code int
}

func (w *statusWriter) WriteHeader(code int) {
	w.code = cmp.Or(w.code, code)
	w.ResponseWriter.WriteHeader(code)
}

func (w *statusWriter) Write(p []byte) (int, error) {
	w.code = cmp.Or(w.code, http.StatusOK)
	return w.ResponseWriter.Write(p)
}

// Unwrap lets http.ResponseController flush and set deadlines.
func (w *statusWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
