package plan

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/baton-serving/baton/internal/cli/sim"
	"github.com/baton-serving/baton/internal/placement"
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
	case q.Config.SLO == placement.SLO{}:
		return fmt.Sprintf("At %.4g requests/s, %s completes %s, with a mean TTFT of %s.", best.Rate, setup, percent(best.Attainment), latency(best.TTFT.Mean))
	case best.Goodput == nil:
		return fmt.Sprintf("At %.4g requests/s, %s meets the limits for %s.", best.Rate, setup, percent(best.Attainment))
	case *best.Goodput == 0:
		return fmt.Sprintf("No rate is low enough: even with next to no load, only %s of the requests meet the limits.", percent(best.Attainment))
	case best.Unbounded:
		return fmt.Sprintf("The trace is too short to tell: %s meets the limits even if it all arrives at once.", setup)
	case q.TargetRate > 0:
		return fmt.Sprintf("The smallest fleet for %g requests/s is %s.", q.TargetRate, setup)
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
	_, pause := q.Trace.Gaps()
	busy := 1 - pause.Seconds()/q.Trace.Span().Seconds()
	if busy < 0.75 && len(q.Trace.Requests) >= 50 {
		warnings = append(warnings, fmt.Sprintf(
			"One pause of %s is %s of the trace and lowers its mean rate, which is what is reported; cut the trace there.", latency(pause.Seconds()), percent(1-busy)))
	}
	// Queues fill over some TTFT limits, and decode batches over some answers.
	settling := max(10*q.Config.SLO.TTFT.Seconds(), 4*best.stay)
	if best.Attainment >= sim.Attainment && (best.Unbounded || busy*best.Span < settling) {
		warnings = append(warnings, fmt.Sprintf(
			"At that rate the load lasts %s, too short for queues to settle, so the figures are too good; make it %.0f times as long with --repeat.",
			latency(busy*best.Span), q.roundsToLast(best, settling/max(busy, 0.1))))
	}
	return warnings
}

// roundsToLast estimates how often the trace must be played to last twice that many seconds.
func (q Question) roundsToLast(best Result, seconds float64) float64 {
	rate := best.Rate
	if best.Goodput != nil {
		// A short trace's goodput can be any multiple of the true one.
		rate = min(rate, sim.Capacity(q.config(best.Policy, best.Fleet), q.Trace))
	}
	return max(2, math.Ceil(2*seconds*rate/float64(len(q.Trace.Requests))))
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
