package grammar

import (
	"encoding/json"
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestSets(t *testing.T) {
	// Replies are separated by "|".
	for _, c := range []struct{ items, good, bad string }{
		{`{"type": "string"}`, `[]|["b","a", "ab", ""]|["\n","n"]`, `["a","a"]|["a","b", "a"]|["a","\u0061"]|["",""]`},
		{`{"type": "integer"}`, `[12,1,123,-1,0]`, `[1,1]|[12,1,12]|[0,-0]`},
		{`{"type": "number"}`, `[1,1.5,1.05,10]`, `[1,1.0]|[10,1e1]|[1.5,1.50]`},
		{`{"enum": ["a", "ab", null]}`, `["ab",null,"a"]`, `["a","a"]|["a","ab",null,"a"]`},
		{`{"properties": {"a": {"type": "integer"}}}`, `[{"a": 1},{"a": 2},{}]`, `[{"a": 1},{"a": 1}]|[{"a": 1},{"a":1}]`},
		{`{"items": {"type": "boolean"}, "uniqueItems": true}`, `[[true],[true, false],[]]`, `[[true, true]]|[[true],[true]]`},
	} {
		schema := `{"type": "array", "uniqueItems": true, "items": ` + c.items + "}"
		checkReplies(t, Spec{Answer: []byte(schema)}, strings.Split(c.good, "|"), strings.Split(c.bad, "|"))
	}
	checkReplies(t, Spec{Answer: []byte(`{"minProperties": 2, "maxProperties": 3}`)},
		[]string{`{"a":1,"b":1}`, `{"b":[], "a":1, "ab":2}`}, []string{`{"a":1}`, `{"a":1,"a":2}`, `{"a":1,"b":1,"c":1,"d":1}`})
}

// Each of these has hardly more values than it needs, so that a careless mask leads to a dead end.
func TestRandomSetsEndWithoutARepeat(t *testing.T) {
	c := newTestCompiler()
	for items, least := range map[string]int{
		`{"type": "integer", "minimum": -1, "maximum": 12}`:                       14,
		`{"enum": ["a", "ab", "abc", "name", 1, 12, true]}`:                       6,
		`{"pattern": "^[ab]{0,2}$"}`:                                              7,
		`{"type": "number", "multipleOf": 0.5, "minimum": 0, "maximum": 2}`:       5,
		`{"items": {"type": "boolean"}, "uniqueItems": true}`:                     5,
		`{"properties": {"s": {"items": {"maxLength": 1}, "uniqueItems": true}}}`: 3,
		`{"maxLength": 1}`: 30,
	} {
		schema := fmt.Sprintf(`{"items": %s, "uniqueItems": true, "minItems": %d}`, items, least)
		for _, text := range replies(t, c, []byte(schema), 10) {
			var values []any
			if err := json.Unmarshal([]byte(text), &values); err != nil {
				t.Fatal(err)
			}
			distinct := map[string]bool{}
			for _, value := range values {
				distinct[fmt.Sprintf("%#v", value)] = true
			}
			if len(values) < least || len(distinct) != len(values) {
				t.Fatalf("%s: %s", schema, text)
			}
		}
	}
}

func TestASetAllowsTheTokensThatJoinItsItems(t *testing.T) {
	m := mustMatcher(t, newTestCompiler(), Spec{Answer: []byte(`{"items": {"type": "string"}, "uniqueItems": true}`)})
	joiner := int32(slices.Index(testTokens(), `", "`))
	if err := m.Follow(t.Context(), spell(`["x`)); err != nil || !bitset(m.Allowed()).has(joiner) {
		t.Errorf("the usual token is masked, or %v", err)
	}
}

func TestMultiplesAreExact(t *testing.T) {
	rng, c := rand.New(rand.NewPCG(7, 8)), newTestCompiler()
	for _, step := range []string{"0.01", "0.25", "0.125", "2.5", "1e-3", "0.07", "360", "1024", "1000000"} {
		unit, _ := new(big.Rat).SetString(step)
		scale, _ := unit.FloatPrec()
		for _, kind := range []string{"number", "integer"} {
			m := mustMatcher(t, c, Spec{Answer: fmt.Appendf(nil, `{"type": %q, "multipleOf": %s, "exclusiveMinimum": -2.5}`, kind, step)})
			for range 100 {
				value := new(big.Rat).Mul(unit, big.NewRat(rng.Int64N(600)-100, 1+rng.Int64N(2)))
				digits, _ := value.FloatPrec()
				want := digits <= scale && new(big.Rat).Quo(value, unit).IsInt() && value.Cmp(big.NewRat(-5, 2)) > 0 && (kind == "number" || digits == 0)
				if text := value.FloatString(digits); accepts(m, text) != want {
					t.Fatalf("%s by %s: accepts(%s) = %v", kind, step, text, !want)
				}
			}
		}
	}
	checkReplies(t, Spec{Answer: []byte(`{"multipleOf": 0.4, "allOf": [{"multipleOf": 0.06}]}`)}, []string{"1.2", "6"}, []string{"0.4", "0.6"})
}
