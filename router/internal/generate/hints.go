package generate

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/baton-serving/baton/internal/hf/chat"
	"github.com/baton-serving/baton/router/internal/api"
)

// hints are what a request asks of whichever template it meets.
type hints struct {
	thinking          *bool
	effort, verbosity string
}

// renderWithHints renders a chat. No hint may cost a request its answer, so a template that
// refuses a level of effort gets the nearest one that it takes, or else no hints.
func renderWithHints(template *chat.Template, request chat.Request, c *api.Conversation) (string, error) {
	h := hints{c.Thinking, c.ReasoningEffort, c.Verbosity}
	if h == (hints{}) {
		return template.Render(request)
	}
	var kwargs map[string]json.RawMessage
	if request.Kwargs != nil && json.Unmarshal(request.Kwargs, &kwargs) != nil {
		return template.Render(request) // which words the mistake
	}
	h.settle(kwargs)
	render := func(h hints) (string, error) {
		variables, hinted := h.variables(template.Source()), request
		for name, value := range kwargs {
			variables[name] = value
		}
		hinted.Kwargs, _ = json.Marshal(variables) // plain values and well-formed JSON, so it cannot fail
		return template.Render(hinted)
	}
	if prompt, err := render(h); err == nil {
		return prompt, nil
	}
	plain, err := template.Render(request)
	if err != nil {
		return "", err
	}
	for _, h.effort = range h.otherEfforts(template.Source()) {
		if prompt, err := render(h); err == nil {
			return prompt, nil
		}
	}
	return plain, nil
}

// settle makes the switch and the level agree. A switch among the client's own variables counts
// most, then the request's, and then the level.
func (h *hints) settle(kwargs map[string]json.RawMessage) {
	if h.thinking == nil && h.effort == "" {
		return
	}
	for _, name := range []string{"thinking", "enable_thinking"} {
		if value := string(kwargs[name]); value == "true" || value == "false" {
			h.thinking = new(value == "true")
		}
	}
	switch {
	case h.thinking == nil:
		h.thinking = new(h.effort != "none")
	case !*h.thinking:
		h.effort = "none"
	case h.effort == "none":
		h.effort = ""
	}
}

// variables gives the hints under each name that published templates read.
func (h hints) variables(source string) map[string]any {
	variables := map[string]any{}
	if h.verbosity != "" {
		variables["verbosity"] = h.verbosity
	}
	if h.effort != "" {
		for _, name := range []string{"reasoning_effort", "thinking_effort", "reasoning_strength"} {
			variables[name] = effortFor(source, h.effort)
		}
	}
	if h.thinking == nil {
		return variables
	}
	on := *h.thinking
	variables["enable_thinking"], variables["thinking"], variables["disable_reasoning"] = on, on, !on
	if quotes(source, "disabled") { // MiniMax's; DeepSeek's variable of this name follows enable_thinking
		variables["thinking_mode"] = map[bool]string{true: "enabled", false: "disabled"}[on]
	}
	if !on {
		variables["thinking_budget"] = 0 // Seed-OSS's
	}
	return variables
}

// effortFor spells a level for templates that would take any word without complaint.
func effortFor(source, effort string) string {
	harmony := strings.Contains(source, "<|channel|>") // whose models know three levels, and always reason
	switch {
	case effort == "none" && quotes(source, "no_think"):
		return "no_think"
	case effort == "none" && quotes(source, "minimal") && !quotes(source, "none"):
		return "minimal"
	case harmony && (effort == "none" || effort == "minimal"):
		return "low"
	case harmony && (effort == "xhigh" || effort == "max"):
		return "high"
	}
	return effort
}

// otherEfforts lists the levels of reasoning that a template names, the nearest first, and then no level.
func (h hints) otherEfforts(source string) (efforts []string) {
	at := slices.Index(api.ReasoningEfforts, h.effort)
	if at < 0 {
		return nil
	}
	for distance := 1; distance < len(api.ReasoningEfforts); distance++ {
		for _, i := range []int{at + distance, at - distance} {
			if 0 < i && i < len(api.ReasoningEfforts) && quotes(source, api.ReasoningEfforts[i]) {
				efforts = append(efforts, api.ReasoningEfforts[i])
			}
		}
	}
	return append(efforts, "")
}

func quotes(source, word string) bool {
	return strings.Contains(source, `"`+word+`"`) || strings.Contains(source, `'`+word+`'`)
}
