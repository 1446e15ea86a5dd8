package router

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/grammar"
)

const (
	// mistralTemplate takes only ids of nine characters.
	mistralTemplate = `{{ tools|tojson if tools else '' }}{# [THINK] #}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls or [] %}` +
		`{{ raise_exception('a bad id') if c.id|length != 9 else '' }}[TOOL_CALLS]{{ c.function.name }}[ARGS]{{ c.function.arguments|tojson }}` +
		`{% endfor %}{% endfor %}`
	mistralCall = `[TOOL_CALLS]tide[ARGS]{"port": "Oban"}`
)

func templated(source string) func(*worker) {
	return func(w *worker) { w.Files["chat_template.jinja"] = []byte(source) }
}

func TestAStopStringBoundsTheAnswerAndNotTheReasoning(t *testing.T) {
	t.Parallel()
	const reasoning = "<think>\nOne.\n\nTwo.\n</think>"
	c, _, _ := pair(t, saying(t, reasoning+"\n\nYes.\n\nMore?"))
	for _, test := range []struct{ more, want obj }{
		{nil, obj{"content": "Yes.", "reasoning_content": "One.\n\nTwo."}},
		{obj{"include_reasoning": false}, obj{"content": "Yes.", "reasoning_content": nil}},
		{obj{"separate_reasoning": false}, obj{"content": reasoning + "\n\nYes.", "reasoning_content": nil}},
	} {
		reply := c.post(chatPath, chatting(with(obj{"stop": "\n\n"}, test.more))).json()
		for key, want := range test.want {
			equal(t, at(reply, "choices.0.message."+key), want)
		}
		equal(t, at(reply, "usage.completion_tokens_details.reasoning_tokens"), len(tinyTokenizer(t).Encode(reasoning, false)))
	}
}

func TestHiddenReasoningIsLeftOutOfTheLogprobsToo(t *testing.T) {
	t.Parallel()
	c, _, _ := pair(t, saying(t, "<think>One.</think>Yes."))
	for included, want := range map[bool]string{true: "<think>One.</think>Yes.", false: "Yes."} {
		reply := c.post(chatPath, chatting(obj{"logprobs": true, "top_logprobs": 1, "stop": ".", "include_reasoning": included})).json()
		var spelt strings.Builder
		for _, entry := range at(reply, "choices.0.logprobs.content").([]any) {
			spelt.WriteString(at(entry, "token").(string))
		}
		equal(t, spelt.String(), want)
	}
}

func TestOnlyWholeCallsEndWithToolCalls(t *testing.T) {
	t.Parallel()
	c, _, _ := pair(t, saying(t, thinkAndCall))
	choice := at(c.post(chatPath, chatting(obj{"tools": chatTide, "stop": "ban"})).json(), "choices.0")
	equal(t, []any{at(choice, "finish_reason"), at(choice, "message.tool_calls.0.function.arguments")}, []any{"stop", `{"port": "O`})
}

func TestAToolLoopRunsInTheTemplatesFormatOnAnEngineToo(t *testing.T) {
	t.Parallel()
	c, d := engine(t, saying(t, "[THINK]Hm.[/THINK]"+mistralCall), templated(mistralTemplate))
	message := at(c.post(chatPath, chatting(obj{"tools": chatTide})).json(), "choices.0.message")
	equal(t, []any{at(message, "reasoning"), at(message, "tool_calls.0.function")}, []any{"Hm.", obj{"name": "tide", "arguments": `{"port": "Oban"}`}})

	foreign := obj{"role": "assistant", "tool_calls": []obj{{"id": "toolu_1", "function": obj{"name": "tide", "arguments": "{}"}}}}
	for _, earlier := range []any{message, foreign} {
		history := []any{obj{"role": "user", "content": "?"}, earlier, obj{"role": "tool", "content": "14:05"}}
		equal(t, at(c.post(chatPath, obj{"messages": history, "tools": chatTide}).json(), "choices.0.finish_reason"), "tool_calls")
		equal(t, lastAttempt(d).GetForward() == nil, true)
	}
}

