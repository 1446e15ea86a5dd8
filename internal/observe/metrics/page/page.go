// Package page reads Prometheus text pages as people have them: scraped, saved on Windows,
// filtered with grep, or several joined into one file.
package page

import (
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/baton-serving/baton/internal/bom"
)

const maxBytes = 64 << 20

// Sample is one line of a page.
type Sample struct {
	Labels map[string]string
	Value  float64
}

// Page holds samples by name, with "_" for ":" as relabelling and some exporters have it.
// Samples that are NaN or infinite are left out.
type Page map[string][]Sample

// Parse reads a page in the text or the OpenMetrics format.
func Parse(r io.Reader) (Page, error) {
	limited := &io.LimitedReader{R: r, N: maxBytes + 1}
	text, err := io.ReadAll(bom.NewReader(limited))
	if err != nil {
		return nil, err
	}
	if limited.N == 0 {
		return nil, fmt.Errorf("the page is larger than %d MiB", maxBytes>>20)
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	// The parser would refuse the whole page for one label that is not UTF-8.
	samples := samplesOnly(strings.ToValidUTF8(string(text), "\ufffd"))
	families, err := parser.TextToMetricFamilies(strings.NewReader(samples))
	if bad := (expfmt.ParseError{}); errors.As(err, &bad) {
		return nil, fmt.Errorf("line %d is not a Prometheus sample: %.200s", bad.Line, bad.Msg)
	} else if err != nil {
		return nil, err
	}
	page := Page{}
	for name, family := range families {
		name = strings.ReplaceAll(name, ":", "_")
		for _, m := range family.GetMetric() {
			sample := Sample{Labels: map[string]string{}, Value: m.GetUntyped().GetValue()}
			for _, label := range m.GetLabel() {
				sample.Labels[label.GetName()] = label.GetValue()
			}
			if !math.IsNaN(sample.Value) && !math.IsInf(sample.Value, 0) {
				page[name] = append(page[name], sample)
			}
		}
	}
	return page, nil
}

// samplesOnly keeps each line's name, labels and value, and its number. Without TYPE lines
// the parser takes pages that repeat or lack them; histograms are put together by name.
func samplesOnly(text string) string {
	sample := regexp.MustCompile(`^[\w:]+\s*(\{("(\\.|[^"\\])*"|[^"}])*\}\s*|\s+)\S+`)
	text = regexp.MustCompile(`\x1b\[[\d;]*[mK]`).ReplaceAllString(text, "") // grep's colours
	var out strings.Builder
	for line := range strings.Lines(strings.NewReplacer("\r\n", "\n", "\r", "\n", "\uFEFF", "").Replace(text)) {
		line = strings.TrimSpace(line)
		if head := sample.FindString(line); head != "" {
			line = head
		}
		if !strings.HasPrefix(line, "#") {
			out.WriteString(line)
		}
		out.WriteByte('\n')
	}
	return out.String()
}

// Add joins another page to this one.
func (p Page) Add(other Page) {
	for name, samples := range other {
		p[name] = append(p[name], samples...)
	}
}

// Select returns a name's samples that meet every condition, each written "label=a|b".
func (p Page) Select(name string, where ...string) []Sample {
	return slices.DeleteFunc(slices.Clone(p[strings.ReplaceAll(name, ":", "_")]), func(s Sample) bool {
		return slices.ContainsFunc(where, func(condition string) bool {
			label, values, _ := strings.Cut(condition, "=")
			return !slices.Contains(strings.Split(values, "|"), s.Labels[label])
		})
	})
}

// Sum adds up the samples that Select returns.
func (p Page) Sum(name string, where ...string) (sum float64) {
	for _, s := range p.Select(name, where...) {
		sum += s.Value
	}
	return sum
}

// Max is the largest of the samples that Select returns, and at least 0.
func (p Page) Max(name string, where ...string) (largest float64) {
	for _, s := range p.Select(name, where...) {
		largest = max(largest, s.Value)
	}
	return largest
}
