package vllm

import (
	"github.com/baton-serving/baton/internal/attach/driver"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// constrain respells for vLLM what a client has asked in another server's words.
func constrain(fields driver.Fields, c *batonv1.Constraint) error {
	if c.GetReasoningBudgetField() != "" {
		fields.Set("thinking_token_budget", c.GetReasoningBudget())
	}
	switch field := c.GetField(); {
	case field == "" || driver.Under(field, "structured_outputs"):
	case len(c.GetSchema()) > 0:
		fields.SetSchema(c.GetSchema())
	case driver.IsKnown(c):
		options := fields.Object("structured_outputs")
		if c.GetRegex() != "" {
			options.Set("regex", c.GetRegex())
		} else {
			options.Set("choice", c.GetChoices())
		}
		fields.Set("structured_outputs", options)
		delete(fields, "response_format")
	case !driver.Under(field, "response_format"):
		return driver.Unenforced(field, "vLLM")
	}
	return nil
}