func TestAnUnknownFormatIsRefusedOnEveryTurnUnlessAWorkerNamesOne(t *testing.T) {
	t.Parallel()
	unknown := templated(strings.Replace(mistralTemplate, "[ARGS]", " with ", 1))
	answered := obj{"messages": []obj{{"role": "user", "content": "?"}, {"role": "tool", "content": "14:05"}}, "tools": chatTide}
	c, _, _ := pair(t, unknown)
	c.post(chatPath, answered).refused(400, "tool_choice", "--tool-call-parser")

	c, _, _ = pair(t, unknown, saying(t, mistralCall), func(w *worker) { w.Description.Model.ToolCallParser = "mistral" })
	equal(t, at(c.post(chatPath, answered).json(), "choices.0.finish_reason"), "tool_calls")
}

func TestWorkersGetTheGrammarThatTheyCanFollow(t *testing.T) {
	t.Parallel()
	strict := json.RawMessage(strings.Replace(string(chatTide), `"name"`, `"strict":true,"name"`, 1))
	requests := []obj{
		{"tools": chatTide}, {"tools": strict}, {"tools": chatTide, "tool_choice": "required"}, {"response_format": obj{"type": "json_object"}},
		{"thinking_token_budget": 5},
	}
	// served returns the kind of grammar of each request, and checks that its call is read.
	served := func(c *cluster, d *worker) (kinds []string) {
		for _, request := range requests {
			reply := c.post(chatPath, chatting(request)).json()
			if request["tool_choice"] != nil {
				equal(t, at(reply, "choices.0.finish_reason"), "tool_calls")
			}
			switch spec := lastAttempt(d).GetGrammar().GetSpec(); {
			case spec == nil:
				kinds = append(kinds, "none")
			case grammar.NeedsRules(spec):
				kinds = append(kinds, "rules")
			default:
				kinds = append(kinds, "released")
			}
		}
		return kinds
	}
	c := newCluster(t)
	old := c.add(discovery.Decode, templated(mistralTemplate), saying(t, `{"name": "tide", "parameters": {}}`))
	equal(t, served(c, old), []string{"none", "none", "released", "released", "none"})
	c.post(chatPath, chatting(obj{"regex": "a+"})).refused(503, feature.GrammarRules)

	c = newCluster(t)
	current := c.add(discovery.Decode, templated(mistralTemplate), saying(t, mistralCall), having(feature.Native()...))
	equal(t, served(c, current), []string{"none", "rules", "rules", "rules", "rules"})
}

func TestAGrammarGoesOnFromTheMessageThatIsContinued(t *testing.T) {
	t.Parallel()
	c, _, _ := pair(t, templated(mistralTemplate), saying(t, mistralCall), having(feature.Native()...))
	continuing := func(text string, more obj) answer {
		messages := []obj{{"role": "user", "content": "?"}, {"role": "assistant", "content": text}}
		return c.post(chatPath, with(obj{"messages": messages, "continue_final_message": true}, more))
	}
	asObject := obj{"response_format": obj{"type": "json_object"}}
	continuing(`[THINK]a[/THINK]{"a": `, asObject).json()
	continuing(`{"a" 1`, asObject).refused(400, "final message", "response_format")
	equal(t, at(continuing("Looking.", obj{"tools": chatTide, "tool_choice": "required"}).json(), "choices.0.finish_reason"), "tool_calls")
}

func TestASchemaThatCannotBeEnforcedIsBlamedOnItsTool(t *testing.T) {
	t.Parallel()
	c, _, _ := pair(t, saying(t, "Hi"), having(feature.Native()...))
	tools := func(strict bool) obj {
		bad := obj{"name": "g", "strict": strict, "parameters": obj{"properties": obj{"a": obj{"$ref": "#/nowhere"}}}}
		return chatting(obj{"tools": []obj{{"function": obj{"name": "f", "strict": true}}, {"function": bad}}})
	}
	c.post(chatPath, tools(true)).refused(400, "tools[1].function.parameters")
	c.post(chatPath, tools(false)).json()
}

func TestTheFormatThatWasFoundIsLogged(t *testing.T) {
	t.Parallel()
	c, _, _ := pair(t, templated(mistralTemplate))
	equal(t, strings.Count(c.log.String(), `"format":"mistral"`), 1)
}
