package sglang

import (
	"regexp"
	"strings"

	"github.com/baton-serving/baton/internal/attach/driver"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// constrain respells for SGLang what a client has asked in another server's words.
func (c *call) constrain(given *batonv1.Constraint) error {
	if field := given.GetReasoningBudgetField(); field != "" {
		return driver.Unenforced(field, "SGLang")
	}
	own := []string{"response_format", "regex", "ebnf"}
	if c.path == generatePath {
		own = []string{"sampling_params"} // which refuses a name that it does not know
	}
	switch field := given.GetField(); {
	case field == "" || !driver.IsKnown(given) && driver.Under(field, own...):
	case !driver.IsKnown(given) || c.path == generatePath && strings.HasPrefix(string(c.body["sampling_params"]), "["):
		return driver.Unenforced(field, "SGLang")
	case c.path == generatePath:
		c.constrainNatively(given)
	case len(given.GetSchema()) > 0:
		c.body.SetSchema(given.GetSchema())
		delete(c.body, "json_schema")
	default:
		c.body.Set("regex", regexOf(given))
		delete(c.body, "response_format")
	}
	return nil
}

func (c *call) constrainNatively(given *batonv1.Constraint) {
	params := c.body.Object("sampling_params")
	if inside, found := strings.CutPrefix(given.GetField(), "sampling_params."); found {
		name, _, _ := strings.Cut(inside, ".")
		delete(params, name)
	}
	if schema := given.GetSchema(); len(schema) > 0 {
		params.Set("json_schema", string(schema))
	} else {
		params.Set("regex", regexOf(given))
	}
	c.body.Set("sampling_params", params)
}

// regexOf also stands for choices, which SGLang has no field for.
func regexOf(given *batonv1.Constraint) string {
	if given.GetRegex() != "" {
		return given.GetRegex()
	}
	var options []string
	for _, choice := range given.GetChoices() {
		options = append(options, regexp.QuoteMeta(choice))
	}
	return "(" + strings.Join(options, "|") + ")"
}
