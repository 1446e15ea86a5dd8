package chat

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestNoInputMakesATemplateRunAway(t *testing.T) {
	long := `"` + strings.Repeat("é ", maxItems+1) + `"`
	deep := strings.Repeat("[", 100) + strings.Repeat("0,", 20_000) + "0" + strings.Repeat("]", 100)
	for _, test := range []struct{ source, value, mention string }{
		{`{% for i in range(x) %}{% endfor %}`, "1000000000", "items"},
		{`{% for i in range(x) %}{% for j in range(x) %}{% endfor %}{% endfor %}`, "100000", "longer than 2s"},
		{`{% for i in range(x) %}` + strings.Repeat("text ", 100) + `{% endfor %}`, "100000", "bytes of text"},
		{`{% set n = namespace(s="a") %}{% for i in range(x) %}{% set n.s = n.s + n.s %}{% endfor %}`, "40", "bytes of text"},
		{`{{ "-" * x }}`, "10000000000", "repeats"},
		{`{% macro show(v) %}{% for part in v %}{{ show(part) }}{% endfor %}{% endmacro %}{{ show(x) }}`, `"a"`, "nested"},
		{`{{ x|tojson(indent=8) }}`, deep, "bytes of text"},
		{`{% for name in x if name != " in " %}{% endfor %}`, long, "takes apart"},
		{`{{ x|list|length }}`, long, "takes apart"},
		{`{{ x.split(" ")[0] }}`, long, "items"},
		{`{{ x.split()[0] }}`, long, "items"},
		{`{{ x[1:]|length }}`, `"` + strings.Repeat("é", maxSliced) + `"`, "takes apart"},
	} {
		template := mustCompile(t, test.source)
		request := Request{Messages: json.RawMessage(`[{"role":"user","content":"a"}]`), Kwargs: json.RawMessage(`{"x":` + test.value + `}`)}
		if _, err := template.Render(request); err == nil || !strings.Contains(err.Error(), test.mention) {
			t.Errorf("%.80s: got the error %v", test.source, err)
		}
	}
}

func TestTheMeterChangesNoOutput(t *testing.T) {
	for source, want := range map[string]string{
		`{% for c in "a in b" if c != " " %}{{ c }}{% else %}none{% endfor %}`:                          "ainb",
		`{% for k, v in ({"if": 1} if true else {}).items() %}{{ k }}{{ v }}{% endfor %}`:               "if1",
		`{% set a = "x=y" if 1 == 1 else "z" %}{{ a[1:] }}{{ a[::-1][:1] }}{{ [1, 2][1:] }}`:            "=yy[2]",
		`{% set n = 2 %}{{ "ab" * n ~ "-" * n }}{{ "ab"|list|reverse|join }}`:                           "abab--ba",
		`{{ range(3) }}{{ range(1, 3) }}{{ range(2, -1, -1) }}`:                                         "[0, 1, 2][1, 2][2, 1, 0]",
		`{% macro m() %}a{% endmacro %}{% for i in range(600) %}{% set t = m() %}{% endfor %}{{ m() }}`: "a",
	} {
		if got, err := mustCompile(t, source).Render(Request{Messages: json.RawMessage(`[{"role":"user","content":"a"}]`)}); err != nil || got != want {
			t.Errorf("%s: got %q and %v, want %q", source, got, err, want)
		}
	}
}
