package bench

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
)

// fact and row are the lines that the table and the HTML page share.
type (
	fact struct{ Name, Value string }
	row  struct {
		Name  string
		Cells []string
	}
)

func (r *Report) facts() []fact {
	load := fmt.Sprintf("open loop, %.3g requests/s offered", r.OfferedRPS)
	if r.Concurrency > 0 {
		load = fmt.Sprintf("closed loop, %d at a time", r.Concurrency)
	} else if r.OfferedRPS == 0 {
		load = "all at once"
	}
	if r.Interrupted {
		load += ", interrupted"
	}
	facts := []fact{
		{"Model", printable(r.Model)},
		{"Load", fmt.Sprintf("%s, seed %d", load, r.Seed)},
		{"Requests", fmt.Sprintf("%d completed, %d refused, %d failed in %s", r.Completed, r.Refused, r.Failed, duration(r.DurationSeconds))},
		{"Throughput", fmt.Sprintf("%.2f requests/s, %.1f output tokens/s, %.1f prompt tokens/s (%.0f%% cached)",
			r.ThroughputRPS, r.OutputTokensPerSecond, r.PromptTokensPerSecond, 100*float64(r.CachedTokens)/float64(max(1, r.PromptTokens)))},
		{"Goodput", fmt.Sprintf("%.2f requests/s; %.1f%% of requests %s", r.GoodputRPS, 100*r.SLOAttainment, r.limits())},
	}
	if e := r.PredictionError; e.Count > 0 {
		facts = append(facts, fact{"Prediction", fmt.Sprintf("TTFT off by %.1f%% at the median, %.1f%% at p90", 100*e.P50, 100*e.P90)})
	}
	for _, problem := range r.Problems {
		facts = append(facts, fact{"Error", fmt.Sprintf("%d × %s", problem.Count, printable(problem.Message))})
	}
	return facts
}

func (r *Report) limits() string {
	var limits []string
	if r.slo.TTFT > 0 {
		limits = append(limits, "TTFT "+r.slo.TTFT.String())
	}
	if r.slo.TPOT > 0 {
		limits = append(limits, "TPOT "+r.slo.TPOT.String())
	}
	if len(limits) == 0 {
		return "completed (no --slo-ttft or --slo-tpot)"
	}
	return "within " + strings.Join(limits, " and ")
}

func (r *Report) rows() []row {
	var rows []row
	add := func(name string, d Distribution) {
		if d.Count > 0 {
			rows = append(rows, row{name, []string{strconv.Itoa(d.Count), duration(d.Mean), duration(d.P50), duration(d.P90), duration(d.P99), duration(d.Max)}})
		}
	}
	add("TTFT", r.TTFT)
	add("TPOT", r.TPOT)
	add("Between tokens", r.InterToken)
	add("End to end", r.E2E)
	for _, s := range r.Stages {
		add(s.label(), s.Seconds)
	}
	return rows
}

func (s Stage) label() string { return s.Role + ": " + s.Stage }

// WriteTable writes the report for a terminal.
func (r *Report) WriteTable(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, f := range r.facts() {
		fmt.Fprintf(table, "%s\t%s\n", f.Name, f.Value)
	}
	if rows := r.rows(); len(rows) > 0 {
		for _, line := range append([]row{{"\n", []string{"count", "mean", "p50", "p90", "p99", "max"}}}, rows...) {
			fmt.Fprintf(table, "%s\t", line.Name)
			for _, cell := range line.Cells {
				fmt.Fprintf(table, "%10s", cell)
			}
			fmt.Fprintln(table)
		}
	}
	return table.Flush()
}

func duration(seconds float64) string {
	switch {
	case seconds >= 1:
		return fmt.Sprintf("%.2f s", seconds)
	case seconds >= 0.01:
		return fmt.Sprintf("%.1f ms", seconds*1e3)
	}
	return fmt.Sprintf("%.2f ms", seconds*1e3)
}

// printable keeps a server's words from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if !strconv.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
}
