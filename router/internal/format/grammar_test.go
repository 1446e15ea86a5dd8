package format

import (
	"encoding/json"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/grammar"
)

const strictSchema = `{"type": "object", "additionalProperties": false, "required": ["days", "port"], "properties": {
	"days": {"type": "integer", "minimum": 1, "maximum": 9}, "marks": {"type": "array", "items": {"type": "string", "maxLength": 3}, "maxItems": 2},
	"metric": {"type": ["boolean", "null"]}, "port": {"type": "string", "maxLength": 6}}}`

var strictTools = []Tool{{Name: "tide", Parameters: json.RawMessage(strictSchema), Strict: true}, {Name: "clock", Strict: true}}

// tinyTokens is a tokenizer: the end token, then a model's markers as special tokens, and then characters.
type tinyTokens struct {
	texts   []string
	markers int
}

func tinyTokensOf(markers []string) tinyTokens {
	texts := append([]string{""}, markers...)
	for b := range byte(127) {
		if b >= ' ' || b == '\n' {
			texts = append(texts, string(b))
		}
	}
	return tinyTokens{append(texts, "｜", "▁"), len(markers)}
}

func (v tinyTokens) Bytes(id int32) []byte   { return []byte(v.texts[id]) }
func (v tinyTokens) IsSpecial(id int32) bool { return int(id) <= v.markers }

// markersOf lists what a model of this dialect could have as tokens.
func markersOf(m *Model) []string {
	texts := append(m.Calls.tags(), m.reasoning.open, m.reasoning.close, m.reasoning.answer)
	all := strings.Join(texts, " ")
	if strings.Contains(all, dsmlToken) {
		return []string{dsmlToken, think.open, think.close}
	}
	return slices.Compact(slices.Sorted(slices.Values(marker.FindAllString(all, -1))))
}

// walk writes a random reply that a grammar allows. It prefers markup, so that replies end.
func walk(t *testing.T, compiler *grammar.Compiler, spec []byte, tokens tinyTokens, random *rand.Rand) (pieces []string, ended bool) {
	matcher, _, err := compiler.Compile(t.Context(), spec, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer matcher.Close()
	var last []int32
	for range 400 {
		if err := matcher.Follow(t.Context(), last); err != nil {
			t.Fatalf("after %q: %v", pieces, err)
		}
		sets, _, _ := matcher.Answer()
		var allowed, special []int32
		for i, word := range sets[0] {
			for ; word != 0; word &= word - 1 {
				id := int32(32*i + bits.TrailingZeros32(word))
				if allowed = append(allowed, id); tokens.IsSpecial(id) {
					special = append(special, id)
				}
			}
		}
		if len(special) > 0 && random.IntN(3) == 0 {
			allowed = special
		}
		if last = []int32{allowed[random.IntN(len(allowed))]}; last[0] == 0 {
			return pieces, true
		}
		pieces = append(pieces, tokens.texts[last[0]])
	}
	return pieces, false
}

func fitsStrictSchema(call parsedCall) bool {
	if call.name == "clock" {
		return sameJSON(call.arguments, "{}")
	}
	var tide struct {
		Days   int
		Marks  []string
		Metric *bool
		Port   *string
	}
	decoder := json.NewDecoder(strings.NewReader(call.arguments))
	decoder.DisallowUnknownFields()
	return decoder.Decode(&tide) == nil && 1 <= tide.Days && tide.Days <= 9 && len(tide.Marks) <= 2 && tide.Port != nil && len([]rune(*tide.Port)) <= 6
}

func TestWhatAGrammarAllowsParsesAsValidCalls(t *testing.T) {
	eachDialect(t, func(t *testing.T, d dialect, m *Model) {
		for _, markers := range [][]string{markersOf(m), nil} {
			m, tokens, random := modelOf(t, d.source(), markers...), tinyTokensOf(markers), rand.New(rand.NewPCG(1, 2))
			compiler, called := grammar.NewCompiler(grammar.NewVocabulary(tokens, len(tokens.texts), []int32{0})), 0
			for _, request := range []Request{{Required: true}, {Required: true, SingleCall: true}, {}} {
				request.Tools, request.Enforced, request.ShowSpecial = strictTools, true, true
				s := m.Expect("", request)
				spec, err := grammar.Spec{Reply: s.Grammar(nil), Budget: new(8)}.Encode()
				if err != nil {
					t.Fatal(err)
				}
				for range 12 {
					pieces, ended := walk(t, compiler, spec, tokens, random)
					if !ended {
						continue
					}
					got := parse(s, pieces...)
					called += len(got.calls)
					valid := !slices.ContainsFunc(got.calls, func(call parsedCall) bool { return !fitsStrictSchema(call) })
					if !valid || got.whole != (len(got.calls) > 0) || request.Required && (!got.whole || got.text != "") {
						t.Fatalf("%+v allows %q, which gives %q", request, strings.Join(pieces, ""), got)
					}
				}
			}
			if called < 10 {
				t.Errorf("only %d calls were tried", called)
			}
		}
	})
}

func TestAGrammarAllowsTheModelsOwnCallsAndNoOthers(t *testing.T) {
	eachDialect(t, func(t *testing.T, d dialect, m *Model) {
		call := func(name, arguments string) string {
			if d.format == harmony { // its template does not write the header as the model does
				return "<|channel|>commentary to=functions." + name + " <|constrain|>json<|message|>" + arguments + "<|call|>"
			}
			return strings.Trim(written(t, m, parsedCall{sampleID, name, arguments}), "\n")
		}
		good := strings.Replace(call("tide", `{"days": 2, "port": "Oban"}`), `, "id": "`+sampleID+`"`, "", 1)
		thought, words := m.reasoning.open+"a"+m.reasoning.close, m.reasoning.answer+"Hello"
		required, auto := Request{Required: true}, Request{}
		for _, test := range []struct {
			request Request
			text    string
			allowed bool
		}{
			{required, good, true}, {required, thought + good, true}, {required, words, false}, {required, call("launch", "{}"), false},
			{auto, good, true}, {auto, words, true}, {auto, thought + words, true},
			{auto, call("tide", `{"days": 20, "port": "Oban"}`), false}, {auto, call("tide", `{"days": 2}`), false},
			// Without a marker, such a call is mere text.
			{auto, call("launch", "{}"), d.format.bare},
			{auto, m.reasoning.open + good, !d.format.bare && d.format != harmony},
		} {
			test.request.Tools, test.request.Enforced = strictTools, true
			allowed, err := grammar.Spec{Reply: m.Expect("", test.request).Grammar(nil)}.Accepts(test.text)
			if err != nil || allowed != test.allowed {
				t.Errorf("required %v, %q: allowed %v, %v", test.request.Required, test.text, allowed, err)
			}
		}
	})
}
