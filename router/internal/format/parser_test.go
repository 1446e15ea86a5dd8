package format

import (
	"runtime"
	"strings"
	"testing"
)

const (
	oban  = `{"name": "tide", "arguments": {"port": "Oban"}}`
	clock = "\n<tool_call>\n" + `{"name": "clock", "arguments": {}}` + "\n</tool_call>"

	parsedOban = `|tide({"port": "Oban"})`
)

type example struct{ name, text, want string }

// check parses each example whole and character by character.
func check(t *testing.T, s *Syntax, examples []example) {
	t.Helper()
	for _, e := range examples {
		for _, pieces := range [][]string{{e.text}, strings.Split(e.text, "")} {
			if got := parse(s, pieces...).String(); got != e.want {
				t.Errorf("%s, in %d pieces:\n got %q\nwant %q", e.name, len(pieces), got, e.want)
			}
		}
	}
}

func expect(t testing.TB, dialect string, request Request, tokens ...string) *Syntax {
	return modelOf(t, dialects[dialect].source(), tokens...).Expect(answerStart+request.Begun, request)
}

func TestReasoningIsSetApart(t *testing.T) {
	m := modelOf(t, dialects["Hermes"].source())
	check(t, m.Expect("", Request{}), []example{
		{"reasoning", "\n<think>\n a <b> </thin \n</think>\n\nc d ", "a <b> </thin|c d "},
		{"cut short", "<think>a </th", "a </th|"},
		{"a late tag is text", " a <think>b</think>", "| a <think>b</think>"},
		{"almost a tag", " <thing>", "| <thing>"},
		{"no tools, no calls", "<tool_call>" + oban + "</tool_call>", "|<tool_call>" + oban + "</tool_call>"},
	})
	check(t, m.Expect("<think>\n", Request{}), []example{
		{"opened by the prompt", "a</think>b", "a|b"},
		{"opened twice", "<think>\na</think>b", "a|b"},
	})
	check(t, m.Expect("<think>\n\n</think>\n\n", Request{}), []example{{"closed by the prompt", "<think>a</think>", "|<think>a</think>"}})
	check(t, m.Expect("", Request{Tools: tools, KeepReasoning: true}), []example{
		{"left in the content", "<think>\na \n</think>\n\nb\n<tool_call>" + oban, "|<think>\na \n</think>\n\nb" + parsedOban},
	})
	for source, text := range map[string]string{
		"[THINK]":       "[THINK]a[/THINK]b",
		"</seed:think>": "<seed:think>a</seed:think>b",
		"<mm:think>":    "<mm:think>a</mm:think>b",
		"◁think▷":       "◁think▷a◁/think▷b",
		"<channel|>":    "<|channel>thought\na\n<channel|>b",
	} {
		check(t, modelOf(t, source).Expect("", Request{}), []example{{source, text, "a|b"}})
	}
}

func TestCallsAreFoundWhereverTheyAre(t *testing.T) {
	check(t, expect(t, "Hermes", Request{Tools: tools}), []example{
		{"between words", "a\n<tool_call>\n" + oban + "\n</tool_call>\nb", "|a\nb" + parsedOban},
		{"two", "<tool_call>" + oban + `</tool_call> <tool_call>{"name":"clock"}</tool_call>` + "\n", "|" + parsedOban + "|clock({})"},
		{"two in one tag", "<tool_call>" + oban + "\n" + oban + "</tool_call>", "|" + parsedOban + parsedOban},
		{"a list in the tag", "<tool_call>[" + oban + ", " + oban + "]</tool_call>", "|" + parsedOban + parsedOban},
		{"arguments first", `<tool_call>{"arguments":{"x":1},"name":"tide"}</tool_call>`, `||tide({"x":1})`},
		{"arguments as a string", `<tool_call>{"name":"tide","arguments":"{\"x\":1}"}`, `||tide({"x":1})`},
		{"before </think>", "<think>a\n<tool_call>" + oban + "</tool_call>", "a|" + parsedOban},
		{"and the reasoning goes on", "<think>a <tool_call>" + oban + "</tool_call> b</think>c", "a b|c" + parsedOban},
		{"in XML", "<tool_call>\n<function=tide>\n<parameter=port>\nOban\n</parameter>\n</function>\n</tool_call>", "|" + parsedOban},
		{"in XML without the tag", "a <function=tide>\n<parameter=port>\nOban\n</parameter>\n</function>", "|a" + parsedOban},
		{"in Mistral's format", `[TOOL_CALLS]tide[ARGS]{"port": "Oban"}`, "|" + parsedOban},
		{"with no tags", " " + oban + "\n", "|" + parsedOban},
		{"with no tags, after reasoning", "<think>a</think>\n" + oban, "a|" + parsedOban},
		{"in a code block", "```json\n" + oban + "\n```", "|" + parsedOban},
		{"in Python", `[tide(port='Oban')]`, "|" + parsedOban},
	})
	check(t, expect(t, "Llama 3", Request{Tools: tools}), []example{
		{"two", `{"name": "tide", "parameters": {"x": 1}}; {"type":"function","name":"clock","parameters":{}}`, `||tide({"x": 1})|clock({})`},
		{"after its marker", `a<|python_tag|>` + oban, "|a" + parsedOban},
	})
	check(t, expect(t, "Hermes", Request{Tools: tools, SingleCall: true}), []example{
		{"one call only", "<tool_call>" + oban + `</tool_call><tool_call>{"name":"tide","arguments":{`, "|" + parsedOban},
	})
}

