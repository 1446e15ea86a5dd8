package bench

import (
	_ "embed"
	"html/template"
	"io"
)

//go:embed report.html
var pageTemplate string

// bar is a stage in the mean request, in percent of the whole.
type bar struct {
	Label, Role, Time string
	Left, Width       float64
}

// WriteHTML writes the report as one page that loads nothing else.
func (r *Report) WriteHTML(w io.Writer) error {
	page, err := template.New("report").Parse(pageTemplate)
	if err != nil {
		return err
	}
	return page.Execute(w, struct {
		Facts []fact
		Rows  []row
		Plots []plot
		Bars  []bar
	}{r.facts(), r.rows(), r.plots(), r.bars()})
}

func (r *Report) plots() (plots []plot) {
	if r.TTFT.Count > 0 {
		plots = append(plots,
			shareWithin("Time to first token", r.collect(ttftOf), r.SLOTTFTSeconds),
			r.overTime("Time to first token through the run", ttftOf, r.TTFT.Max, r.SLOTTFTSeconds))
	}
	if r.TPOT.Count > 0 {
		plots = append(plots,
			shareWithin("Time per output token", r.collect(tpotOf), r.SLOTPOTSeconds),
			r.overTime("Time per output token through the run", tpotOf, r.TPOT.Max, r.SLOTPOTSeconds))
	}
	return plots
}

func (r *Report) bars() (bars []bar) {
	end := 1e-9
	for _, s := range r.Stages {
		end = max(end, s.start+s.Seconds.Mean)
	}
	for _, s := range r.Stages {
		bars = append(bars, bar{s.label(), s.Role, duration(s.Seconds.Mean), 100 * s.start / end, 100 * s.Seconds.Mean / end})
	}
	return bars
}
