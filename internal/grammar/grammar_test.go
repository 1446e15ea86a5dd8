package grammar

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"unicode/utf8"
)

// accepts reports whether a whole reply fits. It is spelt byte by byte, but for the
// marker tokens.
func accepts(m *Matcher, reply string) bool {
	m = newMatcher(m.grammar)
	markers := testTokens()[:firstByte]
	for reply += "<end>"; reply != ""; {
		id, size := firstByte+int32(reply[0]), 1
		if i := slices.IndexFunc(markers, func(marker string) bool { return strings.HasPrefix(reply, marker) }); i >= 0 {
			id, size = int32(i), len(markers[i])
		}
		if !bitset(m.Allowed()).has(id) || m.Advance(id) != nil {
			return false
		}
		reply = reply[size:]
	}
	return true
}

func checkReplies(t *testing.T, spec Spec, good, bad []string) {
	t.Helper()
	m := mustMatcher(t, newTestCompiler(), spec)
	for i, reply := range slices.Concat(good, bad) {
		if got := accepts(m, reply); got != (i < len(good)) {
			t.Errorf("%s: accepts(%q) = %v", spec.Answer, reply, got)
		}
	}
}

func TestSchemas(t *testing.T) {
	// Replies are separated by "|".
	for _, c := range []struct{ schema, good, bad string }{
		{AnyObject, `{}|{"a":[1,-2.5e+3,{"b":null}], "c": true}|{` + "\n    \"a\": \"\"\n}", `|[]|{"a":01}|{"a":1,}|{} |{` + "\n" + strings.Repeat(" ", 41) + `"a":1}|{` + "\n\n\"a\":1}"},
		{`{"type": "string", "minLength": 2, "maxLength": 3}`, `"ab"|"你好🙂"|"\n\ud83d\ude42"`, `"é"|"abcd"|"\ud83d\ude42"|"a\ud83d"|"a<pad>"|"a` + "\n\"|\"a\xff\""},
		{`{"properties": {"a": {}, "b": {}, "c": {}}, "required": ["b"]}`, `{"b":1}|{"a":1,"b":1}|{"b":1,"c":1}`, `{}|{"a":1}|{"b":1,"b":1}|{"b":1,"d":1}|1`},
		{`{"properties": {"a": {}, "b": false, "c": {}}}`, `{}|{"c":1}|{"a":1,"c":1}`, `{"b":1}|{,"c":1}`},
		{`{"items": {"const": 1}, "minItems": 2, "maxItems": 3}`, `[1,1]|[1, 1, 1]`, `[]|[1]|[1,1,1,1]|[1,2]`},
		{`{"prefixItems": [{"const": 1}, {"const": 2}], "items": false}`, `[]|[1]|[1,2]`, `[2]|[1,2,3]`},
		{`{"type": "array", "maxItems": 0}`, `[]`, `[1]`},
		{`{"type": "number", "minimum": -1.5, "exclusiveMaximum": 10}`, `-1.5|-1.50|-1|0|0.0|9.999|-0.01`, `-1.51|10|10.0|9.9999999999999999999|1e3|-|1.|09`},
		{`{"type": "number", "exclusiveMinimum": 0}`, `0.001|1|12345678.5`, `0|0.0|-1`},
		{`{"enum": ["<é>", 1, [1, {"b": 2, "a": null}]]}`, `"<é>"|1|[1, {"b": 2, "a": null}]`, `"<"|12`},
		{`{"type": "string", "enum": ["a", "b", null], "allOf": [{"enum": ["b", "c"]}]}`, `"b"`, `"a"|"c"|null`},
		{`{"pattern": "^(?!.*--)[a-z\\u00e9-]+$", "maxLength": 4}`, `"a-é"|"abcd"`, `""|"a--b"|"abcde"|"A"`},
		{`{"pattern": "b\"|^x"}`, `"ab\"c"|"xy"`, `"b"|"yx"`},
		{`{"pattern": "^(abc|de)+$", "minLength": 3, "maxLength": 5}`, `"abc"|"dede"|"deabc"`, `"de"|"abcabc"|"dedede"`},
		{`{"format": "date"}`, `"2024-02-29"|"2000-02-29"|"1999-12-31"`, `"2023-02-29"|"1900-02-29"|"2024-04-31"`},
		{`{"$defs": {"a/b": {"items": {"$ref": "#/$defs/a~1b"}}, "unused": {"if": {}}}, "$ref": "#/$defs/a~1b", "x-note": 1}`, `[[],[[]]]`, `[[]|[1]`},
		{`{"properties": {"if": {"type": "null"}, "no": {"required": ["x"], "additionalProperties": false}}}`, `{"if":null}`, `{"no":{}}|{"no":{"x":1}}`},
	} {
		checkReplies(t, Spec{Answer: []byte(c.schema)}, strings.Split(c.good, "|"), strings.Split(c.bad, "|"))
	}
}

