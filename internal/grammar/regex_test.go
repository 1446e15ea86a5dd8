package grammar

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/baton-serving/baton/internal/grammar/automaton"
)

func TestRegularExpressions(t *testing.T) {
	// Replies are separated by "|".
	for _, c := range []struct{ pattern, good, bad string }{
		{`\d{3}-\d{4}`, "555-1234", "|555-12345|x555-1234"},
		{`yes|no`, "yes|no", "yesno|nope|ayes"},
		{`^a$|^b\Z|\Ac\z`, "a|b|c", "ab|a\n"},
		{`a{,2}b{,}`, "|aa|abbb", "aaa|a{,2}"},
		{`(?P<a>x)(?<b>y)(?#note)(?:z)+?`, "xyz|xyzz", "xy"},
		{`(?i)ok(?-i:A)(?u)(?a:b)(?-u:c)`, "OkAbC", "okabc"},
		{`"\\\r\n\t\x00`, "\"\\\r\n\t\x00", `\"`},
		{`\u00e9\U0001F642\u{4f60}\x{597d}\p{Greek}`, "é🙂你好λ", "é🙂你好a"},
		{`[]a][^]a][[:digit:]][\]\-][{,1}(?#)]`, "]b1-,|ab2]#", "]a1-,|]b1-0"},
		{`a\s\S`, "a\rb|a é", "a  |a \u00a0"},
		{`(?s).+`, "a\nb", "|\xff"},
		{`.*`, "|\r\u3000", "\n"},
		{`(?=.*\d)(?!.*--)[\w-]{3}`, "a-1", "abc|1--|a-12"},
		{`(?i)a(?=b)..(?!x|(?=y)yz).*`, "aBc|abcyy", "acc|abcX|abcyz"},
		{`(?:(?!ab).)*[(?=]`, "(|ba=", "ab=|a"},
		{`.*\bcat\b.*`, "cat|a cat.", "cats|bobcat|écat"},
		// Pydantic's Decimal of five digits, and Zod's duration.
		{`^(?!^[-+.]*$)[+-]?0*(?:\d{0,3}|(?=[\d.]{1,6}0*$)\d{0,3}\.\d{0,2}0*$)`, "123.45|-.5|0012", "+|.|1234|1.234"},
		{`^P(?:(\d+W)|(?!.*W)(?=\d|T\d)(\d+D)?(T(?=\d)(\d+H)?(\d+M)?)?)$`, "P2W|P1DT5M|PT1H", "P|PT|P1DT"},
		{`[^\d]\W`, "a!", "1!|٣!|aé"},
	} {
		checkReplies(t, Spec{Reply: Regex(c.pattern)}, strings.Split(c.good, "|"), strings.Split(c.bad, "|"))
	}
}

func TestRegularExpressionsAreRefusedByName(t *testing.T) {
	for pattern, want := range map[string]string{
		`(a)\1`: "backreference", `(?P<a>x)(?P=a)`: "backreference", `(a)\12`: "backreference",
		`(?<=a)b`: "lookbehind", `(?<!a)b`: "lookbehind",
		`(?>a)`: "atomic", `a++`: "possessive", `(?(1)a|b)`: "conditional",
		`(?x) a`: "verbose", `\N{DASH}`: `\N`,
		`[a-z&&[^x]]`: "&&", `[\w--\d]`: "--", `[a[bc]]`: "nested class",
		`a)(b`: "unexpected )", `[a`: "missing closing ]", `a{1001}`: "the limit is 1000",
		`a^b`: "no text", `.*a.{40}`: "too large", `(\pL{1000}){1000}`: "repeat count", strings.Repeat("a", 5000): "longer than",
	} {
		if _, err := (Spec{Reply: Regex(pattern)}).Encode(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want an error with %s", pattern, err, want)
		}
	}
}

func randomRegex(rng *rand.Rand, depth int) string {
	if depth == 0 {
		atoms := []string{"a", "b", "é", ".", "[ab]", "[^a]", "^", "$", "", `(?m:^)`, `(?m:$)`, "\n", `\b`, `\B`}
		return atoms[rng.IntN(len(atoms))]
	}
	a, b := randomRegex(rng, depth-1), randomRegex(rng, rng.IntN(depth))
	return []string{a + b, a + "|" + b, "(" + a + ")*" + b, "(" + a + "){1,2}", b + "(" + a + ")?"}[rng.IntN(5)]
}

