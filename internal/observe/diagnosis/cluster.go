package diagnosis

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/internal/observe/stage"
)

// window is how far back from the latest request the diagnosis looks.
const window = time.Minute

// Cluster is what a router knows.
type Cluster struct {
	Workers  adminapi.Workers
	Requests adminapi.Requests
	// SLOTPOT is 0 for no limit.
	SLOTPOT time.Duration
	Now     time.Time
}

// FromCluster diagnoses a cluster from its workers' reports and its latest timelines.
func FromCluster(c Cluster) Report {
	s := batonServer()
	s.live = true
	c.Requests = online(c.Requests)
	requests, ended := latest(c.Requests)
	for i, r := range requests {
		requests[i] = withoutHolds(r)
	}
	byModel := map[string]*facts{}
	of := func(model string) *facts {
		if byModel[model] == nil {
			byModel[model] = newFacts(s, model)
			byModel[model].tpotLimit = c.SLOTPOT.Seconds()
		}
		return byModel[model]
	}
	for _, control := range c.Workers.Controls {
		of(control.Model).addControl(control, c.Workers.Workers)
	}
	for _, m := range c.Workers.Models {
		if f := of(m.Name); f.paused {
			f.held += m.Queued
		} else {
			f.queued[stage.RouterQueue] += m.Queued
		}
	}
	for _, w := range c.Workers.Workers {
		of(w.Model).addWorker(w)
	}
	var models []*facts
	for _, name := range slices.Sorted(maps.Keys(byModel)) {
		byModel[name].addEngines(c.Workers.Workers)
		byModel[name].addRequests(slices.DeleteFunc(slices.Clone(requests), func(r adminapi.Request) bool { return r.Model != name }))
		byModel[name].addRevisions(c.Workers.Revisions)
		byModel[name].addKVTypes(c.Workers.Workers)
		models = append(models, byModel[name])
	}
	var warnings []string
	if !c.Workers.EtcdConnected {
		warnings = append(warnings, "etcd is out of reach: traffic goes on, but workers cannot join or leave.")
	}
	if ignored := slices.Sorted(maps.Keys(c.Workers.Ignored)); len(ignored) > 0 {
		warnings = append(warnings, fmt.Sprintf("The router ignores %s in etcd, such as that of %s: %s.",
			plural(len(ignored), "registration", "registrations"), ignored[0], c.Workers.Ignored[ignored[0]]))
	}
	warnings = append(warnings, unserved(c)...)
	report := assemble(s, models, warnings)
	report.Workers = append(report.Workers, c.Workers.Workers...)
	report.Revisions, report.Controls = c.Workers.Revisions, c.Workers.Controls
	report.Stages = append(report.Stages, stageStats(requests)...)
	report.Scope = "the latest " + plural(len(requests), "request", "requests")
	if idle := c.Now.Sub(ended); len(requests) > 0 && idle > 5*time.Second {
		report.Scope += ", until " + duration(idle.Seconds()) + " ago"
	}
	return report
}

// online leaves out offline work, which is meant to wait, and to be shed first.
func online(all adminapi.Requests) adminapi.Requests {
	for _, list := range []*[]adminapi.Request{&all.Running, &all.Recent, &all.Failed, &all.Refused} {
		*list = slices.DeleteFunc(slices.Clone(*list), func(r adminapi.Request) bool { return r.ServiceTier == adminapi.Flex })
	}
	return all
}

// withoutHolds takes out the time that a request waited for an operator or for its own client.
func withoutHolds(r adminapi.Request) adminapi.Request {
	stages, firstToken := r.Stages, r.TTFTSeconds
	r.Stages = nil
	for _, s := range stages {
		if s.Stage != string(stage.Paused) && s.Stage != string(stage.SlowClient) {
			r.Stages = append(r.Stages, s)
			continue
		}
		r.E2ESeconds -= s.Seconds
		if s.StartSeconds < firstToken {
			r.TTFTSeconds -= s.Seconds
		}
	}
	return r
}

