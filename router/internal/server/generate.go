package server

import (
	"cmp"
	"context"
	"net/http"
	"sync"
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
		var replan func() (*generate.Plan, error)
		err = s.withBody(w, r, func(body []byte) (err error) {
			origin.Arrived = time.Now()
			replan = func() (*generate.Plan, error) { return s.plan(parse, body) }
			plan, err = replan()
			return err
		})
		if err != nil {
			return err
		}
		if id := plan.Request.ID; id != "" {
			origin.ID = id
		}
		call := s.Service.NewCall(plan, origin, replan)
		header := reply.Header{ID: origin.ID, Model: plan.Revision.Model.GetName(), Created: origin.Arrived.Unix()}
		encoder := sync.OnceValue(func() reply.Encoder { return reply.New(call.Request, header, call.Revision.Text.Tokenizer) })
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
	revisions, err := s.Fleet.Serving(req.Model, generate.Needs(req))
	if err != nil {
		return nil, err
	}
	// In a roll, a request may suit only one revision's context, vocabulary or template.
	var refusal error
	for _, revision := range revisions {
		plan, err := generate.NewPlan(req, revision)
		if err == nil {
			return plan, nil
		}
		refusal = cmp.Or(refusal, err)
	}
	return nil, refusal
}

// receiver is never full.
type receiver func(*output.Delta)

func (r receiver) Take(delta *output.Delta) bool { r(delta); return false }

func (receiver) AwaitRoom(context.Context) error { return nil }

func wholeReply(w http.ResponseWriter, r *http.Request, call *generate.Call, encoder func() reply.Encoder) error {
	choices := make([]output.Delta, call.Choices())
	if err := call.Run(r.Context(), receiver(func(delta *output.Delta) { choices[delta.Index].Merge(delta) })); err != nil {
		return err
	}
	writeBody(w, http.StatusOK, encoder().AppendWhole(nil, choices, call.Usage(), timingsOf(call)))
	return nil
}

// timingsOf is nil unless the client asked for them.
func timingsOf(call *generate.Call) *adminapi.Timings {
	if !call.Request.ReturnTimings {
		return nil
	}
	return new(call.Describe(time.Now()).Timings)
}