func TestRegularExpressionsAgreeWithPackageRegexp(t *testing.T) {
	rng, c := rand.New(rand.NewPCG(4, 4)), newTestCompiler()
	texts := []string{""}
	for i := 0; utf8.RuneCountInString(texts[i]) < 3; i++ {
		texts = append(texts, texts[i]+"a", texts[i]+"b", texts[i]+"é", texts[i]+"\n")
	}
	for range 150 {
		pattern := randomRegex(rng, 3)
		reference := regexp.MustCompile(`^(?:` + pattern + `)$`)
		// The other option keeps the language from being empty.
		m := mustMatcher(t, c, Spec{Reply: Regex(pattern + "|x")})
		for _, text := range texts {
			// Dialects disagree on the word boundaries beside other letters than ASCII's.
			disputed := strings.Contains(pattern, `\`) && strings.Contains(text, "é")
			want := reference.MatchString(text) && !disputed
			if got := accepts(m, text); got != want {
				t.Fatalf("%s: accepts(%q) = %v", pattern, text, got)
			}
		}
	}
}

// FuzzRegex checks that a pattern is refused or never leads to a dead end, and that replies match it.
func FuzzRegex(f *testing.F) {
	for _, pattern := range []string{`\d{3}-[a-f]+`, `(?i)(é|\W)*x?`, `(?=.*a)[^\s]{2,4}`, `[]\-[:alpha:]]{,2}\Z`} {
		f.Add(pattern)
	}
	c := newTestCompiler()
	// Go reads these otherwise than Python.
	dialect := regexp.MustCompile(`\{,|\\Q|\[:`)
	f.Fuzz(func(t *testing.T, pattern string) {
		spec := Spec{Reply: Regex(pattern)}
		if _, err := spec.Encode(); err != nil {
			return
		}
		ids, text := walk(t, mustMatcher(t, c, spec), rand.New(rand.NewPCG(5, 6)), 100)
		reference, err := regexp.Compile(`^(?:` + pattern + `)$`)
		if ids != nil && err == nil && !dialect.MatchString(pattern) && !reference.Match(text) {
			t.Errorf("%q does not match", text)
		}
	})
}

// Go's parser folds the case of each character of a range, and copies each category that is named.
func TestReadingAPatternCountsAsWork(t *testing.T) {
	inSchema := func(pattern string, times int) Spec {
		var parts []string
		for i := range times {
			parts = append(parts, fmt.Sprintf(`{"type": "string", "pattern": %q}`, fmt.Sprint("^", i, pattern)))
		}
		return Spec{Answer: []byte(`{"anyOf": [` + strings.Join(parts, ",") + `]}`)}
	}
	for _, test := range []struct {
		name string
		spec Spec
		want error
	}{
		{"a few wide ranges", Spec{Reply: Regex(`(?i)[a-zа-я一-龥\u0100-\uffff]+\pL`)}, nil},
		{"many, without folding", Spec{Reply: Regex("[" + strings.Repeat("B-𞥂", 100) + "]")}, nil},
		{"many", Spec{Reply: Regex("(?i)[" + strings.Repeat("B-𞥂", 100) + "]")}, automaton.ErrTooLarge},
		{"escaped", Spec{Reply: Regex("(?si:[" + strings.Repeat(`B-\U0001e942`, 100) + "])")}, automaton.ErrTooLarge},
		{"in many patterns", inSchema("(?i)["+strings.Repeat(`B-\u{1e942}`, 80)+"]", 2), automaton.ErrTooLarge},
		{"categories", inSchema("["+strings.Repeat(`\pL`, 1300)+"]{0}", 5), automaton.ErrTooLarge},
	} {
		if _, err := test.spec.Encode(); !errors.Is(err, test.want) {
			t.Errorf("%s: got the error %v", test.name, err)
		}
	}
}