// latest returns the running requests and those that ended within the window before the
// last one did, so that a cluster that has gone quiet still explains its last load.
func latest(all adminapi.Requests) (requests []adminapi.Request, last time.Time) {
	requests = slices.DeleteFunc(slices.Concat(all.Running, all.Recent, all.Refused), func(r adminapi.Request) bool {
		return r.Outcome == adminapi.Refused && r.E2ESeconds < shortestWait
	})
	for _, r := range requests {
		if ending(r).After(last) {
			last = ending(r)
		}
	}
	return slices.DeleteFunc(requests, func(r adminapi.Request) bool { return last.Sub(ending(r)) > window }), last
}

// unserved tells of the requests that have no timeline to judge by, or a broken one.
func unserved(c Cluster) (warnings []string) {
	for _, kept := range [][]adminapi.Request{c.Requests.Refused, c.Requests.Failed} {
		requests := slices.DeleteFunc(slices.Clone(kept), func(r adminapi.Request) bool { return c.Now.Sub(ending(r)) > window })
		if len(requests) > 0 {
			warnings = append(warnings, fmt.Sprintf("Lately %s: at least %s, the last with: %s",
				requests[0].Outcome, plural(len(requests), "request", "requests"), requests[0].Error))
		}
	}
	return warnings
}

func ending(r adminapi.Request) time.Time {
	return r.Arrived.Add(time.Duration(r.E2ESeconds * float64(time.Second)))
}

func (f *facts) addWorker(w adminapi.Worker) {
	switch {
	case w.Problem != "" && w.State == adminapi.Ready:
		f.warnings = append(f.warnings, fmt.Sprintf("%s: %s.", w.ID, strings.TrimSuffix(w.Problem, ".")))
	case w.Problem != "":
		f.warnings = append(f.warnings, fmt.Sprintf("%s is %s: %s.", w.ID, w.State, strings.TrimSuffix(w.Problem, ".")))
	case w.StateDetail == feature.StatePaused:
	case w.StateDetail == feature.StateUpdating:
		f.notes = append(f.notes, w.ID+" is taking new weights.")
		f.updatingDecode = f.updatingDecode || w.Role == string(stage.Decode)
	case w.State == adminapi.Joining, w.State == adminapi.Draining:
		f.notes = append(f.notes, fmt.Sprintf("%s is %s.", w.ID, w.State))
	case w.State != adminapi.Ready:
		f.warnings = append(f.warnings, fmt.Sprintf("%s is %s.", w.ID, w.State))
	}
	f.differences = append(f.differences, w.Mismatch...)
	if w.DeviceWarning != "" {
		f.warnings = append(f.warnings, w.ID+": "+w.DeviceWarning)
	}
	if w.Engine == nil && strings.HasPrefix(w.Device, "cuda:") {
		f.server.onGPUs(w.KVCacheDType)
	}
	if len(w.GPUs) > 1 {
		for _, gpu := range w.GPUs {
			if gpu.Throttled {
				f.warnings = append(f.warnings, gpu.UUID+" is throttled, and the other cards of "+w.ID+" wait for it.")
			}
		}
	} else if w.GPU != nil && w.GPU.Throttled {
		f.warnings = append(f.warnings, "The GPU of "+w.ID+" is throttled.")
	}
	for queue, requests := range w.Queues {
		if s := queueStage(w.Role, queue); s != "" {
			f.queued[s] += requests
		}
	}
	if w.State != adminapi.Ready {
		f.cordonedDecode = f.cordonedDecode || w.State == adminapi.Cordoned && w.Role == string(stage.Decode)
		return
	}
	pool := &f.decode
	if w.Role == string(stage.Prefill) {
		pool, f.split = &f.prefill, true
	}
	used := pool.KVUsage*pool.KVTokens + float64(w.KVTokens.Used)
	pool.Role = w.Role
	pool.Workers++
	pool.Running += w.RunningRequests
	pool.MaxRunning += w.MaxRunningRequests
	pool.KVTokens += float64(w.KVTokens.Used + w.KVTokens.Evictable + w.KVTokens.Free)
	pool.KVUsage = ratio(used, pool.KVTokens)
	if w.StateSlots != nil {
		pool.StateSlots += w.StateSlots.Total()
		pool.StateUsed += w.StateSlots.Used
	}
}

