package jinja

import (
	"runtime"
	"strings"
	"testing"
	"time"
)

// A client chooses n, s and many. Each template must stop with the cause, having allocated little.
func TestNoArgumentMakesAValueOfAnySize(t *testing.T) {
	variables := map[string]Value{
		"n": 10_000_000_000, "s": strings.Repeat("a \n\t", 25_000), "many": make(List, 100_000), "long": strings.Repeat("é\n", maxItems+1),
	}
	for cause, sources := range map[string][]string{
		"bytes of text": {
			`{{ "-" * n }}`, `{{ n * "-" }}`, `{{ s * 9223372036854775807 }}`, `{{ many|join(s)|length }}`, `{{ s.join(s)|length }}`,
			`{{ s|replace("a", s)|length }}`, `{{ s.replace("", s)|length }}`, `{{ s|indent(s)|length }}`, `{{ s|indent(n)|length }}`,
			`{{ s|center(n)|length }}`, `{{ s.ljust(n)|length }}`, `{{ s.zfill(n)|length }}`, `{{ s.expandtabs(1000)|length }}`,
			`{{ many|tojson(indent=s)|length }}`, `{{ many|tojson(separators=(s, s))|length }}`, `{{ ([s] * 100000)|string|length }}`,
			`{{ ("%*d" % (n, 1))|length }}`, `{{ ("%.*f" % (n, 1))|length }}`, `{{ "{:{}}".format(1, n)|length }}`,
			`{{ ("{0}" * 100000).format(s)|length }}`, `{{ s|wordwrap(1, wrapstring=s)|length }}`, `{{ {(s,) * 100000: 1}|length }}`,
			`{% for i in many %}{{ s }}{% endfor %}`,
			`{% set v = namespace(s="a") %}{% for i in range(40) %}{% set v.s = v.s + v.s %}{% endfor %}`,
			`{% set v = namespace(s=[s]) %}{% for i in range(40) %}{% set v.s = [v.s, v.s] %}{% endfor %}{{ v.s }}`,
		},
		"items": {
			`{{ range(n) }}`, `{{ [1] * n }}`, `{{ many|batch(n, 0)|list }}`, `{{ many|slice(n)|list }}`, `{% for c in long %}{% endfor %}`,
			`{{ long|list }}`, `{{ long.split()[0] }}`, `{{ long.rsplit("\n")[0] }}`, `{{ long.splitlines()[0] }}`,
			`{% set v = namespace(s=[1]) %}{% for i in range(40) %}{% set v.s = v.s + v.s %}{% endfor %}`,
		},
		"holds more than": {
			`{{ many|map("center", 1000000)|list|length }}`, `{{ ([s] * 100000)|map("list")|list|length }}`,
			`{{ ([many] * 100000)|map("reverse")|list|length }}`,
			`{% set v = namespace(s=[]) %}{% for i in many %}{% set v.s = v.s + [{"a": s ~ i}] %}{% endfor %}`,
			`{% macro m() %}{% set big = s * 30 %}{{ m() }}{% endmacro %}{{ m() }}`,
		},
		"digits": {`{{ 2 ** n }}`, `{% set v = namespace(n=n) %}{% for i in range(40) %}{% set v.n = v.n * v.n %}{% endfor %}`},
		"nested": {
			`{% macro m(v) %}{% for part in v %}{{ m(part) }}{% endfor %}{% endmacro %}{{ m("a") }}`,
			`{% for c in "a" recursive %}{{ loop(c) }}{% endfor %}`,
			`{% set v = namespace() %}{% set v.v = v %}{{ v }}`,
			`{% set v = namespace(s=[]) %}{% for i in many %}{% set v.s = [v.s] %}{% endfor %}{{ v.s|tojson }}`,
			`{% set v = namespace(s=[]) %}{% for i in many %}{% set v.s = [v.s] %}{% endfor %}{{ v.s == v.s[0] }}`,
			`{% set v = namespace(s=[1]) %}{% for i in many %}{% set v.s = v.s|select %}{% endfor %}{{ v.s|list }}`,
		},
	} {
		for _, source := range sources {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, err := render(source, variables, testLimits)
			runtime.ReadMemStats(&after)
			if err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("%s: got the error %v, want %q", source, err, cause)
			}
			if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 256<<20 {
				t.Errorf("%s allocated %d MiB", source, allocated>>20)
			}
		}
	}
}

func TestNoArgumentMakesATemplateRunForLong(t *testing.T) {
	variables := map[string]Value{"many": make(List, 100_000), "s": strings.Repeat("é", 1<<20)}
	for _, source := range []string{
		`{% for i in many %}{% for j in many %}{% endfor %}{% endfor %}`,
		`{% for i in many %}{% for j in many if j %}{% endfor %}{% endfor %}`,
		`{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(100) }}`,
		`{{ many|select("in", range(100000))|list }}`,
		`{{ [many] * 100000 == [many] * 100000 }}`,
		`{{ s.strip("ü" * 1000000 + "é") }}`,
		`{{ ([[1]] * 400000)|sum(start=[])|length }}`,
	} {
		if _, err := render(source, variables, Limits{Text: 4 << 20, Time: time.Second / 50}); err == nil || !strings.Contains(err.Error(), "longer than") {
			t.Errorf("%s: got the error %v", source, err)
		}
	}
}

func TestGrowingOrSharedStringsAreNotTakenForMemoryInUse(t *testing.T) {
	variables := map[string]Value{"s": strings.Repeat("a", 100_000)}
	for _, source := range []string{
		`{% set v = namespace(s="") %}{% for i in range(2000) %}{% set v.s = v.s ~ "a" * 50 %}{% endfor %}{{ v.s|length }}`,
		`{% for i in range(2000) %}{% set shared = {"a": s} %}{% endfor %}{{ s|length }}`,
		`{% set shared = [s] * 2000 %}{% for i in shared %}{% set copy = s ~ "b" %}{% endfor %}{{ s|length }}`,
	} {
		if got, err := render(source, variables, testLimits); got != "100000" {
			t.Errorf("%s: got %q and %v", source, got, err)
		}
	}
}

// Each template keeps 100 small values, every one made from a large one.
func TestASmallValueHoldsNoLargeOneUncounted(t *testing.T) {
	const big = `(s ~ i ~ ",x\ny")`
	for _, kept := range []string{
		big + `[:100]`, big + `|trim`, big + `.removeprefix(s)`,
		big + `.split(",")[1]`, big + `.partition(",")[2]`, big + `.splitlines()[1]`, `{}[` + big + `]`,
		big + `.upper`, big + `|map("upper")`, big + `|unique`, big + `|select`, `joiner(` + big + `)`, `cycler(` + big + `)`, `cycler(` + big + `).next`,
	} {
		var held uint64
		measure := Function(func(string) (string, error) {
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			held = stats.HeapAlloc
			return "", nil
		})
		source := `{% set v = namespace(all=[]) %}{% for i in range(100) %}{% set v.all = v.all + [` + kept + `] %}{% endfor %}{{ measure("") }}{{ v.all|length }}`
		_, err := render(source, map[string]Value{"s": strings.Repeat(" ", 1<<20), "measure": measure}, Limits{Text: 2 << 20, Time: time.Minute})
		if err != nil && !strings.Contains(err.Error(), "holds more than") || held > 80<<20 {
			t.Errorf("%s holds %d MiB, with the error %v", kept, held>>20, err)
		}
	}
}
