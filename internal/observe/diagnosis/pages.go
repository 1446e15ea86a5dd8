package diagnosis

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/baton-serving/baton/internal/observe/metrics/page"
	"github.com/baton-serving/baton/internal/observe/stage"
)

// pageReader knows one server's metric names.
type pageReader struct {
	server     server
	modelLabel string
	// stages returns the histogram of each stage, and of ttft and e2e.
	stages func(page.Page) map[stage.Stage]page.Histogram
	// read fills in the facts that are not stage times.
	read func(*facts, page.Page)
}

// FromPage diagnoses the servers whose metrics a page holds.
func FromPage(p page.Page) (Report, error) {
	for _, reader := range []pageReader{batonReader(), sglangReader(), vllmReader()} {
		byModel := reader.split(p)
		if len(byModel) == 0 {
			continue
		}
		var models []*facts
		for _, name := range slices.Sorted(maps.Keys(byModel)) {
			models = append(models, reader.facts(name, byModel[name]))
		}
		report := assemble(reader.server, models, nil)
		report.Scope = "all requests since the server started"
		histograms := reader.stages(p)
		for _, s := range append(pipeline(), ttftRow, e2eRow) {
			if h := histograms[s]; h.Count > 0 {
				report.Stages = append(report.Stages, StageStats{
					Stage: string(s), Count: int(h.Count), Mean: h.Mean(), P50: h.Quantile(0.5), P90: h.Quantile(0.9), P99: h.Quantile(0.99),
					Derived: p.Sum("baton_stage_derived_total", "stage="+string(s)) > 0,
				})
			}
		}
		return report, nil
	}
	return Report{}, errors.New("it has no baton_, sglang: or vllm: metrics about a model (SGLang needs --enable-metrics)")
}

// split makes a page for each model. Samples that name no model go to all of them.
func (r pageReader) split(p page.Page) map[string]page.Page {
	byModel, shared := map[string]page.Page{}, page.Page{}
	for name, samples := range p {
		if !strings.HasPrefix(name, r.server.name+"_") || strings.HasPrefix(name, "vllm_omni_") {
			continue
		}
		for _, s := range samples {
			model, ok := s.Labels[r.modelLabel]
			if !ok {
				shared[name] = append(shared[name], s)
				continue
			}
			if byModel[model] == nil {
				byModel[model] = page.Page{}
			}
			byModel[model][name] = append(byModel[model][name], s)
		}
	}
	for _, own := range byModel {
		own.Add(shared)
	}
	return byModel
}

func (r pageReader) facts(model string, p page.Page) *facts {
	f := newFacts(r.server, model)
	for s, h := range r.stages(p) {
		f.requests = max(f.requests, h.Count)
		if h.Count > 0 && s != ttftRow && s != e2eRow {
			f.mean[s] = h.Mean()
		}
	}
	r.read(f, p)
	if lack := f.lack(); lack != "" {
		f.warnings = append(f.warnings, lack)
	}
	return f
}

// lack says what the pages leave out that could change the diagnosis.
func (f *facts) lack() string {
	switch {
	case f.estimated:
		return "This is a router's page, so the workers' stages are estimates. Add each worker's page with another --metrics, or use --url."
	case f.split && (f.prefill.Workers == 0 || f.decode.Workers == 0),
		// A router's page counts the workers of both sides.
		f.server.blames && (f.mean[stage.PrefillTransfer] > 0) != (f.mean[stage.DecodeTransfer] > 0):
		return "This is one side of a split cluster. Add the other side's page with another --metrics."
	case f.server.blames || f.split:
		return ""
	case f.decode.Workers == 0:
		return "The page shows no worker, so it hides the queues. Add each worker's page with another --metrics, or give a Baton router as --url."
	case f.decode.KVTokens == 0:
		return "The page does not give the size of the KV pool, so a shortage of KV can pass for another. Was it cut short or filtered?"
	}
	return ""
}

// queue records a queue's length if the page has it.
func (f *facts) queue(s stage.Stage, samples []page.Sample) {
	for _, sample := range samples {
		f.queued[s] += int(sample.Value)
	}
}

func mean(samples []page.Sample) (sum float64) {
	for _, s := range samples {
		sum += s.Value
	}
	return ratio(sum, float64(len(samples)))
}

func batonReader() pageReader {
	stages := func(p page.Page) map[stage.Stage]page.Histogram {
		all := map[stage.Stage]page.Histogram{
			ttftRow: p.Histogram("baton_time_to_first_token_seconds"), e2eRow: p.Histogram("baton_request_duration_seconds"),
		}
		for _, s := range pipeline() {
			all[s] = p.Histogram("baton_stage_duration_seconds", "stage="+string(s))
		}
		return all
	}
	return pageReader{batonServer(), "model", stages, readBaton}
}

