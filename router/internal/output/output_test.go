package output

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// parse writes the pieces to a parser, and merges a delta for each as a whole reply does.
func parse(markup Markup, pieces ...string) string {
	p := newParser(markup)
	var whole, delta Delta
	for _, piece := range pieces {
		p.write(&delta, []byte(piece))
		whole.Merge(&delta)
		delta.Reset()
	}
	p.end(&whole)
	result := fmt.Sprintf("%s|%s", whole.Reasoning, whole.Text)
	for _, call := range whole.Calls {
		result += fmt.Sprintf("|%d:%s(%s)", call.Index, call.Name, call.Arguments)
	}
	return result
}

func TestMarkupIsSetApart(t *testing.T) {
	thinks := Markup{Reasoning: true}
	hermes := Markup{Reasoning: true, Tools: []string{"f", "g"}}
	llama := Markup{Tools: []string{"f", "g"}, BareCalls: true}
	for _, test := range []struct {
		name       string
		markup     Markup
		text, want string
	}{
		{"reasoning", thinks, "\n<think>\n a <b> </thin \n</think>\n\nc d ", "a <b> </thin|c d "},
		{"opened by the prompt", Markup{Reasoning: true, InReasoning: true}, "a</think>b", "a|b"},
		{"cut short", thinks, "<think>a </th", "a </th|"},
		{"a late tag is text", thinks, " a <think>b</think>", "| a <think>b</think>"},
		{"almost a tag", thinks, " <thing>", "| <thing>"},
		{"no tools, no calls", thinks, `<tool_call>{"name":"f"}</tool_call>`, `|<tool_call>{"name":"f"}</tool_call>`},
		{"a call", hermes, "a\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"x\": [1, {\"y\": \"\\\"}\"}]}}\n</tool_call>\n", `|a|0:f({"x": [1, {"y": "\"}"}]})`},
		{"two calls", hermes, `<tool_call>{"name":"f","arguments":{}}</tool_call> <tool_call>{"name":"g"}</tool_call>`, "||0:f({})|1:g({})"},
		{"one call only", Markup{Tools: []string{"f"}, SingleCall: true}, `<tool_call>{"name":"f"}</tool_call><tool_call>{"name":"f"}`, "||0:f({})"},
		{"arguments first", hermes, `<tool_call>{"arguments":{"x":1},"name":"f"}</tool_call>`, `||0:f({"x":1})`},
		{"arguments as a string", hermes, `<tool_call>{"name":"f","arguments":"{\"x\":1}"}`, `||0:f({"x":1})`},
		{"a call while reasoning is only a thought", hermes, `<think><tool_call>{"name":"f"}</think>a`, `<tool_call>{"name":"f"}|a`},
		{"a tag in structured output", Markup{Tools: []string{"f"}, Structured: true}, `"<tool_call>{"name":"f"}`, `|"<tool_call>{"name":"f"}`},
		{"not JSON", hermes, "a <tool_call> oops</tool_call>", "|a <tool_call> oops</tool_call>"},
		{"cut before the arguments", hermes, `<tool_call>{"name":"f`, `|<tool_call>{"name":"f`},
		{"cut in the arguments", hermes, `<tool_call>{"name":"f","arguments":{"x`, `||0:f({"x)`},
		{"bare calls", llama, `{"name": "f", "parameters": {"x": 1}}; {"type":"function","name":"g","parameters":{}}`, `||0:f({"x": 1})|1:g({})`},
		{"bare JSON that is no call", llama, ` {"name": "Ada", "parameters": {"x": 1}} ok`, `| {"name": "Ada", "parameters": {"x": 1}} ok`},
		{"bare JSON with only a name", llama, `{"name": "f"}`, `|{"name": "f"}`},
		{"JSON later in the text", llama, `see {"name": "f", "parameters": {}}`, `|see {"name": "f", "parameters": {}}`},
	} {
		for _, pieces := range [][]string{{test.text}, strings.Split(test.text, "")} {
			if got := parse(test.markup, pieces...); got != test.want {
				t.Errorf("%s, in %d pieces:\n got %q\nwant %q", test.name, len(pieces), got, test.want)
			}
		}
	}
}

func TestTextWithoutWholeTagsPassesUnchanged(t *testing.T) {
	parts := rapid.SampledFrom([]string{"<", "<think", "<tool_call", "</", " ", "\n", "{", "}", `"`, `\`, "é", "a", ";"})
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SliceOf(parts).Draw(t, "pieces")
		markup := Markup{Reasoning: true, Tools: []string{"f"}, BareCalls: rapid.Bool().Draw(t, "bare")}
		if got, want := parse(markup, pieces...), "|"+strings.Join(pieces, ""); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestStopSearchEndsAtTheFirstCompleteMatch(t *testing.T) {
	word := rapid.StringOfN(rapid.SampledFrom([]rune("abé")), 1, 5, -1)
	rapid.Check(t, func(t *rapid.T) {
		stops, pieces := rapid.SliceOfN(word, 1, 4).Draw(t, "stops"), rapid.SliceOf(word).Draw(t, "pieces")
		text := strings.Join(pieces, "")
		want, wantStop, end := text, "", len(text)+1
		for _, stop := range stops {
			if at := strings.Index(text, stop); at >= 0 && (at+len(stop) < end || at+len(stop) == end && len(stop) > len(wantStop)) {
				want, wantStop, end = text[:at], stop, at+len(stop)
			}
		}
		search := stopSearch{Stops: NewStops(stops)}
		var got []byte
		var found string
		for i := 0; i < len(pieces) && found == ""; i++ {
			got, found = search.push(got, []byte(pieces[i]), true)
		}
		if got = search.flush(got); string(got) != want || found != wantStop {
			t.Fatalf("got %q before %q, want %q before %q", got, found, want, wantStop)
		}
	})
}