func TestIntegerBoundsAreExact(t *testing.T) {
	rng, c := rand.New(rand.NewPCG(7, 8)), newTestCompiler()
	for range 12 {
		lo, step := rng.IntN(250)-150, 1+rng.IntN(3)
		hi := lo + step + rng.IntN(200)
		m := mustMatcher(t, c, Spec{Answer: fmt.Appendf(nil, `{"type": "integer", "exclusiveMinimum": %d, "maximum": %d.5, "multipleOf": %d}`, lo, hi, step)})
		most := float64(hi) + 0.5
		if hi < 0 {
			most--
		}
		for n := -160; n < 310; n++ {
			if got := accepts(m, fmt.Sprint(n)); got != (n > lo && float64(n) <= most && n%step == 0) {
				t.Fatalf("(%d, %v] by %d: accepts(%d) = %v", lo, most, step, n, got)
			}
		}
	}
}

func TestCharacterRangesAreExact(t *testing.T) {
	for _, r := range [][2]rune{{0x7e, 0x841}, {0xd7c1, 0xe03f}, {0xffc2, 0x11000}, {0x3ffff, 0x10ffff}} {
		m := mustMatcher(t, newTestCompiler(), Spec{Answer: fmt.Appendf(nil, `{"pattern": "^[\\u{%x}-\\u{%x}]$"}`, r[0], r[1])})
		for _, edge := range []rune{r[0], r[1], r[1] - 0x1000} {
			for c := max(edge-70, 0xa1); c <= edge+70; c++ {
				if got := accepts(m, `"`+string(c)+`"`); utf8.ValidRune(c) && got != (r[0] <= c && c <= r[1]) {
					t.Fatalf("%x: accepts(%x) = %v", r, c, got)
				}
			}
		}
	}
}

func TestReasoningComesBeforeTheAnswer(t *testing.T) {
	spec := Spec{Answer: []byte(`{"type": "string"}`), Reasoning: &Reasoning{Start: thinkToken, End: answerToken}}
	checkReplies(t, spec,
		[]string{`"a"`, "<think>{ \xff <call></think>\n\n\"a\""},
		[]string{"<think>a", `<think><end></think>"a"`, "<think></think>", "<think></think>\n\n\n\"a\"", `"</think>"`})
	spec.Reasoning.Open = true
	checkReplies(t, spec, []string{`"a" </think>"a"`, `</think>"a"<end>`}, []string{`"a"`})
}

func TestToolCalls(t *testing.T) {
	form := func(name, arguments string) []Part {
		return []Part{{Token: new(callToken)}, {Text: name + "="}, {Arguments: []byte(arguments)}}
	}
	spec := Spec{Calls: &Calls{Forms: [][]Part{form("f", NoArguments), form("g", `{}`)}, Separator: "\n"}}
	both := "<call>f={}\n<call>g={\"a\":1}"
	checkReplies(t, spec, []string{"<call>f={}"}, []string{"", both, "<call>g=1", `<call>f={"a":1}`, "<call>h={}", `<call>g={"<call>":1}`})
	spec.Calls.Repeat, spec.Answer = true, []byte(`{"const": 1}`)
	checkReplies(t, spec, []string{both, "1"}, []string{both + "\n", "1\n<call>f={}"})
}

