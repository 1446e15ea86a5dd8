package server

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/http"
	"strconv"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/api"
)

func (s *Server) workers(w http.ResponseWriter, _ *http.Request) error {
	return writeJSON(w, s.Fleet.Describe())
}

func (s *Server) profile(w http.ResponseWriter, r *http.Request) error {
	learnt, err := s.Fleet.Profile(r.URL.Query().Get("model"))
	if err != nil {
		return err
	}
	return writeJSON(w, learnt)
}

func (s *Server) command(command batonv1.Command) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		id := r.PathValue("id")
		worker, err := s.Fleet.Command(r.Context(), id, command)
		if err != nil {
			return err
		}
		s.Service.Log.Info("command sent", "worker", id, "command", command.String(), "from", r.RemoteAddr)
		return writeJSON(w, worker)
	}
}

func (s *Server) flushCache(w http.ResponseWriter, r *http.Request) error {
	if err := s.Fleet.FlushCaches(r.Context()); err != nil {
		return err
	}
	return health(w, r)
}

func (s *Server) requests(w http.ResponseWriter, r *http.Request) error {
	const mostListed = 1000
	query := r.URL.Query()
	switch format := query.Get("format"); format {
	case "trace":
		return s.trace(w)
	case "", "json":
	default:
		return api.Invalid("format", "format must be json or trace, not %q", api.Clip(format))
	}
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), "100"))
	if err != nil || limit < 0 || limit > mostListed {
		return api.Invalid("limit", "limit must be an integer from 0 to %d, not %q", mostListed, api.Clip(query.Get("limit")))
	}
	return writeJSON(w, s.Service.History.List(limit))
}

func (s *Server) trace(w http.ResponseWriter) error {
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	for _, line := range s.Service.History.Trace() {
		if err := encoder.Encode(line); err != nil {
			return err
		}
	}
	w.Header().Set("Content-Type", "application/jsonl")
	_ = newSender(w).write(body.Bytes()) // the client is gone, and there is nobody to tell
	return nil
}

func (s *Server) request(w http.ResponseWriter, r *http.Request) error {
	request, ok := s.Service.History.Find(r.PathValue("id"))
	if !ok {
		return api.Errorf(http.StatusNotFound, "request_not_found", "this router remembers no request %q", api.Clip(r.PathValue("id")))
	}
	return writeJSON(w, request)
}
