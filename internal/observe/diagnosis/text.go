package diagnosis

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/baton-serving/baton/internal/observe/adminapi"
)

// WriteText prints the report for a terminal.
func (r Report) WriteText(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	row := func(cells ...any) {
		texts := make([]string, len(cells))
		for i, cell := range cells {
			texts[i] = printable(fmt.Sprint(cell))
		}
		fmt.Fprintln(table, strings.Join(texts, "\t"))
	}
	r.writeWorkers(row)
	r.writeRevisions(row)
	r.writeStages(row)
	d := r.Diagnosis
	row("Diagnosis: " + d.Summary)
	for _, line := range d.Evidence {
		row("  - " + line)
	}
	for _, line := range d.Notes {
		row("Note: " + line)
	}
	for _, line := range d.Warnings {
		row("Warning: " + line)
	}
	return table.Flush()
}

func (r Report) writeWorkers(row func(...any)) {
	switch {
	case len(r.Workers) > 0:
		heading := "DEVICE"
		if slices.ContainsFunc(r.Workers, func(w adminapi.Worker) bool { return w.Engine != nil }) {
			heading = "ENGINE"
		}
		row("WORKER", "ROLE", "STATE", "MODEL", "REVISION", heading, "RUNNING", "QUEUED", "KV TOKENS", "KV USED")
		for _, w := range r.Workers {
			queued := 0
			for _, requests := range w.Queues {
				queued += requests
			}
			capacity := float64(w.KVTokens.Used + w.KVTokens.Evictable + w.KVTokens.Free)
			state := ""
			if w.StateSlots != nil {
				state = slotsUsed(w.StateSlots.Used, w.StateSlots.Total())
			}
			device := w.Device
			if w.Engine != nil && w.Engine.URL != "" {
				device += " at " + w.Engine.URL
			}
			row(w.ID, w.Role, cmp.Or(w.StateDetail, string(w.State)), w.Model, cmp.Or(w.Revision, "-"), device,
				w.RunningRequests, queued, number(capacity), percent(ratio(float64(w.KVTokens.Used), capacity))+state)
		}
		row()
	case len(r.Pools) > 0:
		row("MODEL", "ROLE", "WORKERS", "RUNNING", "KV TOKENS", "KV USED")
		for _, p := range r.Pools {
			capacity := "-"
			if p.KVTokens > 0 {
				capacity = number(p.KVTokens)
			}
			row(p.Model, p.Role, p.Workers, p.Running, capacity, percent(p.KVUsage)+slotsUsed(p.StateUsed, p.StateSlots))
		}
		row()
	}
}

func (r Report) writeRevisions(row func(...any)) {
	if len(r.Revisions) == 0 {
		return
	}
	row("REVISION", "MODEL", "SOURCE", "WEIGHT VERSION", "PREFILL", "DECODE", "SHARE")
	for _, v := range r.Revisions {
		row(v.ID, v.Model, v.Source, cmp.Or(v.WeightVersion, "-"), v.Prefill, v.Decode, percent(v.Share))
	}
	row()
}

func (r Report) writeStages(row func(...any)) {
	queued, stats := map[string]any{}, map[string]StageStats{}
	for _, q := range r.Queues {
		queued[q.Queue] = q.Requests
	}
	for _, s := range r.Stages {
		stats[s.Stage] = s
	}
	if len(queued)+len(stats) == 0 {
		return
	}
	row("STAGE", "QUEUE NOW", "COUNT", "MEAN", "P50", "P90", "P99")
	for _, name := range append(pipeline(), ttftRow, e2eRow) {
		now, isQueue := queued[string(name)]
		if !isQueue {
			now = ""
		}
		if s, ok := stats[string(name)]; ok {
			if s.Derived {
				name += "*"
			}
			row(name, now, number(float64(s.Count)), duration(s.Mean), duration(s.P50), duration(s.P90), duration(s.P99))
		} else if isQueue {
			row(name, now, 0, "-", "-", "-", "-")
		}
	}
	row("Times are over " + r.Scope + ".")
	if slices.ContainsFunc(r.Stages, func(s StageStats) bool { return s.Derived }) {
		row("* Derived: the engine does not report this stage, so it was timed from outside.")
	}
	row()
}

// slotsUsed follows the share of the KV in use, for a model with recurrent state.
func slotsUsed(used, slots int) string {
	if slots == 0 {
		return ""
	}
	return fmt.Sprintf(", and %d of %d state slots", used, slots)
}

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

// printable keeps names that came from a page or a worker from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}
