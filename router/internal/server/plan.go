package server

import (
	"cmp"
	"errors"
	"net/http"
	"slices"

	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/generate"
)

// plan sends the request as token ids if they can say it. Otherwise it forwards the request, or
// refuses it if its model has no attached engine.
func (e *exchange) plan() (*generate.Plan, error) {
	if e.api.Parse == nil {
		return e.planOrRefuse(cmp.Or(e.reason, "only the engine answers "+e.api.Path), noEngine(e.api.Route))
	}
	req, err := e.api.Parse(e.body)
	if err != nil {
		return e.planOrRefuse(reasonOf(err), err)
	}
	forwards := e.Fleet.Forwards(req.Model)
	if forwards && req.Ignored != "" {
		return e.planForward("Baton does not read " + req.Ignored)
	}
	if forwards {
		if err := api.CheckHandoff(e.body); err != nil {
			return nil, err
		}
	}
	plan, err := e.planTokens(req)
	if _, must := errors.AsType[*generate.MustForward](err); must {
		return e.planForward(reasonOf(err))
	}
	// Only Baton's own workers were tried for a constraint, and an engine may know more of them.
	if refusal, ok := errors.AsType[*api.Error](err); ok && forwards && needsGrammar(req) && refusal.Status == http.StatusBadRequest {
		return e.planForward(reasonOf(err))
	}
	return plan, err
}

func needsGrammar(req *api.Request) bool {
	return slices.Contains(generate.Needs(req), feature.Grammar)
}

// reasonOf words a refusal without the client's values, which no log may have.
func reasonOf(refusal error) string {
	switch failure, ok := errors.AsType[*api.Error](refusal); {
	case !ok:
		return refusal.Error()
	case failure.IsUnsupported():
		return "Baton does not support " + failure.Param
	default:
		return "Baton does not accept this " + cmp.Or(failure.Param, "request")
	}
}

func noEngine(route api.Route) error {
	return api.Errorf(http.StatusNotFound, "route_needs_engine",
		"%s is answered only for a model that an attached vLLM or SGLang server serves: see baton attach", route.Path)
}

// planOrRefuse forwards a request that Baton cannot serve itself, if its model has engines to judge it.
func (e *exchange) planOrRefuse(reason string, refusal error) (*generate.Plan, error) {
	model, err := api.ModelOf(e.body)
	switch {
	case err == nil && e.Fleet.Forwards(model):
		return e.planForward(reason)
	case e.api.Parse != nil:
		return nil, refusal
	case err == nil:
		_, err = e.Fleet.Lookup(model) // whose engines may just not have joined yet
	}
	return nil, cmp.Or(err, refusal)
}

func (e *exchange) planForward(reason string) (*generate.Plan, error) {
	req, err := api.ParseForward(e.api.Route, e.body)
	if err != nil {
		return nil, err
	}
	target := e.Fleet.Resolve(req.Model)
	req.Adapter = target.Adapter
	if name := req.Forward.LoRAPath; name != "" && req.Adapter == "" {
		req.Adapter = e.Fleet.Resolve(name).Adapter
	}
	revisions, err := e.Fleet.Serving(req.Model, generate.Needs(req))
	if err != nil {
		return nil, err
	}
	return generate.NewForwardPlan(req, revisions[0], reason), nil
}

func (e *exchange) planTokens(req *api.Request) (plan *generate.Plan, err error) {
	req.Adapter = e.Fleet.Resolve(req.Model).Adapter
	if !needsGrammar(req) {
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
	revisions, err := s.Fleet.Serving(req.Model, generate.Needs(req))
	if err != nil {
		return nil, err
	}
	// In a roll, a request may suit only one revision's context, vocabulary or template.
	var refusal error
	for _, revision := range revisions {
		plan, err := generate.NewPlan(req, revision)
		if _, must := errors.AsType[*generate.MustForward](err); err == nil || must {
			return plan, err
		}
		refusal = cmp.Or(refusal, err)
	}
	return nil, refusal
}