// Each level could be either option until its last property, so the readings double.
func TestAmbiguousRecursionStaysSmall(t *testing.T) {
	option := `{"properties": {"x": {"$ref": "#"}, "%s": {"const": 0}}, "required": ["x", "%[1]s"]}`
	schema := `{"anyOf": [{"const": 1}, ` + fmt.Sprintf(option, "a") + ", " + fmt.Sprintf(option, "b") + "]}"
	reply := strings.Repeat(`{"x":`, 200) + "1" + strings.Repeat(`,"a":0},"b":0}`, 100)
	checkReplies(t, Spec{Answer: []byte(schema)}, []string{reply}, []string{reply + `,"a":0}`})
}

func TestLargeEnum(t *testing.T) {
	values := make([]string, 20_000)
	for i := range values {
		values[i] = fmt.Sprintf(`"value %d"`, i)
	}
	spec := Spec{Answer: []byte(`{"enum": [1, 10, 1, ` + strings.Join(values, ",") + `]}`)}
	checkReplies(t, spec, []string{"1", "10", `"value 1"`, `"value 19999"`}, []string{"11", `"value "`, `"value 20000"`})
}

func TestTooManyReadingsFailTheRequest(t *testing.T) {
	options := make([]string, 3000)
	for i := range options {
		options[i] = fmt.Sprintf(`{"minLength": %d}`, i)
	}
	data, err := Spec{Answer: []byte(`{"anyOf": [` + strings.Join(options, ",") + `]}`)}.Encode()
	if err != nil {
		t.Fatal(err)
	}
	m, _, err := newTestCompiler().Compile(t.Context(), data, nil)
	if err == nil && m.Advance(firstByte+'"') == nil && len(m.Allowed()) == 0 {
		err = m.Err()
	}
	if !errors.Is(err, errAmbiguous) {
		t.Errorf("got %v", err)
	}
}

func TestRefusalsNameTheKeyword(t *testing.T) {
	var doubling []string
	for i := range 40 {
		doubling = append(doubling, fmt.Sprintf(`{"anyOf": [{"minimum": %d}, {"maximum": %[1]d}]}`, i))
	}
	for schema, want := range map[string]string{
		`{"properties": {"a": {"prefixItems": [{}], "uniqueItems": true}}}`:  `"uniqueItems" at #/properties/a`,
		`{"not": {"type": "null"}}`:                                          `"not"`,
		`{"if": {}, "then": {}}`:                                             `"if"`,
		`{"items": {"contains": {}}}`:                                        `"contains" at #/items`,
		`{"multipleOf": 0.1234567890123456}`:                                 `"multipleOf"`,
		`{"properties": {"a": {}}, "minProperties": 2}`:                      `"minProperties"`,
		`{"pattern": "(a)\\1"}`:                                              `"pattern"`,
		`{"pattern": "(?<=a)b"}`:                                             `"pattern"`,
		`{"pattern": "^(?="}`:                                                `"pattern"`,
		`{"multipleOf": 0}`:                                                  `"multipleOf"`,
		`{"items": {"type": "boolean"}, "uniqueItems": true, "minItems": 3}`: "no value",
		`{"$ref": "other.json"}`:                                             `"$ref"`,
		`{"$ref": "#/$defs/absent"}`:                                         "does not exist",
		`{"anyOf": [{"$ref": "#"}]}`:                                         "leads back to itself",
		`{"type": "text"}`:                                                   `unknown type "text"`,
		`{"maxLength": -1}`:                                                  `"maxLength"`,
		`{"minimum": 1e999999999}`:                                           `"minimum"`,
		`{"required": "a"}`:                                                  `"required"`,
		`[]`:                                                                 "must be an object",
		`{`:                                                                  "not JSON",
		`{"type": "integer", "minimum": 2, "maximum": 1}`:                    "no value",
		`{"properties": {"a": {"$ref": "#"}}, "required": ["a"]}`:            "no value",
		`{"pattern": "^abc", "maxLength": 2}`:                                "no value",
		`{"multipleOf": 999983}`:                                             "too large",
		`{"pattern": "^(?:(?=.{0,20}a).)*b.{20}$"}`:                          "too large",
		`{"items": {"items": {"const": 1}, "minItems": 1000000000}, "uniqueItems": true}`: "too large",
		`{"pattern": "a.{40}b"}`:                                           "too large",
		`{"allOf": [` + strings.Join(doubling, ",") + `]}`:                 "too large",
		strings.Repeat(`{"items":`, 200) + "{}" + strings.Repeat("}", 200): "deeper than 128",
		`{"title": "` + strings.Repeat("x", MaxSpecBytes) + `"}`:           "the limit is",
	} {
		if _, err := (Spec{Answer: []byte(schema)}).Encode(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s: got %v, want an error with %s", schema, err, want)
		}
	}
}

