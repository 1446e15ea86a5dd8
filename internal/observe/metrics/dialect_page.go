package metrics

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	dto "github.com/prometheus/client_model/go"
)

// series is one gathered series, native or translated.
type series struct {
	labels map[string]string
	// value is a histogram's sum.
	value float64
	count float64
	// below maps a histogram's bounds to its cumulative counts.
	below map[float64]float64
}

// translated is a family of a dialect's page.
type translated struct {
	name, help string
	kind       kind
	series     map[string]*series
}

func (r *registry) dialectHandler(d dialect) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		gathered, err := r.prometheus.Gather()
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		out := bufio.NewWriter(w)
		for _, family := range r.translate(d, flatten(gathered)) {
			family.write(out)
		}
		_ = out.Flush() // the scraper has gone
	})
}

func flatten(gathered []*dto.MetricFamily) map[string][]series {
	native := map[string][]series{}
	for _, mf := range gathered {
		for _, m := range mf.GetMetric() {
			h := m.GetHistogram()
			s := series{
				labels: map[string]string{}, below: make(map[float64]float64, len(h.GetBucket())),
				value: m.GetGauge().GetValue() + m.GetCounter().GetValue() + h.GetSampleSum(),
				count: float64(h.GetSampleCount()),
			}
			for _, label := range m.GetLabel() {
				s.labels[label.GetName()] = label.GetValue()
			}
			for _, b := range h.GetBucket() {
				s.below[b.GetUpperBound()] = float64(b.GetCumulativeCount())
			}
			native[mf.GetName()] = append(native[mf.GetName()], s)
		}
	}
	return native
}

func sums(native map[string][]series) facts {
	return func(text string) (sum float64) {
		sel := parseSelector(text)
		for _, s := range native[sel.family] {
			if sel.matches(s.labels) {
				sum += s.value
			}
		}
		return sum
	}
}

// translate leaves out a family whose source is absent, as that of a feature that is off is.
// A gauge or counter whose source only lacks the selected labels is 0.
func (r *registry) translate(d dialect, native map[string][]series) []*translated {
	var page []*translated
	byName, sum := map[string]*translated{}, sums(native)
	for _, rule := range d.rules {
		source := r.families[rule.source.family]
		for _, s := range native[rule.source.family] {
			selected := rule.source.matches(s.labels)
			if rule.side != r.side || !selected && source.kind == histogram {
				continue
			}
			family := byName[rule.name]
			if family == nil {
				family = &translated{d.prefix + rule.name, "From " + rule.origin() + ".", cmp.Or(rule.kind, source.kind, counter), map[string]*series{}}
				byName[rule.name] = family
				page = append(page, family)
			}
			out := family.at(r.labelsOf(rule, s, sum))
			switch {
			case rule.derive != nil:
				out.value = rule.derive(sum)
			case selected:
				out.value += s.value / rule.unit
				out.count += s.count
				for _, bound := range r.boundsOf(rule) {
					out.below[bound] += s.below[bound*rule.unit]
				}
			}
		}
	}
	return page
}

// origin says where a rule's family comes from.
func (r rule) origin() string { return cmp.Or(r.formula, r.source.family) }

func (r *registry) boundsOf(rule rule) []float64 {
	if chosen := r.chosen[rule.source.family]; chosen != nil && rule.follows {
		return chosen
	}
	return rule.bounds
}

func (r *registry) labelsOf(rule rule, s series, sum facts) map[string]string {
	labels := map[string]string{}
	for name, native := range rule.copied {
		labels[name] = s.labels[native]
	}
	maps.Copy(labels, rule.fixed)
	for name, value := range rule.labelsFrom {
		labels[name] = value(sum)
	}
	if rule.custom {
		for _, name := range r.custom {
			labels[name] = s.labels[name]
		}
	}
	return labels
}

func (t *translated) at(labels map[string]string) *series {
	key := formatLabels(labels)
	if t.series[key] == nil {
		t.series[key] = &series{labels: labels, below: map[float64]float64{}}
	}
	return t.series[key]
}

// write prints the family as Python's client would. The Go client's encoder cannot: it
// spells a bound of 1 as "1", which a query for le="1.0" does not find.
func (t *translated) write(w io.Writer) {
	fmt.Fprintf(w, "# HELP %s %s\n# TYPE %s %s\n", t.name, t.help, t.name, t.kind)
	for _, key := range slices.Sorted(maps.Keys(t.series)) {
		s := t.series[key]
		if t.kind != histogram {
			fmt.Fprintf(w, "%s%s %s\n", t.name, key, pythonFloat(s.value))
			continue
		}
		bucket := func(le string, count float64) {
			s.labels["le"] = le
			fmt.Fprintf(w, "%s_bucket%s %s\n", t.name, formatLabels(s.labels), pythonFloat(count))
		}
		for _, bound := range slices.Sorted(maps.Keys(s.below)) {
			bucket(pythonFloat(bound), s.below[bound])
		}
		bucket("+Inf", s.count)
		fmt.Fprintf(w, "%s_sum%s %s\n%s_count%s %s\n", t.name, key, pythonFloat(s.value), t.name, key, pythonFloat(s.count))
	}
}

func formatLabels(labels map[string]string) string {
	if len(labels) == 0 {
		return ""
	}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		value := strings.ReplaceAll(labels[name], `\`, `\\`)
		value = strings.ReplaceAll(strings.ReplaceAll(value, `"`, `\"`), "\n", `\n`)
		parts = append(parts, name+`="`+value+`"`)
	}
	return "{" + strings.Join(parts, ",") + "}"
}

func pythonFloat(v float64) string {
	text := strconv.FormatFloat(v, 'g', -1, 64)
	if !strings.ContainsAny(text, ".eIN") {
		text += ".0"
	}
	return text
}