func TestTextThatOnlyLooksLikeACallIsText(t *testing.T) {
	same := func(texts ...string) (examples []example) {
		for _, text := range texts {
			examples = append(examples, example{text, text, "|" + text})
		}
		return examples
	}
	common := []string{
		` {"name": "Ada", "parameters": {"x": 1}} ok`, `{"name": "tide"}`, "see " + oban, "[tide](https://example.com)", "[1, 2]",
		"Use <tool_call> tags, as in <tool_call></tool_call>.", "```json\n{}\n```", `[TOOL_CALLS]launch[ARGS]{}`, "<function=launch>",
	}
	check(t, expect(t, "Hermes", Request{Tools: tools}), same(append(common, oban+" is such a call", oban[:len(oban)-3])...))
	check(t, expect(t, "Llama 3", Request{Tools: tools}), same(common...))
	check(t, expect(t, "pythonic", Request{Tools: tools}), same(common...))
	check(t, expect(t, "Hermes", Request{Tools: tools, Enforced: true}), same(`[TOOL_CALLS]tide[ARGS]{}`, `{"arguments": {}, "name": "tide"}`))
	check(t, expect(t, "Hermes", Request{Tools: tools, Enforced: true, Structured: true}), same(`"<tool_call>`+oban, `["<tool_call>`+oban, oban))
	check(t, expect(t, "Hermes", Request{Tools: tools, Enforced: true, ThoughtIsFree: true}), []example{
		{"in reasoning that the grammar leaves free", "<think><tool_call>" + oban + "</think>a", "<tool_call>" + oban + "|a"},
	})
}

