// Package server is the router's HTTP surface: routes, access, bodies and streams.
package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/baton-serving/baton/internal/observe/metrics"
	"github.com/baton-serving/baton/internal/placement"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/fleet"
	"github.com/baton-serving/baton/router/internal/generate"
	"github.com/baton-serving/baton/router/internal/reply"
	"github.com/baton-serving/baton/router/internal/statuspage"
)

// Config is what the routes need.
type Config struct {
	Fleet   *fleet.Fleet
	Service *generate.Service
	Access  Access
	// SLO is for requests whose headers set none.
	SLO          placement.SLO
	MaxBodyBytes int64
	// MaxMemoryBytes is shared out among the budgets of requests and replies.
	MaxMemoryBytes int64
	// MinPrefill and MinDecode are the workers that readiness waits for.
	MinPrefill, MinDecode int
	Metrics               metrics.Options
}

// Server makes the handlers.
type Server struct {
	Config
	budgets  *budgets
	draining atomic.Bool
}

// New returns a server that is not draining.
func New(cfg Config) *Server {
	return &Server{Config: cfg, budgets: newBudgets(cmp.Or(cfg.MaxMemoryBytes, defaultMemory))}
}

// Drain makes /ready fail, so that load balancers turn away.
func (s *Server) Drain() { s.draining.Store(true) }

// handler writes an answer, or returns the error to write in its place.
type handler func(http.ResponseWriter, *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := h(w, r)
	if err == nil {
		return
	}
	if r.Body != http.NoBody && (r.ContentLength < 0 || r.ContentLength > smallRequest) {
		w.Header().Set("Connection", "close")
		defer discardBody(w, r)
	}
	writeError(w, r, asAPIError(err))
}

// Handler serves the client routes and, if admin is set, the operator's too.
func (s *Server) Handler(admin bool) (http.Handler, error) {
	mux := http.NewServeMux()
	handle := func(pattern string, h http.Handler) { mux.Handle(pattern, s.Service.Metrics.Instrument(pattern, h)) }
	browsers := newBrowserGate(s.Access.Origins)
	client := func(pattern string, h handler) {
		handle(pattern, s.Access.client(h))
		browsers.cover(pattern)
	}
	operator := func(pattern string, h handler) { handle(pattern, s.Access.admin(h)) }

	handle("GET /health", handler(health))
	handle("GET /ready", handler(s.ready))
	handle("GET /health_generate", handler(s.ready)) // SGLang's name for it
	for _, served := range reply.APIs() {
		client("POST "+served.Path, s.generate(&served))
	}
	client("POST "+reply.MessagesPath+"/count_tokens", s.withTokens(s.tokenizer(api.ParseCountTokens), spellCount))
	client("GET /v1/models", s.models)
	client("GET /v1/models/{id...}", s.model)
	client("POST /tokenize", s.withTokens(s.tokenizer(api.ParseTokenize), spellTokens))
	client("POST /detokenize", s.withTokens(s.detokenize, spellText))
	for _, prefix := range []string{"GET /", "GET /get_"} { // SGLang's older clients use the second
		client(prefix+"model_info", s.modelInfo)
		client(prefix+"server_info", s.serverInfo)
	}
	if admin {
		operator("GET /admin/workers", s.workers)
		operator("POST /admin/workers/{id}/drain", s.command(batonv1.Command_COMMAND_DRAIN))
		operator("POST /admin/workers/{id}/cordon", s.command(batonv1.Command_COMMAND_CORDON))
		operator("POST /admin/workers/{id}/uncordon", s.command(batonv1.Command_COMMAND_UNCORDON))
		operator("GET /admin/profile", s.profile)
		operator("GET /admin/requests", s.requests)
		operator("GET /admin/requests/{id...}", s.request)
		operator("POST /flush_cache", s.flushCache)
		s.mountRollouts(operator)
		handle("GET /admin/status", s.Access.admin(statuspage.Data(s.cluster)))
		handle("GET /{$}", statuspage.Page())
		handle("GET /status/{file}", statuspage.Page())

		options := s.Metrics
		options.GuardPprof = s.Access.admin
		if err := metrics.Mount(mux, s.Service.Metrics, options); err != nil {
			return nil, err
		}
	}
	mux.Handle("/", unrouted(mux))
	return browsers.guard(withRequestID(mux)), nil
}

// unrouted answers in JSON where the mux would answer in plain text.
func unrouted(mux *http.ServeMux) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodDelete} {
			if _, pattern := mux.Handler(&http.Request{Method: method, URL: r.URL}); strings.HasPrefix(pattern, method) {
				w.Header().Set("Allow", method)
				return api.Errorf(http.StatusMethodNotAllowed, "method_not_allowed", "%s takes %s, not %s", api.Clip(r.URL.Path), method, api.Clip(r.Method))
			}
		}
		return api.Errorf(http.StatusNotFound, "not_found", "there is no route %s", api.Clip(r.URL.Path))
	}
}

func health(w http.ResponseWriter, _ *http.Request) error {
	return writeJSON(w, map[string]string{"status": "ok"})
}

func (s *Server) ready(w http.ResponseWriter, r *http.Request) error {
	if s.draining.Load() {
		return Shutdown()
	}
	if err := s.Fleet.Ready(s.MinPrefill, s.MinDecode); err != nil {
		return err
	}
	return health(w, r)
}

// Shutdown is the error of requests that a router's shutdown ends.
func Shutdown() error {
	return api.Errorf(http.StatusServiceUnavailable, "shutting_down", "the router is shutting down")
}

func writeJSON(w http.ResponseWriter, value any) error {
	body, err := json.Marshal(value)
	if err == nil {
		writeBody(w, http.StatusOK, body)
	}
	return err
}

func writeBody(w http.ResponseWriter, status int, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_ = newSender(w).write(body) // the client is gone, and there is nobody to tell
}

func writeError(w http.ResponseWriter, r *http.Request, failure *api.Error) {
	if failure.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(failure.RetryAfter.Seconds()))))
	}
	if failure.Final {
		w.Header().Set("X-Should-Retry", "false")
	}
	shape := reply.OpenAIErrors
	if isAnthropic(r) {
		shape = reply.AnthropicErrors
	}
	writeBody(w, failure.Status, shape.Body(failure, w.Header().Get(requestIDHeader)))
}

// statusClientClosed is nginx's. No client sees it, but the metrics do.
const statusClientClosed = 499

func asAPIError(err error) *api.Error {
	if failure, ok := errors.AsType[*api.Error](err); ok {
		return failure
	}
	if errors.Is(err, context.Canceled) {
		return api.Errorf(statusClientClosed, "cancelled", "the client went away")
	}
	return api.Errorf(http.StatusInternalServerError, "internal_error", "%v", err)
}
