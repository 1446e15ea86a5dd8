package api

import (
	"bytes"
	"cmp"
	"maps"
	"strings"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// forwardedConstraint reads what a forwarded body demands of the answer, in whichever server's
// spelling, or returns nil. An engine ignores the spellings of others without a word.
func forwardedConstraint(route Route, body fields) *batonv1.Constraint {
	if route.Work != Generating {
		return nil
	}
	f := fields{source: body.source, values: maps.Clone(body.values), verdict: &verdict{}}.withGroups()
	*f.verdict = verdict{} // The other options are the engine's to judge.
	var r Request
	r.readConstraint(f)
	f.refuse("ebnf", "guided_grammar", "structural_tag")
	c := &batonv1.Constraint{Field: r.SchemaField, Schema: bytes.Clone(r.Schema), Regex: r.Regex, Choices: r.Choices}
	if f.failed() {
		c = &batonv1.Constraint{Field: f.verdict.mistake.Param}
	}
	if route.Format != Completion && route.Format != Generate {
		flattenReasoning(f)
		r.readReasoning(f)
	}
	if r.ReasoningBudget != nil {
		c.ReasoningBudget, c.ReasoningBudgetField = uint32(*r.ReasoningBudget), r.ReasoningBudgetField
	}
	if route.Format == Responses || route.Format == Messages {
		refuseChatsSpellings(route.Format, body, c)
		return nil
	}
	if cmp.Or(c.Field, c.ReasoningBudgetField) == "" {
		return nil
	}
	return c
}

// refuseChatsSpellings is for Responses and Messages, in which an engine reads only that API's own fields.
func refuseChatsSpellings(format Format, body fields, c *batonv1.Constraint) {
	refuse := func(field string) { body.fail(Unsupported(field, field+" in this API, on an attached engine,")) }
	if c.Field != "" && (format == Messages || !strings.HasPrefix(c.Field, "structured_outputs")) { // vLLM adds that one to Responses
		refuse(c.Field)
	}
	if field := c.ReasoningBudgetField; field != "" && (format == Responses || field != "thinking.budget_tokens") {
		refuse(field)
	}
}