func TestASlipCostsNoOtherCallAndLeaksNoMarkup(t *testing.T) {
	slip := func(arguments string) string {
		return "<tool_call>\n" + `{"name": "tide", "arguments": ` + arguments + "\n</tool_call>" + clock
	}
	check(t, expect(t, "Hermes", Request{Tools: tools}), []example{
		{"a brace too few", slip(`{"port": "Oban"}`), "|" + parsedOban + "|clock({})"},
		{"two too few", slip(`{"port": "Oban"`), "||tide({\"port\": \"Oban\"\n})|clock({})"},
		{"a brace too many", slip(`{"port": "Oban"}}}`), "|" + parsedOban + "|clock({})"},
		{"a last comma", slip(`{"port": "Oban",}}`), "|" + parsedOban + "|clock({})"},
		{"Python's spelling", slip(`{'a': 'it\'s "\d"', 'b': (True, None)}}`), `||tide({"a": "it's \"\\d\"", "b": [true, null]})|clock({})`},
		{"a raw newline", slip("{\"a\": \"b\nc\"}}"), `||tide({"a": "b\nc"})|clock({})`},
		{"an open string", slip(`{"port": "Oban}}`), `||tide({"port": "Oban}}\n)|clock({})!`},
		{"a stray quote", slip(`{"a": "b "c" d"}}`), "||tide({\"a\": \"b \"c\" d\"}}\n)|clock({})!"},
		{"a tag in a string is no slip", slip(`{"a": "</tool_call><tool_call>"}}`), `||tide({"a": "</tool_call><tool_call>"})|clock({})`},
		{"no closing tag", "<tool_call>" + oban + clock, "|" + parsedOban + "|clock({})"},
		{"a broken name", `<tool_call>{"name": "tide}` + "\n</tool_call>" + clock, `|{"name": "tide}|clock({})`},
		{"a tool that was never offered", `a <tool_call>{"name": "launch"}</tool_call>` + clock, `|a {"name": "launch"}|clock({})`},
		{"cut in the name", `<tool_call>{"name":"ti`, `|{"name":"ti`},
		{"cut in the arguments", `<tool_call>{"name":"tide","arguments":{"x`, `||tide({"x)!`},
		{"cut in the closing tag", "<tool_call>" + oban + "\n</tool_c", "|" + parsedOban},
	})
	check(t, expect(t, "Mistral Nemo", Request{Tools: tools}), []example{
		{"a brace too few", "[TOOL_CALLS][" + oban[:len(oban)-1] + ", " + oban + "]", "|" + parsedOban + parsedOban},
		{"two too few", "[TOOL_CALLS][" + oban[:len(oban)-2] + ", " + oban + "]", `||tide({"port": "Oban", )` + parsedOban + "!"},
		{"a tool that was never offered", `[TOOL_CALLS][{"name": "launch"}, ` + oban + "]", `|{"name": "launch"},` + parsedOban},
	})
	check(t, expect(t, "Qwen3-Coder", Request{Tools: tools}), []example{
		{
			"no closing tags for values", "<tool_call>\n<function=tide>\n<parameter=port>\nOban\n<parameter=days>\n2\n</function>\n</tool_call>",
			`||tide({"port": "Oban", "days": 2})`,
		},
		{"none for the function", "<tool_call>\n<function=tide>\n<parameter=port>\nOban\n</parameter>\n</tool_call>", "|" + parsedOban},
		{"a tool that was never offered", "<tool_call>\n<function=launch>\n<parameter=at>\nsix\n</parameter>\n</function>\n</tool_call>", "|launch at six"},
		{"cut in a value", "<tool_call>\n<function=tide>\n<parameter=port>\nOb", `||tide({"port": "Ob)!`},
		{"cut after a value", "<tool_call>\n<function=tide>\n<parameter=port>\nOban\n</parameter>\n<par", `||tide({"port": "Oban")!`},
	})
	check(t, expect(t, "pythonic", Request{Tools: tools}), []example{
		{"an argument with no name", `[tide("Oban"), clock()]`, `||tide({"Oban"), )|clock({})!`},
	})
}

func TestValuesTakeTheTypesOfTheSchema(t *testing.T) {
	value := func(key, text, want string) example {
		return example{key + "=" + text, "<tool_call>tide<arg_key>" + key + "</arg_key><arg_value>" + text + "</arg_value></tool_call>", `||tide({"` + key + `": ` + want + `})`}
	}
	check(t, expect(t, "GLM-4.7", Request{Tools: tools}), []example{
		value("port", "12", `"12"`), value("port", "null", `"null"`), value("port", ` {"a": 1}`+"\n", `" {\"a\": 1}\n"`), value("port", "", `""`),
		value("port", "a</arg_value>b", `"a</arg_value>b"`), value("days", " 12 ", "12"), value("days", "a few", `"a few"`),
		value("metric", "True", "true"), value("note", "None", "null"), value("note", "12", `"12"`), value("note", "none at all", `"none at all"`),
		value("marks", "['a']", `["a"]`), value("place", `{"depth": 1.5}`, `{"depth": 1.5}`), value("other", "1", "1"), value("other", "1st", `"1st"`),
	})
	check(t, expect(t, "pythonic", Request{Tools: tools}), []example{
		{"all in quotes", `[tide(port="12", days="12", metric="False")]`, `||tide({"port": "12", "days": 12, "metric": false})`},
		{"none in quotes", `[tide(port=Fort William, days=2)]`, `||tide({"port": "Fort William", "days": 2})`},
	})
}

