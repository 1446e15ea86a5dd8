package server

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/budget"
	"github.com/baton-serving/baton/router/internal/generate"
	"github.com/baton-serving/baton/router/internal/reply"
)

// runningAllowance is how much of a plan goes uncounted once it has a token. Its prompt then
// fills a worker's KV pool as well, so there can be only so many.
const runningAllowance = 1 << 20

// exchange is a request that generates, from its body to the end of its reply.
type exchange struct {
	*Server
	w      http.ResponseWriter
	r      *http.Request
	cancel context.CancelCauseFunc
	parse  func([]byte) (*api.Request, error)
	// body is kept until the first token, to plan the request again if its revision leaves.
	body []byte
	// hold stands for the body and the plan. It is on offer until the first token.
	hold   *budget.Hold
	call   *generate.Call
	origin generate.Origin
}

// generate serves the requests of one format.
func (s *Server) generate(parse func([]byte) (*api.Request, error)) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		origin, err := s.origin(w, r)
		if err != nil {
			return err
		}
		e := &exchange{Server: s, w: w, r: r, parse: parse, origin: origin}
		if err := s.withTimedBody(w, r, e.accept); err != nil {
			return err
		}
		defer e.hold.Resize(0)

		ctx, cancel := context.WithCancelCause(r.Context())
		defer cancel(nil)
		e.r, e.cancel = r.WithContext(ctx), cancel
		e.hold.Offer(time.Time{}, func() { cancel(outOfMemory("this request, which gave way to a more deserving one")) })
		if e.call.Request.Stream {
			return e.streamReply()
		}
		return e.wholeReply()
	}
}

// accept plans the request, and finds memory for it to wait in.
func (e *exchange) accept(body []byte, arrived time.Time) error {
	e.body = body
	plan, err := e.plan()
	if err != nil {
		return err
	}
	req := plan.Request
	if scores := plan.ScoreBytes(); !req.Stream && withSlack(scores) > e.budgets.mostReply {
		return e.replyTooLarge(req)
	}
	e.hold = e.budgets.requests.Open(budget.Claim{Owner: ownerOf(e.r), Offline: req.Offline, Priority: e.origin.Tenant.Priority(req.Priority)})
	if err := e.charge(plan); err != nil {
		return err
	}
	e.origin.ID, e.origin.Arrived = cmp.Or(req.ID, e.origin.ID), arrived
	e.call = e.Service.NewCall(plan, e.origin, e.replan)
	return nil
}

func (e *exchange) charge(plan *generate.Plan) error {
	if !e.hold.Resize(int64(len(e.body)) + plan.Size()) {
		return outOfMemory("more waiting requests of this size")
	}
	return nil
}

// replan lets a request that was accepted keep its place, even if the new plan is the larger.
func (e *exchange) replan() (plan *generate.Plan, err error) {
	err = e.budgets.parse(e.r, len(e.body), func() error {
		if plan, err = e.plan(); err == nil {
			_ = e.charge(plan)
		}
		return err
	})
	return plan, err
}

func (e *exchange) plan() (plan *generate.Plan, err error) {
	req, err := e.parse(e.body)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(generate.Needs(req), feature.Grammar) {
		return e.planForAnyRevision(req)
	}
	// A schema of any size may be costly to check.
	err = e.budgets.schemas.Do(e.r.Context(), ownerOf(e.r), func() error {
		plan, err = e.planForAnyRevision(req)
		return err
	})
	return plan, err
}

func (s *Server) planForAnyRevision(req *api.Request) (*generate.Plan, error) {
	req.Adapter = s.Fleet.Resolve(req.Model).Adapter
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

// settle is called with the first delta, when the plan is final. It reports whether the
// request has kept its memory until now.
func (e *exchange) settle() bool {
	if !e.hold.Keep() {
		return false
	}
	e.body = nil
	e.hold.Resize(e.call.Size() - runningAllowance)
	return true
}

// newEncoder needs the final plan.
func (e *exchange) newEncoder(to *reply.Writer) reply.Encoder {
	revision := e.call.Revision
	header := reply.Header{ID: e.origin.ID, Model: cmp.Or(e.call.Request.Model, revision.Model.GetName()), Created: e.origin.Arrived.Unix()}
	return reply.New(to, e.call.Request, header, revision.Text.Tokenizer)
}

// timings is nil unless the client asked for them.
func (e *exchange) timings() *adminapi.Timings {
	if !e.call.Request.ReturnTimings {
		return nil
	}
	return new(e.call.Describe(time.Now()).Timings)
}
