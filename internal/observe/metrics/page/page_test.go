package page

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const saved = `# HELP app:wait_seconds Waits.
# TYPE app:wait_seconds histogram
app:wait_seconds_bucket{le="1.0",model="a } # \"b\""} 2.0
app:wait_seconds_bucket{le="3.0",model="a } # \"b\""} 4.0
app:wait_seconds_bucket{le="+Inf",model="a } # \"b\""} 4.0
app:wait_seconds_sum{model="a } # \"b\""} 5.0
app:wait_seconds_count{model="a } # \"b\""} 4.0
app:running 7.0
`

func TestSavedPagesReadTheSame(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(saved)
	for name, text := range map[string]string{
		"as served":        saved,
		"CRLF":             strings.ReplaceAll(saved, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(saved, "\n", "\r"),
		"byte-order mark":  "\uFEFF" + saved,
		"UTF-16":           utf16,
		"Latin-1":          saved + "other{model=\"caf\xe9\"} 1\n",
		"no final newline": strings.TrimSpace(saved),
		"indented":         strings.ReplaceAll(saved, "\n", " \n  "),
		"underscores":      strings.ReplaceAll(saved, "app:", "app_"),
		"coloured":         strings.ReplaceAll(saved, "app", "\x1b[01;31m\x1b[Kapp\x1b[m"),
		"NaN":              saved + "app:running NaN\napp:running +Inf\n",
		"timestamps":       strings.ReplaceAll(saved, ".0\n", ".0 1700000000.5\n"),
		"OpenMetrics":      strings.ReplaceAll(saved, "} 2.0\n", "} 2.0 # {trace_id=\"ab\"} 0.5 17.1\n") + "# EOF\n",
		"joined":           saved + "\uFEFF# TYPE app:wait_seconds histogram\napp:running 0\n",
	} {
		p, err := Parse(strings.NewReader(text))
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		h := p.Histogram("app:wait_seconds", `model=x|a } # "b"`)
		if p.Sum("app:running") != 7 || h.Mean() != 1.25 || h.Quantile(0.25) != 0.5 || h.Quantile(0.75) != 2 {
			t.Errorf("%s: running %v, histogram %+v", name, p.Sum("app:running"), h)
		}
	}
}

func TestABadLineIsNamed(t *testing.T) {
	for _, line := range []string{"<html>", `app:running{a="b 1`, "app:running seven", "{}", `{"a": 1}`} {
		if _, err := Parse(strings.NewReader(saved + line)); err == nil || !strings.Contains(err.Error(), "line 9 ") {
			t.Errorf("%s: got %v", line, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(saved)
	f.Fuzz(func(t *testing.T, text string) {
		if p, err := Parse(strings.NewReader(text)); (p == nil) == (err == nil) {
			t.Errorf("page %v with error %v", p, err)
		}
	})
}
