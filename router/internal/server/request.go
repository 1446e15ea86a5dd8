package server

import (
	"cmp"
	"crypto/rand"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/generate"
	"github.com/baton-serving/baton/router/internal/reply"
	"github.com/baton-serving/baton/router/internal/tenant"
)

const (
	requestIDHeader = "X-Request-Id"
	maxHeaderValue  = 256
	// maxHeaders bounds what a request's headers take for as long as it lasts, which is some 100 bytes for each.
	maxHeaders = 256
)

// withRequestID gives every answer the client's id, or else a new one.
func withRequestID(next http.Handler) http.Handler {
	return handler(func(w http.ResponseWriter, r *http.Request) error {
		id, err := header(r, requestIDHeader)
		if err != nil {
			return err
		}
		if id == "" {
			id = strings.ToLower(rand.Text())
		}
		w.Header().Set(requestIDHeader, id)
		if isAnthropic(r) {
			w.Header().Set("Request-Id", id)
		}
		w.Header().Set("X-Content-Type-Options", "nosniff")
		headers := 0
		for _, values := range r.Header {
			headers += len(values)
		}
		if headers > maxHeaders {
			return api.Errorf(http.StatusRequestHeaderFieldsTooLarge, "too_many_headers", "the request has %d headers, and the limit is %d", headers, maxHeaders)
		}
		next.ServeHTTP(w, r)
		return nil
	})
}

// isAnthropic reports whether the request is for one of Anthropic's routes, or is from one of its
// clients and for the list of models, which both APIs have.
func isAnthropic(r *http.Request) bool {
	return strings.HasPrefix(r.URL.Path, reply.MessagesPath) ||
		strings.HasPrefix(r.URL.Path, "/v1/models") && r.Header.Get("Anthropic-Version") != ""
}

// header returns a value that is fit to be kept, logged and sent to workers.
func header(r *http.Request, name string) (string, error) {
	value := r.Header.Get(name)
	if name = strings.ToLower(name); len(value) > maxHeaderValue {
		return "", api.Invalid(name, "the header %s is %d bytes long, and the limit is %d", name, len(value), maxHeaderValue)
	}
	return strings.ToValidUTF8(value, "\uFFFD"), nil
}

// origin reads the headers of a request that generates.
func (s *Server) origin(w http.ResponseWriter, r *http.Request) (generate.Origin, error) {
	route := strings.Clone(r.URL.Path) // or the history would keep the whole request line
	origin := generate.Origin{ID: w.Header().Get(requestIDHeader), Route: route, CustomLabels: r.Header.Get("X-Custom-Labels")}
	origin.Tenant = tenant.FromContext(r.Context())
	if err := s.Service.Metrics.CheckCustomLabels(origin.CustomLabels); err != nil {
		return origin, api.Invalid("x-custom-labels", "the header x-custom-labels %v", err)
	}
	origin.Trace = s.Service.Tracer.Begin(r.Header)
	key, keyErr := header(r, "X-Routing-Key")
	gatewayKey, gatewayErr := header(r, "X-Smg-Routing-Key")
	ttft, ttftErr := milliseconds(r, "x-slo-ttft-ms", s.SLO.TTFT)
	tpot, tpotErr := milliseconds(r, "x-slo-tpot-ms", s.SLO.TPOT)
	origin.RoutingKey, origin.SLO.TTFT, origin.SLO.TPOT = cmp.Or(key, gatewayKey), ttft, tpot
	return origin, cmp.Or(keyErr, gatewayErr, ttftErr, tpotErr)
}

func milliseconds(r *http.Request, name string, otherwise time.Duration) (time.Duration, error) {
	const most = 86_400_000
	value := r.Header.Get(name)
	if value == "" {
		return otherwise, nil
	}
	if ms, err := strconv.ParseFloat(value, 64); err == nil && ms >= 0.001 && ms <= most {
		return time.Duration(ms * float64(time.Millisecond)), nil
	}
	return 0, api.Invalid(name, "the header %s must be a number of milliseconds from 0.001 to %d, not %q", name, most, api.Clip(value))
}
