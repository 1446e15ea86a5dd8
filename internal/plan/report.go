package plan

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/baton-serving/baton/internal/sim"
)

// reportVersion changes when a field of the JSON changes its meaning.
const reportVersion = 1

// Report is the answer to a Question.
type Report struct {
	Version   int      `json:"version"`
	Simulated bool     `json:"simulated"`
	Profile   string   `json:"profile"`
	Requests  int      `json:"requests"`
	Results   []Result `json:"results"`
	Best      Result   `json:"best"`
	// Conclusion says Best in a sentence, and Warnings why it may mislead.
	Conclusion string   `json:"conclusion"`
	Warnings   []string `json:"warnings,omitempty"`
}

func (f Fleet) String() string {
	if f.Prefill == 0 {
		return fmt.Sprintf("%d unsplit", f.Decode)
	}
	return fmt.Sprintf("%d prefill + %d decode", f.Prefill, f.Decode)
}

func (r Result) size() int { return r.Prefill + r.Decode }

// merit is the goodput, or at a given rate the attainment.
func (r Result) merit() float64 {
	if r.Goodput != nil {
		return *r.Goodput
	}
	return r.Attainment
}

func (q Question) report(results []Result) Report {
	best := slices.MinFunc(results, func(a, b Result) int {
		return cmp.Or(a.size()-b.size(), cmp.Compare(b.merit(), a.merit()), cmp.Compare(a.TTFT.Mean, b.TTFT.Mean))
	})
	return Report{
		Version: reportVersion, Simulated: true, Profile: q.Config.Profile.Name, Requests: len(q.Trace.Requests),
		Results: results, Best: best, Conclusion: q.conclude(best), Warnings: q.warn(best),
	}
}

func (q Question) conclude(best Result) string {
	setup := fmt.Sprintf("%s under %s", best.Fleet, best.Policy)
	switch {
	case best.Goodput == nil:
		return fmt.Sprintf("At %.4g requests/s, %s meets the limits for %s.", best.Rate, setup, percent(best.Attainment))
	case *best.Goodput == 0:
		return fmt.Sprintf("No rate is low enough: even with next to no load, only %s of the requests meet the limits.", percent(best.Attainment))
	case q.TargetRate > 0:
		return fmt.Sprintf("%g requests/s need %d workers: %s.", q.TargetRate, best.size(), setup)
	case q.Workers > 0 && best.Prefill == 0:
		return fmt.Sprintf("Not splitting is best: %s serves %.4g requests/s.", setup, *best.Goodput)
	}
	return fmt.Sprintf("Best: %s serves %.4g requests/s.", setup, *best.Goodput)
}

func (q Question) warn(best Result) (warnings []string) {
	if skipped := q.Trace.Skipped; skipped > 0 {
		warnings = append(warnings, fmt.Sprintf("%d lines of the trace have no prompt and were left out.", skipped))
	}
	if best.TooLong > 0 {
		warnings = append(warnings, fmt.Sprintf("%s of the requests fit on no worker and count as misses; --input-scale shortens them.", percent(best.TooLong)))
	}
	if best.Goodput != nil && (best.Unbounded || best.Span < 10*q.Config.SLO.TTFT.Seconds()) {
		warnings = append(warnings, fmt.Sprintf(
			"At that rate the trace lasts %s, too short for queues to settle, so the rate cannot be sustained; lengthen it with --repeat.", latency(best.Span)))
	}
	return warnings
}

// WriteTable prints the report for a terminal.
func (r Report) WriteTable(out io.Writer) error {
	var text strings.Builder
	fmt.Fprintf(&text, "Simulated: %d requests on the profile %q.\n\n", r.Requests, r.Profile)
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	rate := "GOODPUT/S"
	if r.Best.Goodput == nil {
		rate = "RATE/S"
	}
	fmt.Fprintf(table, "POLICY\tPREFILL\tDECODE\t%s\tMET\tREFUSED\tLOCAL\tCACHED\tTTFT P50\tP90\tTPOT P50\tP90\tMISSED, BY PROMPT LENGTH\n", rate)
	for _, row := range r.Results {
		fmt.Fprintf(table, "%s\t%d\t%d\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", row.Policy, row.Prefill, row.Decode, row.rateCell(),
			percent(row.Attainment), percent(row.Refused), percent(row.LocalPrefill), percent(row.CacheHit),
			latency(row.TTFT.P50), latency(row.TTFT.P90), latency(row.TPOT.P50), latency(row.TPOT.P90), missCell(row.Misses))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	fmt.Fprintf(&text, "\n%s\n", r.Conclusion)
	for _, warning := range r.Warnings {
		fmt.Fprintf(&text, "Warning: %s\n", warning)
	}
	_, err := io.WriteString(out, text.String())
	return err
}

func (r Result) rateCell() string {
	switch {
	case r.Goodput == nil:
		return fmt.Sprintf("%.4g", r.Rate)
	case r.Unbounded:
		return "any"
	}
	return fmt.Sprintf("%.4g", *r.Goodput)
}

func missCell(classes []sim.LengthClass) string {
	cells := make([]string, len(classes))
	for i, class := range classes {
		cells[i] = fmt.Sprintf("≤%d: %.0f%%", class.MaxTokens, 100*class.Missed)
	}
	return strings.Join(cells, "  ")
}

func percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }

func latency(seconds float64) string {
	unit := 10 * time.Millisecond
	if seconds < 1 {
		unit = 100 * time.Microsecond
	}
	return time.Duration(seconds * float64(time.Second)).Round(unit).String()
}
