package jinja

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"
)

var testLimits = Limits{Text: 4 << 20, Time: time.Minute}

func render(source string, variables map[string]Value, limits Limits) (string, error) {
	t, err := Compile(source)
	if err != nil {
		return "", err
	}
	return t.Render(variables, limits)
}

// check compares a result with Jinja2's, which is nil if it fails.
func check(t *testing.T, label, got string, err error, want *string) {
	t.Helper()
	switch {
	case err != nil && strings.Contains(err.Error(), "runtime error"):
		t.Errorf("%s: %v", label, err)
	case want == nil && err == nil:
		t.Errorf("%s: got %q, want an error", label, got)
	case want != nil && (err != nil || got != *want):
		t.Errorf("%s: got %q and %v, want %q", label, got, err, *want)
	}
}

func readCases(t testing.TB) string {
	data, err := os.ReadFile("testdata/cases.txt")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// forCases gives each template of the file, with Jinja2's text.
func forCases(t testing.TB, each func(source string, want *string)) {
	for line := range strings.Lines(readCases(t)) {
		if line = strings.TrimRight(line, "\r\n"); line == "" || strings.HasPrefix(line, "# ") {
			continue
		}
		source, result, _ := strings.Cut(line, " ⟹ ")
		var want *string
		if err := json.Unmarshal([]byte(result), &want); err != nil && result != "error" {
			t.Fatalf("%s: %v", line, err)
		}
		each(strings.ReplaceAll(source, "⏎", "\n"), want)
	}
}

func TestCasesEqualJinja2(t *testing.T) {
	forCases(t, func(source string, want *string) {
		for _, newline := range []string{"\n", "\r\n", "\r"} {
			got, err := render(strings.ReplaceAll(source, "\n", newline), map[string]Value{"given": "G"}, testLimits)
			check(t, source, got, err, want)
		}
	})
}

func TestErrorsGiveTheLineAndTheCause(t *testing.T) {
	for source, want := range map[string]string{
		"a\n{{ 'b }}":                                       "line 2: a string is not closed",
		"{% if a %}\n\nb":                                   `line 3: expected "endif", but the template ends`,
		"{% for a in b %}\n{% endif %}":                     `line 2: unknown tag "endif", where "endfor" is still to come`,
		"\n{{ a|from_json }}\n\n{{ b }}":                    `line 2: there is no filter named "from_json"`,
		"{% if 0 %}\n{% elif a.b %}{% endif %}":             "line 2: 'a' is undefined",
		"{% macro m() %}\n{% endmacro %}\n{{ m() + none }}": "line 3: unsupported operand types for +: 'str' and 'NoneType'",
		"{{ {}.a.b }}":                                      "line 1: 'dict object' has no attribute 'a'",
		"{{ [].append(1) }}":                                "line 1: 'immutable list object' has no attribute 'append'",
		"\n{{ raise_exception('No ' ~ 1) }}":                "No 1",
		"{{ " + strings.Repeat("(", 1e6):                    "line 1: the template is nested more than 400 deep",
		"{{ a" + strings.Repeat("|e", 1e3):                  "line 1: the template is nested more than 400 deep",
	} {
		if _, err := render(source, nil, testLimits); err == nil || err.Error() != want {
			t.Errorf("%.60q: got %v, want %s", source, err, want)
		}
	}
}

// FuzzRender checks that a template fails only with a message of this package's own.
func FuzzRender(f *testing.F) {
	forCases(f, func(source string, _ *string) { f.Add(source) })
	f.Fuzz(func(t *testing.T, source string) {
		_, err := render(source, map[string]Value{"given": "G"}, Limits{Text: 1 << 16, Time: time.Second / 10})
		if err != nil && !strings.Contains(source, "raise_exception") {
			for _, sign := range []string{"runtime error", "interface conversion", "strings: ", "slices: ", "cannot be negative:"} {
				if strings.Contains(err.Error(), sign) && !strings.Contains(source, sign) {
					t.Errorf("%q: %v", source, err)
				}
			}
		}
	})
}
