package format

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/baton-serving/baton/internal/hf/chat"
)

type fataler interface {
	Fatalf(format string, args ...any)
}

// history is a question, an answer with its calls, their results, and one more question.
func history(a *answer) chat.Request {
	turn, results := map[string]any{"role": "assistant", "content": a.text, "reasoning_content": a.reasoning}, []any{}
	var calls []any
	for _, call := range a.calls {
		calls = append(calls, map[string]any{"id": call.id, "type": "function", "function": map[string]any{"name": call.name, "arguments": call.arguments}})
		results = append(results, map[string]any{"role": "tool", "tool_call_id": call.id, "content": "result of " + call.name})
	}
	turn["tool_calls"] = calls
	user := map[string]any{"role": "user", "content": sampleQuestion}
	if len(results) == 0 {
		results = append(results, user)
	}
	messages, _ := json.Marshal(slices.Concat([]any{user, turn}, results))
	return chat.Request{Messages: messages, Tools: json.RawMessage(sampleTools)}
}

// written is how a model's template writes calls.
func written(t fataler, m *Model, calls ...parsedCall) string {
	prompt, err := m.render(history(&answer{calls: calls}))
	if err != nil {
		t.Fatalf("%v", err)
	}
	_, turn, _ := strings.Cut(prompt, answerStart)
	turn, _, _ = strings.Cut(turn, "§")
	return turn
}

func joinedFrom(parts ...string) *rapid.Generator[string] {
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(parts), 0, 6), func(drawn []string) string { return strings.Join(drawn, "") })
}

