package server

import (
	"net/http"
	"time"

	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/generate"
	"github.com/baton-serving/baton/router/internal/output"
	"github.com/baton-serving/baton/router/internal/reply"
)

// generate serves the requests of one format.
func (s *Server) generate(parse func([]byte) (*api.Request, error)) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		origin, err := s.origin(w, r)
		if err != nil {
			return err
		}
		var plan *generate.Plan
		err = s.withBody(w, r, func(body []byte) (err error) {
			origin.Arrived = time.Now()
			plan, err = s.plan(parse, body)
			return err
		})
		if err != nil {
			return err
		}
		if id := plan.Request.ID; id != "" {
			origin.ID = id
		}
		call := s.Service.NewCall(plan, origin)
		header := reply.Header{ID: origin.ID, Model: plan.Pool.Model.GetName(), Created: origin.Arrived.Unix()}
		encoder := reply.New(plan.Request, header, plan.Pool.Text.Tokenizer)
		if plan.Request.Stream {
			return streamReply(w, r, call, encoder)
		}
		return wholeReply(w, r, call, encoder)
	}
}

func (s *Server) plan(parse func([]byte) (*api.Request, error), body []byte) (*generate.Plan, error) {
	req, err := parse(body)
	if err != nil {
		return nil, err
	}
	pool, err := s.Fleet.Serving(req.Model, generate.Needs(req))
	if err != nil {
		return nil, err
	}
	return generate.NewPlan(req, pool)
}

func wholeReply(w http.ResponseWriter, r *http.Request, call *generate.Call, encoder reply.Encoder) error {
	choices := make([]output.Delta, call.Choices())
	if err := call.Run(r.Context(), func(delta *output.Delta) { choices[delta.Index].Merge(delta) }); err != nil {
		return err
	}
	writeBody(w, http.StatusOK, encoder.AppendWhole(nil, choices, call.Usage(), timingsOf(call)))
	return nil
}

// timingsOf is nil unless the client asked for them.
func timingsOf(call *generate.Call) *adminapi.Timings {
	if !call.Request.ReturnTimings {
		return nil
	}
	return new(call.Describe(time.Now()).Timings)
}