func TestHarmonysChannels(t *testing.T) {
	const next = "<|end|><|start|>assistant"
	check(t, expect(t, "gpt-oss", Request{Tools: tools}), []example{
		{"an answer", "<|channel|>analysis<|message|>a" + next + "<|channel|>final<|message|>b<|return|>", "a|b"},
		{"no header", "total", "|total"},
		{
			"a preamble and a call",
			"<|channel|>commentary<|message|>a" + next + `<|channel|>commentary to=functions.tide <|constrain|>json<|message|>{"port": "Oban"}`, "|a" + parsedOban,
		},
		{"a call in the analysis", `<|channel|>analysis to=functions.tide code<|message|>{"port": "Oban"}<|call|>`, "|" + parsedOban},
		{"a tool that was never offered", `<|channel|>commentary to=functions.launch<|message|>{}<|call|>`, "|{}"},
		{"cut in a header", "<|channel|>analysis<|message|>a" + next + "<|channel|>fin", "a|"},
	})
}

func TestAContinuedMessageGoesOnFromItsText(t *testing.T) {
	for begun, e := range map[string]example{
		"<think>I should ":                 {"reasoning", "look.</think>At two.", "look.|At two."},
		"<think>I should":                  {"a space", " look.</think>At two.", " look.|At two."},
		"<think>a</think>At":               {"the answer", " <think>two", "| <think>two"},
		`{"name": "`:                       {"JSON", `Ada"}`, `|Ada"}`},
		"a <tool":                          {"half a tag", "box>", "|box>"},
		"<tool_call>" + oban[:len(oban)-5]: {"a call", `an"}}</tool_call>`, "|" + parsedOban},
		"<tool_call>" + oban:               {"after a call", "</tool_call>" + clock, "||clock({})"},
	} {
		check(t, expect(t, "Hermes", Request{Tools: tools, Begun: begun}), []example{e})
	}
}

func TestSpecialMarkersThatMeanNothingAreLeftOut(t *testing.T) {
	const text = "a[ARGS] [TOOL_CALLS] b c"
	check(t, expect(t, "Devstral", Request{Tools: tools}, "[TOOL_CALLS]", "[ARGS]"), []example{{"skipped", text, "|a  b c"}})
	check(t, expect(t, "Devstral", Request{Tools: tools, ShowSpecial: true}, "[TOOL_CALLS]", "[ARGS]"), []example{{"shown", text, "|" + text}})
}

func TestArgumentsArePassedOnAsTheyCome(t *testing.T) {
	eachDialect(t, func(t *testing.T, _ dialect, m *Model) {
		text := written(t, m, parsedCall{sampleID, "tide", `{"port": "Fort William"}`})
		a, p := &answer{}, m.Expect("", Request{Tools: tools}).NewParser()
		defer p.Close()
		p.Write(a, p.Lead(a, []byte(text[:strings.Index(text, "iam")])))
		if !strings.HasSuffix(a.String(), `"Fort Will)!`) {
			t.Errorf("so far there is %q", a)
		}
	})
}

func TestAParserHoldsBackOnlySoMuchAndLosesNothing(t *testing.T) {
	s, long := expect(t, "Hermes", Request{Tools: tools}), strings.Repeat(" ", 3*maxHeld)
	for text, want := range map[string]string{
		"a" + long:                        "|a" + long,
		"<think>a" + long:                 "a" + long + "|",
		`{"arguments":"` + long + "a":     `|{"arguments":"` + long + "a",
		`<tool_call>{"id":"` + long + "a": `|{"id":"` + long + "a",
		"<tool_call>" + oban[:31] + long:  "||tide({" + long + ")!",
		"<tool_call>" + oban[:40] + "</tool_call>" + long + `"}}`: `||tide({"port": "</tool_call>` + long + `"})`,
	} {
		a, p := &answer{}, s.NewParser()
		if p.Write(a, p.Lead(a, []byte(text))); len(text)-len(a.String()) > maxHeld+100 {
			t.Errorf("%.50q: only %d bytes were passed on", text, len(a.String()))
		}
		if a.whole = p.End(a); a.String() != want {
			t.Errorf("%.50q: got %.50q, of %d bytes", text, a, len(a.String()))
		}
	}
}

func TestClosingAParserInsideACallFreesItsGoroutine(t *testing.T) {
	s, before := expect(t, "Hermes", Request{Tools: tools}), runtime.NumGoroutine()
	for range 100 {
		p := s.NewParser()
		p.Write(&answer{}, []byte("<tool_call>"+oban[:40]))
		p.Close()
	}
	if after := runtime.NumGoroutine(); after >= before+100 {
		t.Errorf("%d goroutines have become %d", before, after)
	}
}
