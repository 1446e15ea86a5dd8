// Package diagnosis says which stage limits a cluster and what to add. It reduces a router's
// timelines, or a Baton, SGLang or vLLM metrics page, to the same few facts, and reasons
// from those alone.
package diagnosis

import (
	"slices"

	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/internal/observe/stage"
)

// Report is the answer of GET /admin/status and of `baton status --json`.
type Report struct {
	// Source is baton, sglang or vllm.
	Source    string    `json:"source"`
	Diagnosis Diagnosis `json:"diagnosis"`
	// Scope says which requests the figures cover.
	Scope  string  `json:"scope"`
	Queues []Queue `json:"queues"`
	// Stages end with ttft and e2e, where those are known.
	Stages []StageStats `json:"stages"`
	// Pools sums up the workers of each role.
	Pools []Pool `json:"pools"`
	// Workers is empty for a metrics page.
	Workers []adminapi.Worker `json:"workers"`
	// Revisions and Controls are those of /admin/workers.
	Revisions []adminapi.Revision `json:"revisions,omitempty"`
	Controls  []adminapi.Control  `json:"controls,omitempty"`
}

// Bottleneck is what a cluster is short of.
type Bottleneck string

// The bottlenecks.
const (
	None           Bottleneck = "none"
	Idle           Bottleneck = "idle" // no request to judge by
	NoWorkers      Bottleneck = "workers"
	PrefillCompute Bottleneck = "prefill_compute"
	PrefillPages   Bottleneck = "prefill_pages"
	Link           Bottleneck = "link"
	DecodePages    Bottleneck = "decode_pages" // also the KV pool of an unsplit server
	StateSlots     Bottleneck = "state_slots"  // the pool of recurrent state
	BatchSlots     Bottleneck = "batch_slots"
	DecodeCompute  Bottleneck = "decode_compute"
	// These two are no shortage: requests wait because an operator has asked for that.
	Paused   Bottleneck = "paused"
	Updating Bottleneck = "updating" // no decode worker is ready, and one is taking new weights
)

// Diagnosis is the bottleneck in a sentence, with the evidence for it.
type Diagnosis struct {
	Bottleneck Bottleneck `json:"bottleneck"`
	Model      string     `json:"model,omitempty"`
	// Stage is where requests wait, and WaitSeconds their mean time there.
	Stage       string   `json:"stage,omitempty"`
	WaitSeconds float64  `json:"wait_seconds"`
	Summary     string   `json:"summary"`
	Remedy      string   `json:"remedy,omitempty"`
	Evidence    []string `json:"evidence"`
	// Warnings are about single workers, or about what the input lacks.
	Warnings []string `json:"warnings"`
	// Notes tell of changes under way, which need no action.
	Notes []string `json:"notes,omitempty"`
}

// Queue is the number of requests in one queue, over all workers.
type Queue struct {
	Queue    string `json:"queue"`
	Requests int    `json:"requests"`
}

// StageStats is the distribution of one stage's duration.
type StageStats struct {
	Stage string  `json:"stage"`
	Count int     `json:"count"`
	Mean  float64 `json:"mean_seconds"`
	P50   float64 `json:"p50_seconds"`
	P90   float64 `json:"p90_seconds"`
	P99   float64 `json:"p99_seconds"`
	// Derived says that attached engines did not report some of these times.
	Derived bool `json:"derived,omitempty"`
}

// Pool is the workers of one role and one model.
type Pool struct {
	Model   string `json:"model"`
	Role    string `json:"role"`
	Workers int    `json:"workers"`
	Running int    `json:"running_requests"`
	// MaxRunning, KVTokens and FreeBytes are 0 where they are not known.
	MaxRunning int     `json:"max_running_requests"`
	KVTokens   float64 `json:"kv_tokens"`
	KVUsage    float64 `json:"kv_usage"`
	// StateSlots is the size of the pools of recurrent state, of which requests hold StateUsed.
	StateSlots int `json:"state_slots,omitempty"`
	StateUsed  int `json:"state_slots_used,omitempty"`
	// FreeBytes is a worker's memory that neither weights nor KV take.
	FreeBytes float64 `json:"free_bytes"`
}

// lacksState reports that the pools of recurrent state are full, and fuller than those of KV.
func (p Pool) lacksState() bool {
	return ratio(float64(p.StateUsed), float64(p.StateSlots)) >= max(fullPool, p.KVUsage)
}

