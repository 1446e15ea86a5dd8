package generate

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/baton-serving/baton/internal/hf/chat"
	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/fleet"
	"github.com/baton-serving/baton/router/internal/output"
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
	switch template := revision.Text.Template; {
	case req.Constrained():
		return &MustForward{"the engine enforces " + req.SchemaField}
	case req.Tools.Required:
		return &MustForward{"the engine enforces tool_choice"}
	case req.Tools.Restricted || slices.ContainsFunc(req.Tools.Offered, func(tool api.Tool) bool { return tool.Strict }):
		return &MustForward{"the engine enforces tools"}
	case req.ReasoningBudget != nil:
		return &MustForward{"the engine enforces " + req.ReasoningBudgetField}
	case req.Conversation == nil || template == nil:
	case !reasonsPlainly(template.Source()):
		return &MustForward{"Baton does not parse this model's reasoning"}
	case len(req.Tools.Offered) > 0 && !callsPlainly(template):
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

var (
	templateTag = regexp.MustCompile(`<[^<>\s'"]{1,40}>|\[/?[A-Z_]{1,40}\]|◁[^▷]{1,40}▷`)
	// answerPart finds the tags that divide an answer, and toolPart those of them that belong to tools.
	answerPart   = regexp.MustCompile(`(?i)think|thought|reason|reflect|channel|analysis|inner|answer|response`)
	toolPart     = regexp.MustCompile(`(?i)tool|function`)
	reasoningUse = regexp.MustCompile(`(?i)think|thought|reasoning`)
)

// reasonsPlainly reports that a template shows no reasoning, or only that between <think> tags.
func reasonsPlainly(source string) bool {
	isForeign := func(tag string) bool {
		return tag != output.ThinkOpen && tag != output.ThinkClose && answerPart.MatchString(tag) && !toolPart.MatchString(tag)
	}
	if slices.ContainsFunc(templateTag.FindAllString(source, -1), isForeign) {
		return false
	}
	return strings.Contains(source, output.ThinkOpen) || strings.Contains(source, output.ThinkClose) || !reasoningUse.MatchString(source)
}

// The sample's call, as Hermes and Llama 3 write it.
var (
	taggedCall = regexp.MustCompile(`<tool_call>\s*\{"name": ?"sample", ?"arguments": ?\{"key": ?"value"\}\}\s*</tool_call>`)
	bareCall   = regexp.MustCompile(`<\|end_header_id\|>\s*(<\|python_tag\|>)?\{"name": ?"sample", ?"parameters": ?\{"key": ?"value"\}\}<\|eo[tm]_id\|>`)
)

// callsPlainly has the template write a call, and reports whether package output would read it.
// Many formats share a tag with Hermes's, so the tags alone prove nothing.
func callsPlainly(template *chat.Template) bool {
	rendered, err := template.Render(chat.Request{
		Messages: json.RawMessage(`[{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "", "tool_calls": [
			{"id": "123456789", "type": "function", "function": {"name": "sample", "arguments": "{\"key\": \"value\"}"}}]}]`),
		Tools: json.RawMessage(`[{"type": "function", "function": {"name": "sample", "description": "A sample",
			"parameters": {"type": "object", "properties": {"key": {"type": "string", "description": "A key"}}, "required": ["key"]}}}]`),
	})
	if strings.Contains(template.Source(), output.CallOpen) {
		return err == nil && taggedCall.MatchString(rendered)
	}
	return err == nil && bareCall.MatchString(rendered)
}