func TestCompilerRefusesWhatItCannotServe(t *testing.T) {
	for spec, want := range map[string]string{
		`{"version": 3, "answer": {}}`:                                         "version 3",
		`{"version": 2, "rules": [{"kind": "later"}], "reply": 1}`:             `kind "later"`,
		`{"version": 2, "rules": [{"kind": "seq", "parts": [1]}], "reply": 1}`: "before it is given",
		`{"version": 1, "answer": {}, "reasoning": {"start": 2, "end": 9999}}`: "outside the vocabulary",
	} {
		if _, _, err := newTestCompiler().Compile(t.Context(), []byte(spec), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", spec, err)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, _, err := newTestCompiler().Compile(ctx, []byte(`{"version": 1, "answer": {}}`), nil); !errors.Is(err, context.Canceled) {
		t.Errorf("after a cancel: got %v", err)
	}
}

func TestTextThatNoTokenSpellsIsAnError(t *testing.T) {
	c := NewCompiler(NewVocabulary(tokenList{"<end>", "<pad>", "1"}, 3, []int32{endToken}))
	m := mustMatcher(t, c, Spec{Answer: []byte(`{"const": 12}`)})
	if err := m.Advance(2); err != nil {
		t.Fatal(err)
	}
	if mask := m.Allowed(); mask == nil || members(mask) != nil || !errors.Is(m.Err(), errDeadEnd) {
		t.Errorf("got the mask %v and %v", mask, m.Err())
	}
}

func TestCacheCompilesOnceAndStaysBounded(t *testing.T) {
	c := newTestCompiler()
	var compilations atomic.Int32
	use := func(n int) {
		m, how, err := c.Compile(t.Context(), fmt.Appendf(nil, `{"version": 1, "answer": {"const": %d}}`, n), nil)
		if err != nil || !accepts(m, fmt.Sprint(n)) {
			t.Errorf("%d: %v", n, err)
		}
		if !how.Cached {
			compilations.Add(1)
		}
	}
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() { use(0) })
	}
	wg.Wait()
	for n := range maxCacheEntries + 10 {
		use(n + 1)
		use(0)
	}
	if n := compilations.Load(); n != maxCacheEntries+11 || len(c.cache) != maxCacheEntries {
		t.Errorf("%d compilations, %d entries", n, len(c.cache))
	}
}

func TestALongCountedReplyKeepsMemoryBounded(t *testing.T) {
	m := mustMatcher(t, newTestCompiler(), Spec{Answer: []byte(`{"maxLength": 1000000}`)})
	if err := m.Follow(t.Context(), spell(`"`+strings.Repeat("a", 20_000))); err != nil {
		t.Fatal(err)
	}
	if size := m.grammar.footprint(); size > maxMemoBytes+lightBytes {
		t.Errorf("%d bytes of states", size)
	}
}