// addRequests averages each stage over the requests that reached it, since those still in
// a queue would otherwise make every later stage look short.
func (f *facts) addRequests(requests []adminapi.Request) {
	reached := map[stage.Stage]float64{}
	var finished, transfers, tokens, decoding float64
	for _, r := range requests {
		for s, seconds := range stageTotals(r) {
			f.mean[s] += seconds
			reached[s]++
		}
		for _, s := range r.Stages {
			f.blamed[wait{stage.Stage(s.Stage), stage.Cause(s.WaitedFor)}] += s.Seconds
			if s.Stage == string(stage.Retracted) {
				f.retractions++
			}
		}
		if r.TransferBytes > 0 {
			transfers++
			f.transferBytes += float64(r.TransferBytes)
			f.transferSeconds += r.TransferSeconds
		}
		if r.Outcome == adminapi.Finished {
			choices := float64(max(1, r.Choices))
			finished++
			f.requestTokens += float64(r.PromptTokens+r.CompletionTokens) / choices
			tokens += max(0, float64(r.CompletionTokens)/choices-1)
			decoding += r.E2ESeconds - r.TTFTSeconds
		}
	}
	f.requests = float64(len(requests))
	if f.server.attached {
		f.company = meanCompany(requests)
	}
	for _, rare := range []stage.Stage{stage.Retracted, stage.Failover, stage.Grammar} {
		reached[rare] = f.requests
	}
	for s := range f.mean {
		f.mean[s] /= reached[s]
	}
	for w := range f.blamed {
		f.blamed[w] /= reached[w.stage]
	}
	f.transferBytes, f.transferSeconds = ratio(f.transferBytes, transfers), ratio(f.transferSeconds, transfers)
	f.requestTokens, f.tpot = ratio(f.requestTokens, finished), ratio(decoding, tokens)
}

func stageTotals(r adminapi.Request) map[stage.Stage]float64 {
	totals := map[stage.Stage]float64{}
	for _, s := range r.Stages {
		totals[stage.Stage(s.Stage)] += s.Seconds
	}
	return totals
}

// The rows after the stages.
const ttftRow, e2eRow stage.Stage = "ttft", "e2e"

func stageStats(requests []adminapi.Request) (stats []StageStats) {
	samples, derived := map[stage.Stage][]float64{}, map[stage.Stage]bool{}
	for _, r := range requests {
		for _, s := range r.Stages {
			// The engine reports its figures only when the request ends.
			if s.Derived && r.Outcome == adminapi.Finished {
				derived[stage.Stage(s.Stage)] = true
			}
		}
		for s, seconds := range stageTotals(r) {
			samples[s] = append(samples[s], seconds)
		}
		if r.TTFTSeconds > 0 {
			samples[ttftRow] = append(samples[ttftRow], r.TTFTSeconds)
		}
		if r.Outcome == adminapi.Finished {
			samples[e2eRow] = append(samples[e2eRow], r.E2ESeconds)
		}
	}
	for _, s := range append(pipeline(), ttftRow, e2eRow) {
		values := samples[s]
		if len(values) == 0 {
			continue
		}
		slices.Sort(values)
		var sum float64
		for _, v := range values {
			sum += v
		}
		n := float64(len(values))
		at := func(q float64) float64 { return values[int(math.Ceil(q*n))-1] }
		stats = append(stats, StageStats{string(s), len(values), sum / n, at(0.5), at(0.9), at(0.99), derived[s]})
	}
	return stats
}
