package server

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/router/internal/budget"
	"github.com/baton-serving/baton/router/internal/generate"
	"github.com/baton-serving/baton/router/internal/reply"
)

// runningAllowance is how much of a plan goes uncounted once it has a token. Its prompt then
// fills a worker's KV pool as well, so there can be only so many.
const runningAllowance = 1 << 20

// exchange is a request that is placed on workers, from its body to the end of its reply.
type exchange struct {
	*Server
	w      http.ResponseWriter
	r      *http.Request
	cancel context.CancelCauseFunc
	api    *reply.API
	// reason is why the request is to be forwarded, where the route has found that out itself.
	reason string
	// body is kept until the first token, to plan the request again if its revision leaves.
	body []byte
	// hold stands for the body and the plan. It is on offer until the first token.
	hold   *budget.Hold
	call   *generate.Call
	origin generate.Origin
}

// responder spells the answer to a request that was sent as token ids.
type responder interface {
	generate.Receiver
	// end finishes the reply after the call has returned err, or returns the error to write in its place.
	end(err error) error
}

// generate serves the requests of one API.
func (s *Server) generate(api *reply.API) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		e, err := s.newExchange(w, r, api)
		if err != nil {
			return err
		}
		if err := s.withTimedBody(w, r, e.accept); err != nil {
			return err
		}
		return e.respond()
	}
}

func (s *Server) newExchange(w http.ResponseWriter, r *http.Request, api *reply.API) (*exchange, error) {
	origin, err := s.origin(w, r)
	return &exchange{Server: s, w: w, r: r, api: api, origin: origin}, err
}

// respond runs a request that has been accepted.
func (e *exchange) respond() error {
	defer e.hold.Resize(0)
	ctx, cancel := context.WithCancelCause(e.r.Context())
	defer cancel(nil)
	e.r, e.cancel = e.r.WithContext(ctx), cancel
	e.hold.Offer(time.Time{}, func() { cancel(outOfMemory("this request, which gave way to a more deserving one")) })

	// A new plan may take the other path, so both receivers stand by. Neither holds memory until it is used.
	var spelt responder
	if e.call.Request.Stream {
		spelt = e.newStream()
	} else {
		spelt = e.newWhole()
	}
	passed := &passage{exchange: e}
	err := e.call.Run(ctx, spelt, passed)
	if e.call.Forwarded() {
		return passed.end(err)
	}
	return spelt.end(err)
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

// settle is called with the first delta or piece, when the plan is final. It reports whether the
// request has kept its memory until now.
func (e *exchange) settle() bool {
	if !e.hold.Keep() {
		return false
	}
	e.body = nil
	e.hold.Resize(e.call.Size() - runningAllowance)
	return true
}

// header needs the final plan.
func (e *exchange) header() reply.Header {
	revision := e.call.Revision
	return reply.Header{
		ID: e.origin.ID, Model: cmp.Or(e.call.Request.Model, revision.Model.GetName()), Created: e.origin.Arrived.Unix(),
		Choices: e.call.Choices(), Tokenizer: revision.Text.Tokenizer, LateCounts: revision.Attached(),
	}
}

func (e *exchange) ending() reply.Ending {
	return reply.Ending{Usage: e.call.Usage(), Timings: e.timings()}
}

// timings is nil unless the client asked for them.
func (e *exchange) timings() *adminapi.Timings {
	if !e.call.Request.ReturnTimings {
		return nil
	}
	return new(e.call.Describe(time.Now()).Timings)
}
