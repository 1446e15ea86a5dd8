package vllm

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// The families that are read. Each of vLLM's has series for every data-parallel rank.
const (
	startTime       = "process_start_time_seconds"
	running         = "vllm:num_requests_running"
	waiting         = "vllm:num_requests_waiting"
	waitingByReason = "vllm:num_requests_waiting_by_reason"
	fetchesByStage  = "vllm:num_requests_kv_fetch_by_stage"
	poolUsage       = "vllm:kv_cache_usage_perc"
	promptTokens    = "vllm:prompt_tokens_total"
	generatedTokens = "vllm:generation_tokens_total"
	sleepState      = "vllm:engine_sleep_state"
	cacheConfig     = "vllm:cache_config_info"
	nixlFailures    = "vllm:nixl_num_failed_transfers_total"
)

func (e *engine) Load(ctx context.Context) (driver.Load, error) {
	p, err := scrape(ctx, e.client, startTime, running, waiting, waitingByReason, fetchesByStage, poolUsage, promptTokens, generatedTokens, sleepState)
	if err != nil {
		return driver.Load{}, err
	}
	if p.sumOf(sleepState, "sleep_state", "weights_offloaded")+p.sumOf(sleepState, "sleep_state", "discard_all") > 0 {
		return driver.Load{}, fmt.Errorf("%w: it has been put to sleep", driver.ErrUnreachable)
	}
	var models modelList
	if err := e.client.Call(ctx, driver.Request{Path: modelsPath}, &models); err != nil {
		return driver.Load{}, classify(err)
	}
	usage := p.sum(poolUsage) / float64(max(1, len(p.series(poolUsage))))
	load := driver.Load{
		Queues:     e.queues(p),
		Running:    int(p.sum(running)),
		Adapters:   models.adapters(),
		UsedTokens: int(math.Round(usage * float64(e.info.KVTokens))),
		// A prompt is counted only with its first token. Until then, each chunk takes more blocks.
		Progress: p.sum(promptTokens) + p.sum(generatedTokens) + usage,
	}
	if p.has(startTime) { // not with several API servers
		load.Run = strconv.FormatFloat(p.sum(startTime), 'f', -1, 64)
	}
	return load, nil
}

func (e *engine) queues(p page) *batonv1.Queues {
	var prealloc, transfer float64
	switch {
	case p.has(fetchesByStage):
		prealloc = p.sumOf(fetchesByStage, "stage", "waiting_to_start")
		transfer = p.sumOf(fetchesByStage, "stage", "in_progress")
	case e.info.Transport != noTransport && e.info.Role != stage.Prefill:
		// Before that gauge, such requests were counted with those that wait for a grammar or an adapter.
		transfer = p.sumOf(waitingByReason, "reason", "deferred")
	}
	return &batonv1.Queues{
		Waiting:  uint32(max(0, p.sum(waiting)-prealloc-transfer)),
		Prealloc: uint32(prealloc),
		Transfer: uint32(transfer),
	}
}

// page is some families of /metrics.
type page map[string]*dto.MetricFamily

// scrape parses only the lines of the given families, since nearly all others are histograms.
func scrape(ctx context.Context, client *driver.Client, families ...string) (page, error) {
	text, err := client.Read(ctx, driver.Request{Path: "/metrics"})
	if lacksRoute(err) {
		return nil, nil
	}
	if err != nil {
		return nil, classify(err)
	}
	var wanted bytes.Buffer
	for line := range bytes.Lines(text) {
		if end := bytes.IndexAny(line, "{ "); end > 0 && slices.Contains(families, string(line[:end])) {
			wanted.Write(line)
		}
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	p, err := parser.TextToMetricFamilies(&wanted)
	if err != nil {
		return nil, fmt.Errorf("%w to /metrics: %w", driver.ErrMalformed, err)
	}
	return p, nil
}

func (p page) series(family string) []*dto.Metric { return p[family].GetMetric() }

func (p page) has(family string) bool { return len(p.series(family)) > 0 }

func (p page) sum(family string) float64 { return p.sumOf(family, "", "") }

// sumOf adds up the series in which a label has a value.
func (p page) sumOf(family, name, value string) (sum float64) {
	for _, series := range p.series(family) {
		if label(series, name) == value {
			sum += series.GetUntyped().GetValue()
		}
	}
	return sum
}

// label is empty if the series lacks it.
func label(series *dto.Metric, name string) string {
	for _, pair := range series.GetLabel() {
		if pair.GetName() == name {
			return pair.GetValue()
		}
	}
	return ""
}
