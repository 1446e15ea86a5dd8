//go:build peers

package attachbench

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cli/plan"
)

// report prints a row for each side. Baton's comes just before its peer's.
func (m *matrix) report(sides []*side, hostBusy float64) {
	fmt.Printf("\nGoodput in requests/s on paced stand-ins, scaled back to the devices' own time. It took %.0f min, with the host %.0f%% busy.\n",
		time.Since(m.began).Minutes(), 100*hostBusy)
	fmt.Println("PASSED, FAILED and HOST BUSY are those of the two runs that the goodput lies between.")
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "CELL\tREQUESTS\tSLOWDOWN\tROUTER\tPOLICY\tRATIO\tGOODPUT\tPASSED\tFAILED\tHOST BUSY\tREFUSED\tERRORS\tOVER PEER\tBATON PLAN\tSETTLED")
	for i, side := range sides {
		s := side.best
		goodput := m.goodput(s)
		pass, fail := m.journal.decisive(s.key())
		var gain, planned string
		if i+1 < len(sides) && sides[i+1].best.cell == s.cell {
			gain = fmt.Sprintf("%.2f", goodput/m.goodput(sides[i+1].best))
		}
		if pass.Profile != nil {
			planned = m.plan(s, pass.Profile, goodput)
		}
		fmt.Fprintf(table, "%s\t%d\t%g\t%s\t%s\t%d+%d\t%.4g\t%.4g\t%.4g\t%.0f%%, %.0f%%\t%d\t%d\t%s\t%s\t%t\n",
			s.cell, len(s.trace.Requests), s.factor(), s.router, s.policy.name, s.fleet.Prefill, s.fleet.Decode, goodput, pass.Rate, fail.Rate,
			100*pass.HostBusy, 100*fail.HostBusy, pass.Refused+fail.Refused, pass.Failed+fail.Failed, gain, planned, side.settled)
	}
	must(m.t, table.Flush())
}

// plan asks baton plan about the same requests, on the profile that the router had learnt.
func (m *matrix) plan(s setup, learnt json.RawMessage, measured float64) string {
	path := harness.WriteFile(m.t, m.t.TempDir(), "profile.json", string(learnt))
	status, output := harness.Run(m.t, nil, "plan", "--json", "--profile="+path, "--trace="+s.file, fmt.Sprint("--requests=", len(s.trace.Requests)),
		fmt.Sprint("--slo-ttft=", s.slowed(s.ttft)), fmt.Sprint("--slo-tpot=", s.slowed(tpot)))
	var report plan.Report
	if status != 0 || json.Unmarshal([]byte(output), &report) != nil {
		m.t.Errorf("baton plan for %s: %s", s, output)
		return strings.TrimSpace(output)
	}
	planned := *report.Best.Goodput * s.factor()
	return fmt.Sprintf("%.4g (%+.0f%%)", planned, 100*(planned/measured-1))
}