func readBaton(f *facts, p page.Page) {
	entries := func(s stage.Stage) float64 { return p.Sum("baton_stage_duration_seconds_count", "stage="+string(s)) }
	for _, rare := range []stage.Stage{stage.Retracted, stage.Failover, stage.Grammar} {
		if f.mean[rare] > 0 {
			f.mean[rare] *= entries(rare) / max(entries(stage.DecodeForward), entries(stage.Tokenize), 1)
		}
	}
	for _, sample := range p.Select("baton_stage_wait_seconds_total") {
		s := stage.Stage(sample.Labels["stage"])
		share := ratio(sample.Value, p.Sum("baton_stage_duration_seconds_sum", "stage="+string(s)))
		f.blamed[wait{s, stage.Cause(sample.Labels["cause"])}] += share * f.mean[s]
	}
	for _, sample := range p.Select("baton_queue_requests") {
		f.queued[queueStage(sample.Labels["role"], sample.Labels["queue"])] += int(sample.Value)
	}
	for _, info := range p.Select("baton_engine_info") {
		f.server.attach(info.Labels["kind"])
	}
	f.needsPrefill = p.Max("baton_engine_needs_prefill") > 0
	f.paused, f.held = p.Max("baton_paused") > 0, int(p.Sum("baton_paused_requests"))
	f.prefill, f.decode = batonPool(p, "prefill"), batonPool(p, "decode")
	f.split = f.prefill.Workers > 0 || entries(stage.DecodeTransfer) > 0
	f.requestTokens = p.Histogram("baton_request_tokens", "part=prompt").Mean() + p.Histogram("baton_request_tokens", "part=generation").Mean()
	f.retractions = p.Sum("baton_retracted_requests_total")
	f.transferBytes, f.transferSeconds = p.Histogram("baton_kv_transfer_size_bytes").Mean(), p.Histogram("baton_kv_transfer_seconds").Mean()
	f.tpot, f.tpotLimit = p.Histogram("baton_time_per_output_token_seconds").Mean(), p.Max("baton_slo_seconds", "limit=tpot")
	if len(p.Select("baton_running_requests")) == 0 {
		estimateWorkerStages(f, p)
	} else if len(p.Select("baton_requests_total")) == 0 {
		f.warnings = append(f.warnings, "No page is a router's, and routers hold most of a long queue. Add one with another --metrics, or use --url.")
	}
}

func batonPool(p page.Page, role string) Pool {
	is := "role=" + role
	pool := Pool{
		Role: role, Workers: len(p.Select("baton_running_requests", is)),
		Running: int(p.Sum("baton_running_requests", is)), MaxRunning: int(p.Sum("baton_running_requests_limit", is)),
		KVTokens: p.Sum("baton_kv_tokens", is), FreeBytes: mean(p.Select("baton_memory_bytes", is, "use=free")),
		StateSlots: int(p.Sum("baton_state_slots", is)), StateUsed: int(p.Sum("baton_state_slots", is, "state=used")),
	}
	pool.KVUsage = ratio(p.Sum("baton_kv_tokens", is, "state=used"), pool.KVTokens)
	if pool.Workers == 0 {
		pool.Workers, pool.KVUsage = int(p.Max("baton_workers", is, "state=ready")), p.Max("baton_fleet_kv_usage_ratio", is)
	}
	return pool
}

// estimateWorkerStages works from a router's page alone, which has the workers' stages only
// in sums. In a split request, the wait for decode's pages is also part of prefill's queue.
func estimateWorkerStages(f *facts, p page.Page) {
	f.estimated = true
	phase := func(name string) float64 { return p.Histogram("baton_request_phase_seconds", "phase="+name).Mean() }
	if phase("prefill") == 0 {
		return
	}
	f.mean[stage.PrefillWaiting], f.mean[stage.PrefillForward], f.mean[stage.DecodeForward] = phase("prefill_queue"), phase("prefill"), phase("decode")
	if phase("kv_wait") > 0 {
		f.split = true
		f.mean[stage.DecodePrealloc] = phase("decode_queue")
		f.mean[stage.PrefillWaiting] = max(0, phase("prefill_queue")-phase("decode_queue"))
		f.mean[stage.PrefillTransfer] = max(0, phase("kv_wait")-f.mean[stage.PrefillWaiting]-phase("prefill"))
	}
}
