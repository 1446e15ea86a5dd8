package attach

import (
	"errors"
	"maps"
	"net/http"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

// A stand-in's answer under a constraint is one text that fits it, and otherwise random.
func TestAnEngineEnforcesOrRefusesEachSpellingOfAConstraint(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fleet) {
		f.unsplit()
		chat := func(fields harness.JSON) (harness.Answer, error) {
			request := harness.JSON{"model": harness.ModelName, "max_tokens": 30, "messages": []harness.JSON{{"role": "user", "content": "Pick."}}}
			maps.Copy(request, fields)
			return f.router.Try(t.Context(), request)
		}
		schema := harness.JSON{"type": "object", "properties": harness.JSON{"kiwi": harness.JSON{"type": "boolean"}}, "required": []string{"kiwi"}}
		for _, fields := range []harness.JSON{
			{"regex": "kiwi"}, {"guided_regex": "kiwi"}, {"structured_outputs": harness.JSON{"regex": "kiwi"}},
			{"response_format": harness.JSON{"type": "regex", "value": "kiwi"}}, {"extra_body": harness.JSON{"regex": "kiwi"}},
			{"guided_choice": []string{"kiwi", "plum"}}, {"structured_outputs": harness.JSON{"choice": []string{"kiwi"}}},
			{"guided_json": schema}, {"format": schema}, {"structured_outputs": harness.JSON{"json": schema}},
			{"response_format": harness.JSON{"type": "json_object", "schema": schema}},
			{"guided_regex": "kiwi", "temperature": 0, "an_option_of_the_engine": 1},
		} {
			if answer, err := chat(fields); err != nil || !strings.Contains(answer.Text, "kiwi") {
				t.Errorf("%v: got %q and %v", fields, answer.Text, err)
			}
		}
		foreign := map[string]harness.JSON{"guided_grammar": {"guided_grammar": `root ::= "a"`}, "grammar": {"grammar": `root ::= "a"`}}
		if f.kind == "vllm" {
			foreign["ebnf"] = harness.JSON{"ebnf": `root ::= "a"`}
		} else {
			foreign["structured_outputs.grammar"] = harness.JSON{"structured_outputs": harness.JSON{"grammar": `root ::= "a"`}}
			foreign["thinking_token_budget"] = harness.JSON{"thinking_token_budget": 0}
		}
		for name, fields := range foreign {
			_, err := chat(fields)
			if refusal, ok := errors.AsType[*harness.StatusError](err); !ok || refusal.Code != http.StatusBadRequest || !strings.Contains(err.Error(), name+" cannot be enforced") {
				t.Errorf("%s: got %v", name, err)
			}
		}
	})
}
