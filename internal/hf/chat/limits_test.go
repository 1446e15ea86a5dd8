package chat

import (
	"strings"
	"testing"
)

func TestTheLimitsGrowWithTheInput(t *testing.T) {
	for _, test := range []struct{ source, value, mention string }{
		{`{% for i in range(x) %}{% for j in range(x) %}{% endfor %}{% endfor %}`, "100000", "longer than 2s"},
		{`{{ x * 4200000 }}`, `"a"`, "bytes of text"},
		{`{{ x * 4100000 }}`, `"a"`, ""},
		{`{{ x * 12 }}`, `"` + strings.Repeat("a", 1e6) + `"`, ""},
		{`{{ x * 13 }}`, `"` + strings.Repeat("a", 1e6) + `"`, "bytes of text"},
	} {
		_, err := mustCompile(t, test.source).Render(Request{Messages: []byte(`[{"role": "user"}]`), Kwargs: []byte(`{"x": ` + test.value + `}`)})
		if (err == nil) != (test.mention == "") || err != nil && !strings.Contains(err.Error(), test.mention) {
			t.Errorf("%s: got the error %v", test.source, err)
		}
	}
}