var words = joinedFrom("Oban", " ", "\n", "é", "海", `"`, "'", `\`, "{", "}", "]", ")", ",", "<", "<b>", "12", "true", "<tool_call>", "[TOOL_CALLS]")

func drawCalls(t *rapid.T, d dialect) []parsedCall {
	values := []*rapid.Generator[any]{
		words.AsAny(), rapid.IntRange(-99, 99).AsAny(), rapid.Bool().AsAny(), rapid.SampledFrom([]any{nil, "12", "a note"}),
		rapid.SliceOfN(words, 1, 2).AsAny(), rapid.Just[any](map[string]any{"depth": 1.5}),
	}
	most := 3
	if d.rules == oneCall {
		most = 1
	}
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) parsedCall {
		name, arguments := rapid.SampledFrom(tools).Draw(t, "tool").Name, map[string]any{}
		for i, key := range []string{"port", "days", "metric", "note", "marks", "place"} {
			if name == "tide" && rapid.Bool().Draw(t, key) {
				arguments[key] = values[i].Draw(t, "value")
			}
		}
		encoded, _ := json.Marshal(arguments)
		return parsedCall{sampleID, name, string(encoded)}
	}), 1, most).Draw(t, "calls")
}

// drawAnswer returns what a model may write, with up to three slips.
func drawAnswer(t *rapid.T, d dialect, m *Model) string {
	text := written(t, m, drawCalls(t, d)...)
	if r := m.reasoning; rapid.Bool().Draw(t, "reasons") {
		text = r.open + words.Draw(t, "reasoning") + r.close + text
	}
	if m.Calls == harmony && rapid.Bool().Draw(t, "preamble") {
		text = strings.Replace(text, " to=", "<|channel|>commentary<|message|>a"+channels.close+" to=", 1)
	}
	characters := []rune(text)
	for range rapid.IntRange(0, 3).Draw(t, "slips") {
		from := rapid.IntRange(0, len(characters)).Draw(t, "from")
		to := min(len(characters), from+rapid.SampledFrom([]int{0, 1, 2, 1000}).Draw(t, "dropped"))
		characters = slices.Replace(characters, from, to, []rune(words.Draw(t, "added"))...)
	}
	return string(characters)
}

func drawPieces(t *rapid.T, text string) (pieces []string) {
	for characters, step := []rune(text), rapid.IntRange(1, 9).Draw(t, "step"); len(characters) > 0; step = step*5%11 + 1 {
		n := min(step, len(characters))
		pieces, characters = append(pieces, string(characters[:n])), characters[n:]
	}
	return pieces
}

func sameJSON(a, b string) bool {
	var x, y any
	return json.Unmarshal([]byte(a), &x) == nil && json.Unmarshal([]byte(b), &y) == nil && reflect.DeepEqual(x, y)
}

func TestWhatATemplateWritesParsesBack(t *testing.T) {
	eachDialect(t, func(t *testing.T, d dialect, m *Model) {
		s := m.Expect("", Request{Tools: tools})
		rapid.Check(t, func(t *rapid.T) {
			calls := drawCalls(t, d)
			text := written(t, m, calls...)
			got := parse(s, drawPieces(t, text)...)
			same := slices.EqualFunc(got.calls, calls, func(a, b parsedCall) bool { return a.name == b.name && sameJSON(a.arguments, b.arguments) })
			if !same || !got.whole || got.text != "" {
				t.Fatalf("%q\n got %s\nwant %v", text, got, calls)
			}
		})
	})
}

// checkAnswer holds for any text at all.
func checkAnswer(t fataler, s *Syntax, pieces []string) *answer {
	text := strings.Join(pieces, "")
	whole, split := parse(s, text), parse(s, pieces...)
	if whole.String() != split.String() {
		t.Fatalf("%q\nwhole: %q\nsplit: %q", pieces, whole, split)
	}
	for _, call := range whole.calls {
		if whole.whole && !isObject([]byte(call.arguments)) || !slices.ContainsFunc(tools, func(tool Tool) bool { return tool.Name == call.name }) {
			t.Fatalf("%q gives %q", text, whole)
		}
	}
	return whole
}

func TestAnySplitParsesTheSameAndIsAcceptedBack(t *testing.T) {
	eachDialect(t, func(t *testing.T, d dialect, m *Model) {
		s := m.Expect("", Request{Tools: tools})
		rapid.Check(t, func(t *rapid.T) {
			got := checkAnswer(t, s, drawPieces(t, drawAnswer(t, d, m)))
			for i := range got.calls {
				got.calls[i].id = rapid.SampledFrom([]string{got.calls[i].id, fmt.Sprint(i), fmt.Sprint("toolu_01A09q90qw90lq91783", i)}).Draw(t, "id")
			}
			prompt, err := m.render(history(got))
			if err != nil || strings.Count(prompt, "result of") != len(got.calls) {
				t.Fatalf("%q is sent back as %q: %v", got, prompt, err)
			}
		})
	})
}

func TestTextWithoutWholeMarkersPassesUnchanged(t *testing.T) {
	text := joinedFrom("<", "<think", "<tool_call", "</", "[", "[TOOL", "<|", "<｜", "```", " ", "\n", "{", "}", `"`, `\`, "é", "tide", "to")
	eachDialect(t, func(t *testing.T, _ dialect, m *Model) {
		s := m.Expect("", Request{Tools: tools})
		rapid.Check(t, func(t *rapid.T) {
			text := text.Draw(t, "text")
			if got := parse(s, drawPieces(t, text)...).String(); got != "|"+text {
				t.Fatalf("%q gives %q", text, got)
			}
		})
	})
}

func FuzzParser(f *testing.F) {
	var syntaxes []*Syntax
	for _, name := range dialectNames() {
		m := modelOf(f, dialects[name].source())
		text := written(f, m, parsedCall{sampleID, "tide", `{"port": "Oban\n", "days": 2, "marks": ["a"]}`}, parsedCall{sampleID, "clock", "{}"})
		f.Add(uint8(len(syntaxes)), uint8(3), m.reasoning.open+"a"+m.reasoning.close+text)
		syntaxes = append(syntaxes, m.Expect("", Request{Tools: tools}), m.Expect("", Request{Tools: tools, Enforced: true}))
	}
	f.Fuzz(func(t *testing.T, syntax, step uint8, text string) {
		var pieces []string
		for piece := range slices.Chunk([]rune(text), int(step)+1) {
			pieces = append(pieces, string(piece))
		}
		checkAnswer(t, syntaxes[int(syntax)%len(syntaxes)], pieces)
	})
}

func TestAnAnswerCutAnywhereLeaksNoTagAndIsNotWhole(t *testing.T) {
	eachDialect(t, func(t *testing.T, _ dialect, m *Model) {
		s := m.Expect("", Request{Tools: tools})
		text := written(t, m, parsedCall{sampleID, "tide", `{"days": 2, "port": "Oban"}`})
		opening := 0
		for _, trigger := range append(m.Calls.triggers(), "to=") {
			if at := strings.Index(text, trigger); at >= 0 && opening == 0 {
				opening = at + len(trigger)
			}
		}
		for cut := range text {
			got := parse(s, text[:cut])
			if got.whole && !strings.Contains(text[:cut], "Oban") {
				t.Errorf("%q passes for whole: %q", text[:cut], got)
			}
			if _, isNamed := m.Calls.call.(named); isNamed && !m.Calls.bare && cut >= opening && got.text != "" {
				t.Errorf("%q leaves the text %q", text[:cut], got.text)
			}
			// Once the name is known, it is a call.
			named := strings.Contains(text[:max(0, cut-2)], "tide") && m.Calls != harmony
			if !m.Calls.bare && cut >= opening && (strings.ContainsAny(got.text, "<[") || named && (got.text != "" || len(got.calls) != 1)) {
				t.Errorf("%q gives %q", text[:cut], got)
			}
		}
	})
}

func TestARequiredCallThatIsCutAnywhereLeavesNoContent(t *testing.T) {
	eachDialect(t, func(t *testing.T, _ dialect, m *Model) {
		s := m.Expect("", Request{Tools: tools, Required: true, Enforced: true})
		calls := written(t, m, parsedCall{sampleID, "tide", `{"port": "Oban"}`}, parsedCall{sampleID, "clock", "{}"})
		if m.Calls == harmony { // whose grammar orders a header as the model does, and its template does not
			calls = harmony.before + harmony.call.opening("tide") + `"port": "Oban"}`
		}
		for _, text := range []string{calls, m.reasoning.open + "a" + m.reasoning.close + calls} {
			for cut := range text {
				if got := parse(s, text[:cut]); got.text != "" {
					t.Errorf("%q gives %q", text[:cut], got)
				}
			}
		}
	})
}

func TestDeepSeeksOpeningTagIsNoTextWhenItIsCut(t *testing.T) {
	s := (&Model{Calls: deepseekV32, markers: newMarkers(deepseekV32, nil, vocabulary{})}).Expect("", Request{Tools: tools})
	check(t, s, []example{
		{"after its token", "a\n\n<｜DSML｜", "|a"},
		{"in its name", "a\n\n<｜DSML｜function_c", "|a"},
		{"before its token", "a <", "|a <"},
		{"another tag", "a <｜DSML｜other", "|a <｜DSML｜other"},
	})
}
