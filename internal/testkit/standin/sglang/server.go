// Package sglang is a stand-in for SGLang 1.0.1, written from its source.
//
// Its routes, checks and replies are SGLang's, and so are the ways in which a split request waits
// and fails. What passes between two engines is not: KV is a number, sent over HTTP on the
// bootstrap port. A grammar's output is one example that fits it, and an image is a fixed number
// of placeholder tokens.
package sglang

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/baton-serving/baton/internal/testkit/standin"
)

const version = "1.0.1"

// Server is one engine.
type Server struct {
	http.Handler

	config  Config
	engine  *standin.Engine
	started time.Time
	// life ends with Close. A request does not end with its connection, but with this or an abort.
	life context.Context
	end  context.CancelFunc

	requests registry
	queues   queues
	metrics  *metrics
	// bootstrap is nil unless the engine prefills for others.
	bootstrap *bootstrap
	peers     *http.Client
	// routes has the addresses of the prefill engines that have answered.
	routes sync.Map
}

// New starts an engine, which runs until Close.
func New(config Config) (*Server, error) {
	config = config.orDefaults()
	engine, err := standin.New(config.Config, config.limits())
	if err != nil {
		return nil, err
	}
	s := &Server{
		config: config, engine: engine, started: time.Now(),
		peers: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1024}},
	}
	s.life, s.end = context.WithCancel(context.Background())
	s.metrics = newMetrics(s)
	s.Handler = engine.Handler(s.guard(s.mux()))
	if config.DisaggregationMode == prefill {
		if s.bootstrap, err = listen(config.Host, config.DisaggregationBootstrapPort, config.PageSize); err != nil {
			s.Close()
			return nil, err
		}
	}
	return s, nil
}

// Close ends the engine as its death would: its peers are told nothing.
func (s *Server) Close() {
	if s.bootstrap != nil {
		s.bootstrap.close()
	}
	s.end()
	s.engine.Close()
	s.peers.CloseIdleConnections()
}

// handler leaves its error, if it has written nothing, to be written as SGLang's OpenAI routes do.
type handler func(http.ResponseWriter, *http.Request) error

func (s *Server) mux() *http.ServeMux {
	mux := http.NewServeMux()
	route := func(methods string, h handler, paths ...string) {
		for _, path := range paths {
			mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
				if !slices.Contains(strings.Fields(methods), r.Method) {
					writeJSON(w, http.StatusMethodNotAllowed, object{"detail": "Method Not Allowed"})
				} else if err := h(w, r); err != nil {
					writeError(w, err)
				}
			})
		}
	}
	route("GET", func(http.ResponseWriter, *http.Request) error { return nil }, "/ready")
	route("GET", s.health, "/health", "/health_generate")
	route("GET", s.serverInfo, "/server_info", "/get_server_info")
	route("GET", s.modelInfo, "/model_info", "/get_model_info")
	route("GET", s.models, "/v1/models")
	route("GET", s.loads, "/v1/loads")
	route("GET POST", s.flushCache, "/flush_cache")
	route("POST", s.abortRequest, "/abort_request")
	route("POST PUT", s.generate, "/generate")
	route("POST", s.tokenize, "/tokenize", "/v1/tokenize")
	route("POST", s.completions, "/v1/completions")
	route("POST", s.chat, "/v1/chat/completions")
	route("POST", s.embeddings, "/v1/embeddings")
	if s.config.EnableMetrics {
		mux.Handle("/metrics", s.metrics.page)
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, http.StatusNotFound, object{"detail": "Not Found"})
	})
	return mux
}

// guard asks for the key on all but the routes of probes and scrapers.
func (s *Server) guard(next http.Handler) http.Handler {
	if s.config.APIKey == "" {
		return next
	}
	open := []string{"/health", "/liveness", "/ready", "/metrics"}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		isOpen := slices.ContainsFunc(open, func(prefix string) bool { return strings.HasPrefix(r.URL.Path, prefix) })
		if isOpen || strings.EqualFold(scheme, "bearer") && key == s.config.APIKey {
			next.ServeHTTP(w, r)
		} else {
			writeJSON(w, http.StatusUnauthorized, object{"error": "Unauthorized"})
		}
	})
}

type object = map[string]any

// statusError is FastAPI's HTTPException, or a body that fails its schema. Any other error of a
// handler stands for a ValueError, which each route words in its own way.
type statusError struct {
	status        int
	kind, message string
}

func (e *statusError) Error() string { return e.message }

func malformed(format string, args ...any) error {
	return &statusError{http.StatusBadRequest, "Bad Request", fmt.Sprintf(format, args...)}
}

func errorBody(status int, kind, message string) object {
	return object{"object": "error", "message": message, "type": kind, "param": nil, "code": status}
}

func writeError(w http.ResponseWriter, err error) {
	failure, ok := errors.AsType[*statusError](err)
	if !ok {
		failure = &statusError{http.StatusBadRequest, "BadRequest", err.Error()}
	}
	writeJSON(w, failure.status, errorBody(failure.status, cmp.Or(failure.kind, strconv.Itoa(failure.status)), failure.message))
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // the client may have gone
}

// readJSON ignores unknown fields, as SGLang does.
func readJSON(r *http.Request, into any) error {
	if kind, _, _ := strings.Cut(r.Header.Get("Content-Type"), ";"); !strings.EqualFold(kind, "application/json") {
		return malformed("Unsupported Media Type: Only 'application/json' is allowed")
	}
	body, err := io.ReadAll(r.Body)
	if err == nil {
		err = json.Unmarshal(body, into)
	}
	if err != nil {
		return malformed("1 validation error: %v", err)
	}
	return nil
}

// oneOrMany is a field that holds a value or a list of them.
type oneOrMany[T any] struct {
	values []T
	isList bool
}

func (o *oneOrMany[T]) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	var one T
	if json.Unmarshal(data, &one) == nil {
		o.values = []T{one}
		return nil
	}
	o.isList = true
	return json.Unmarshal(data, &o.values)
}

// at is the value for a batch's prompt i, or nil.
func (o oneOrMany[T]) at(i int) *T {
	if !o.isList {
		i = 0
	}
	if i >= len(o.values) {
		return nil
	}
	return &o.values[i]
}

// events writes a stream of server-sent events. Writes to a client that has gone are dropped.
type events struct {
	w     http.ResponseWriter
	begun bool
}

func (e *events) begin() {
	if !e.begun {
		e.begun = true
		e.w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	}
}

func (e *events) add(value any) {
	e.begin()
	_, _ = io.WriteString(e.w, "data: ")
	_ = json.NewEncoder(e.w).Encode(value)
	_, _ = io.WriteString(e.w, "\n")
}

func (e *events) flush() { _ = http.NewResponseController(e.w).Flush() }

func (e *events) done() { _, _ = io.WriteString(e.w, "data: [DONE]\n\n") }

func unixSeconds(t time.Time) float64 {
	if t.IsZero() {
		return 0
	}
	return float64(t.UnixMicro()) / 1e6
}

// orNull is how an option that was not given is shown.
func orNull[T comparable](value T) any {
	var zero T
	if value == zero {
		return nil
	}
	return value
}
