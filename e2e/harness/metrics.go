package harness

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Metrics is one scrape of a metrics page.
type Metrics struct {
	t        testing.TB
	Families map[string]*dto.MetricFamily
}

// Scrape reads a metrics page.
func Scrape(t testing.TB, url string) Metrics {
	t.Helper()
	response, err := http.Get(url)
	check(t, err)
	defer response.Body.Close()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(response.Body)
	check(t, err)
	return Metrics{t: t, Families: families}
}

// Sum adds up a family's series that have all the labels, each given as "name=value". A
// histogram gives its count. If no series matches, the test fails: absent is not zero.
func (m Metrics) Sum(family string, labels ...string) float64 {
	m.t.Helper()
	sum, found := 0.0, false
	for _, series := range m.Families[family].GetMetric() {
		var have []string
		for _, pair := range series.GetLabel() {
			have = append(have, pair.GetName()+"="+pair.GetValue())
		}
		if !slices.ContainsFunc(labels, func(l string) bool { return !slices.Contains(have, l) }) {
			found = true
			sum += series.GetCounter().GetValue() + series.GetGauge().GetValue() + float64(series.GetHistogram().GetSampleCount())
		}
	}
	if !found {
		m.t.Fatalf("no series %s%v", family, labels)
	}
	return sum
}

// WorkerClean says what a worker still holds.
func (m Metrics) WorkerClean() error {
	m.t.Helper()
	held := errors.Join(m.zero("baton_kv_tokens", "state=used"), m.zero("baton_queue_requests"), m.zero("baton_running_requests"))
	if m.Families["baton_state_slots"] != nil {
		return errors.Join(held, m.zero("baton_state_slots", "state=used"))
	}
	return held
}

// RouterClean says what a router still counts as under way.
func (m Metrics) RouterClean() error {
	m.t.Helper()
	if m.Families["baton_prompt_tokens_total"] == nil {
		return nil // it serves no model
	}
	return errors.Join(m.zero("baton_queue_requests"), m.zero("baton_dispatched_requests"))
}

func (m Metrics) zero(family string, labels ...string) error {
	m.t.Helper()
	if sum := m.Sum(family, labels...); sum != 0 {
		return fmt.Errorf("%s%v is %v, not 0", family, labels, sum)
	}
	return nil
}
