package server

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/generate"
	"github.com/baton-serving/baton/router/internal/tenant"
)

const (
	// Bodies over smallBody take turns, because parsing and tokenizing one needs several
	// times its size.
	smallBody             = 256 << 10
	concurrentLargeBodies = 2

	requestIDHeader = "X-Request-Id"
	maxHeaderValue  = 256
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
		w.Header().Set("X-Content-Type-Options", "nosniff")
		next.ServeHTTP(w, r)
		return nil
	})
}

// header returns a value that is fit to be kept, logged and sent to workers.
func header(r *http.Request, name string) (string, error) {
	value := r.Header.Get(name)
	if name = strings.ToLower(name); len(value) > maxHeaderValue {
		return "", api.Invalid(name, "the header %s is %d bytes long, and the limit is %d", name, len(value), maxHeaderValue)
	}
	return strings.ToValidUTF8(value, "\uFFFD"), nil
}

// withBody reads the body and passes it to use, which must not keep it.
func (s *Server) withBody(w http.ResponseWriter, r *http.Request, use func(body []byte) error) error {
	if r.ContentLength > s.MaxBodyBytes {
		return s.tooLarge(strconv.FormatInt(r.ContentLength, 10))
	}
	if encoding := r.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return api.Errorf(http.StatusUnsupportedMediaType, "unsupported_encoding", "the Content-Encoding %q is not supported", api.Clip(encoding))
	}
	reader := http.MaxBytesReader(w, r.Body, s.MaxBodyBytes)
	var body bytes.Buffer
	body.Grow(int(min(max(0, r.ContentLength), smallBody)) + bytes.MinRead)
	_, err := body.ReadFrom(io.LimitReader(reader, smallBody))
	if err == nil && body.Len() == smallBody {
		size := r.ContentLength
		if size < 0 {
			size = s.MaxBodyBytes
		}
		turn, cancel := context.WithTimeout(r.Context(), ReadTimeout)
		defer cancel()
		if s.largeBodies.Acquire(turn, size) != nil {
			return &api.Error{Status: http.StatusTooManyRequests, Code: "busy", Message: "too many large requests are being read", RetryAfter: time.Second}
		}
		defer s.largeBodies.Release(size)
		// A body of unknown length grows as it comes, for most are nowhere near the limit.
		body.Grow(int(max(0, r.ContentLength-smallBody)) + bytes.MinRead)
		_, err = body.ReadFrom(reader)
	}
	switch _, overflowed := errors.AsType[*http.MaxBytesError](err); {
	case overflowed:
		return s.tooLarge("more than " + strconv.FormatInt(s.MaxBodyBytes, 10))
	case errors.Is(err, os.ErrDeadlineExceeded):
		return api.Errorf(http.StatusRequestTimeout, "timeout", "the request body did not arrive within %v", ReadTimeout)
	case err != nil:
		return api.Errorf(http.StatusBadRequest, "invalid_body", "the request body could not be read: %v", err)
	}
	r.Body = http.NoBody // so a later refusal has nothing to discard, and keeps the connection
	return use(body.Bytes())
}

// discardBody sends the answer, and then throws away the rest of the body for as long as it
// keeps coming. A client that writes everything before it reads would otherwise see a broken
// pipe in place of its error.
func discardBody(w http.ResponseWriter, r *http.Request) {
	const piece, patience = 64 << 10, time.Second
	controller := http.NewResponseController(w)
	err := cmp.Or(controller.EnableFullDuplex(), controller.Flush())
	for began := time.Now(); err == nil && time.Since(began) < ReadTimeout; {
		if err = controller.SetReadDeadline(time.Now().Add(patience)); err == nil {
			_, err = io.CopyN(io.Discard, r.Body, piece)
		}
	}
}

func (s *Server) tooLarge(size string) error {
	return api.Errorf(http.StatusRequestEntityTooLarge, "body_too_large",
		"the request body has %s bytes, and the limit is %d (--max-body-bytes)", size, s.MaxBodyBytes)
}

// origin reads the headers of a request that generates.
func (s *Server) origin(w http.ResponseWriter, r *http.Request) (generate.Origin, error) {
	origin := generate.Origin{ID: w.Header().Get(requestIDHeader), Route: r.URL.Path, CustomLabels: r.Header.Get("X-Custom-Labels")}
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
