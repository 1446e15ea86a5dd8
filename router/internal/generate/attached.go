package generate

import (
	"slices"

	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/fleet"
)

// MustForward is NewPlan's error for a request that an attached engine has to get as it was written.
type MustForward struct {
	// Reason holds none of the client's text, since it is logged.
	Reason string
}

func (e *MustForward) Error() string { return e.Reason }

// CheckText returns a *MustForward if the revision's engines would not make the tokens of this
// input as Baton does.
func CheckText(revision *fleet.Revision, input api.Input) error {
	switch engine := revision.Engine; {
	case engine == nil:
	case engine.GetForwardAll() != "":
		return &MustForward{engine.GetForwardAll()}
	case input.Conversation != nil && engine.GetForwardChats() != "":
		return &MustForward{engine.GetForwardChats()}
	case input.Conversation != nil && input.Conversation.JoinsParts && engine.GetForwardParts() != "":
		return &MustForward{engine.GetForwardParts()}
	}
	return nil
}

// checkAttached returns a *MustForward unless token ids would get the answer that the engine
// itself would give.
func checkAttached(req *api.Request, revision *fleet.Revision) error {
	if err := CheckText(revision, req.Input); err != nil || !revision.Attached() {
		return err
	}
	switch model := revision.Format; {
	case req.Constrained():
		return &MustForward{"the engine enforces " + req.SchemaField}
	case req.Tools.Required:
		return &MustForward{"the engine enforces tool_choice"}
	case req.Tools.Restricted || slices.ContainsFunc(req.Tools.Offered, func(tool api.Tool) bool { return tool.Strict }):
		return &MustForward{"the engine enforces tools"}
	case req.ReasoningBudget != nil:
		return &MustForward{"the engine enforces " + req.ReasoningBudgetField}
	case req.Conversation == nil || model == nil:
	case model.ForeignReasoning:
		return &MustForward{"Baton does not parse this model's reasoning"}
	case len(req.Tools.Offered) > 0 && (model.Calls == nil || model.Guessed):
		return &MustForward{"Baton does not parse this model's tool calls"}
	}
	return nil
}

// orForward leaves to an attached engine what Baton's own template or tokenizer has failed at.
func orForward(revision *fleet.Revision, reason string, refusal error) error {
	if revision.Attached() {
		return &MustForward{reason}
	}
	return refusal
}