// facts is all that the diagnosis knows of one model.
type facts struct {
	server server
	model  string
	// mean is a request's mean time in each stage, and blamed the part of it with a known cause.
	mean   map[stage.Stage]float64
	blamed map[wait]float64
	// queued is the number of requests that are in each stage now.
	queued          map[stage.Stage]int
	prefill, decode Pool
	// split reports that prefill has workers of its own.
	split bool
	// needsPrefill reports that no decode worker can compute a prompt itself.
	needsPrefill bool
	// company is what a request found on its attached decode worker as it began to run, on average.
	company batchSize
	// estimated reports that the workers' stages come from a router's sums.
	estimated bool
	// cordonedDecode reports that a decode worker is up and could be given work.
	cordonedDecode bool
	// paused reports a pause, in which the router holds so many requests.
	paused bool
	held   int
	// updatingDecode reports that a decode worker will be back with new weights.
	updatingDecode bool
	// differences are the fields in which the workers' fingerprints differ, with repeats.
	differences []string

	requests float64
	// requestTokens is the mean of prompt plus output, and batch the mean running batch.
	requestTokens, batch, retractions float64
	transferBytes, transferSeconds    float64
	tpot, tpotLimit                   float64
	warnings, notes                   []string
}

type wait struct {
	stage stage.Stage
	cause stage.Cause
}

func newFacts(s server, model string) *facts {
	return &facts{server: s, model: model, mean: map[stage.Stage]float64{}, blamed: map[wait]float64{}, queued: map[stage.Stage]int{}}
}

// pipeline lists the stages in the order that they are shown.
func pipeline() []stage.Stage {
	return []stage.Stage{
		stage.Tokenize, stage.RouterQueue, stage.Grammar, stage.PrefillBootstrap, stage.PrefillWaiting, stage.PrefillForward,
		stage.PrefillTransfer, stage.DecodePrealloc, stage.DecodeTransfer, stage.DecodeWaiting, stage.DecodeForward, stage.Retracted, stage.Failover,
	}
}

// queueStage is the stage of the requests in a queue of a worker with the given role.
func queueStage(role, queue string) stage.Stage {
	if queue == "waiting" && role == string(stage.Decode) {
		return stage.DecodeWaiting
	}
	return map[string]stage.Stage{
		"router": stage.RouterQueue, "grammar": stage.Grammar, "bootstrap": stage.PrefillBootstrap, "waiting": stage.PrefillWaiting,
		"inflight": stage.PrefillTransfer, "prealloc": stage.DecodePrealloc, "transfer": stage.DecodeTransfer, "retracted": stage.Retracted,
	}[queue]
}

// assemble diagnoses each model, and reports the one that is worst off.
func assemble(s server, models []*facts, warnings []string) Report {
	report := Report{Source: s.name, Queues: []Queue{}, Stages: []StageStats{}, Pools: []Pool{}, Workers: []adminapi.Worker{}}
	const start = "start one with `baton decode`, or with `baton attach` in front of a running engine"
	report.Diagnosis = Diagnosis{Bottleneck: NoWorkers, Summary: "no worker has joined: " + start, Remedy: start}
	queued := map[stage.Stage]int{}
	var notes []string
	for i, f := range models {
		if d := f.diagnose(); i == 0 || severity(d) > severity(report.Diagnosis) {
			report.Diagnosis = d
		}
		warnings, notes = append(warnings, f.warnings...), append(notes, f.notes...)
		for s, requests := range f.queued {
			queued[s] += requests
		}
		for _, pool := range []Pool{f.prefill, f.decode} {
			if pool.Workers > 0 {
				pool.Model = f.model
				report.Pools = append(report.Pools, pool)
			}
		}
	}
	for _, s := range pipeline() {
		if requests, ok := queued[s]; ok {
			report.Queues = append(report.Queues, Queue{string(s), requests})
		}
	}
	d := &report.Diagnosis
	d.Notes = notes
	if len(models) > 1 {
		d.Summary = "for " + d.Model + ", " + d.Summary
	}
	d.Evidence, d.Warnings = append([]string{}, d.Evidence...), append([]string{}, slices.Compact(warnings)...)
	return report
}

func severity(d Diagnosis) float64 {
	switch d.Bottleneck {
	case Idle:
		return -2
	case None:
		return -1
	case Paused, Updating:
		return -0.5
	case NoWorkers:
		return 1e12
	}
	return d.WaitSeconds
}

func ratio(part, whole float64) float64 {
	if whole <= 0 {
		return 0
	}
	return part / whole
}
