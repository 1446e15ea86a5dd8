package metrics

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// WorkerConfig is what stays the same while a worker runs.
type WorkerConfig struct {
	Model string
	// Role is stage.Prefill or stage.Decode.
	Role stage.Role
	// Engine is set on a sidecar, whose page leaves out what cannot be known from outside an
	// engine, and the sizes that are 0 here.
	Engine *batonv1.Engine

	PageSize, ContextLength, MaxStepTokens, MaxRunningRequests int
	// FreeBytes is the device's memory that was left after start-up.
	WeightBytes, KVBytes, FreeBytes int64
	// StateBytes is the pool of recurrent state, and SnapshotInterval its tokens between
	// snapshots. A model without one has 0, which leaves those families out.
	StateBytes       int64
	SnapshotInterval int
	// SpeculativeTokens is the most tokens guessed in a step; 0 leaves those families out.
	SpeculativeTokens int
	// Grammar turns the grammar families on.
	Grammar bool
	Startup Startup

	// Snapshot is called once for each scrape. It must take constant time.
	Snapshot func() WorkerSnapshot
}

// Startup is how long a worker took to start.
type Startup struct {
	Download, Weights, KVPool, KernelCompile, GraphCapture time.Duration
	// Total is from the start of the process; what the phases leave is reported as "other".
	Total time.Duration
}

// Step is an engine step that has ended.
type Step struct {
	Duration time.Duration
	// Tokens is the size of the batch.
	Tokens, PrefillTokens, DecodeSequences int
	// PartialChunks counts the prefills that the step advanced and did not finish.
	PartialChunks int
	// Evicting is the time of the scheduling pass before the step, if that evicted pages.
	Evicting time.Duration
}

// Failure is why an attempt ended early on a worker.
type Failure string

// The failures.
const (
	BootstrapFailed Failure = "bootstrap"
	TransferFailed  Failure = "transfer"
	Aborted         Failure = "aborted"
)

// GrammarResult is how a request's grammar was obtained.
type GrammarResult string

// The results.
const (
	GrammarCompiled GrammarResult = "compiled"
	GrammarCached   GrammarResult = "cached"
	GrammarAborted  GrammarResult = "aborted"
)

// Worker records a prefill or decode worker's metrics. It is safe for concurrent use.
type Worker struct {
	*registry
	cfg    WorkerConfig
	stages stageRecorder
	recent recentRates
	batch  batchCost
	// transfers creates their series, which on a sidecar waits until its engine reports one.
	transfers sync.Once

	prefillSteps, decodeSteps, mixedSteps            prometheus.Observer
	stepTokens, tokenTime, chunks, evictions         prometheus.Observer
	forward, transferTime, transferSize, transferBPS prometheus.Observer
	compileTime, schemas, meanMask, longestMask      prometheus.Observer
	transferBytes                                    prometheus.Counter
	failures, grammars, derived                      *prometheus.CounterVec
}

// NewWorker creates every series of a worker that has finished starting.
func NewWorker(cfg WorkerConfig) *Worker {
	cfg.Model = strings.ToValidUTF8(cfg.Model, "\uFFFD")
	w := &Worker{registry: newRegistry(workerSide, slices.Concat(sharedFamilies(), workerFamilies()), nil), cfg: cfg}
	w.recent.start(time.Now())
	w.stages = newStageRecorder(w.registry)
	w.stages.start(cfg.Model, cfg.Role)
	if cfg.Role == stage.Decode {
		w.stages.start(cfg.Model, stage.Unified)
	}
	w.startAttempts()
	if cfg.Engine == nil {
		w.startSteps()
		w.transfers.Do(w.startTransfers)
	} else {
		w.startDerived()
	}
	if cfg.Grammar {
		w.startGrammar()
	}
	w.live(w.read)
	return w
}

func (w *Worker) own() prometheus.Labels {
	return prometheus.Labels{"model": w.cfg.Model, "role": string(w.cfg.Role)}
}

func (w *Worker) ownHistogram(name string) prometheus.ObserverVec {
	return w.histogram(name).MustCurryWith(w.own())
}

func (w *Worker) startSteps() {
	steps := w.ownHistogram("baton_step_duration_seconds")
	w.prefillSteps, w.decodeSteps, w.mixedSteps = steps.WithLabelValues("prefill"), steps.WithLabelValues("decode"), steps.WithLabelValues("mixed")
	w.stepTokens = w.ownHistogram("baton_step_tokens").WithLabelValues()
	w.tokenTime = w.ownHistogram("baton_prefill_token_seconds").WithLabelValues()
	w.chunks = w.ownHistogram("baton_prefill_chunk_seconds").WithLabelValues()
	w.evictions = w.ownHistogram("baton_kv_eviction_seconds").WithLabelValues()
}

func (w *Worker) startTransfers() {
	direction, other := "sent", "received"
	if w.cfg.Role == stage.Decode {
		direction, other = other, direction
	}
	bytes := w.counter("baton_kv_transfer_bytes_total").MustCurryWith(w.own())
	bytes.WithLabelValues(other)
	w.transferBytes = bytes.WithLabelValues(direction)
	w.transferTime = w.ownHistogram("baton_kv_transfer_seconds").WithLabelValues(direction)
	w.transferSize = w.ownHistogram("baton_kv_transfer_size_bytes").WithLabelValues(direction)
	w.transferBPS = w.ownHistogram("baton_kv_transfer_speed_bytes_per_second").WithLabelValues(direction)
}

func (w *Worker) startAttempts() {
	w.forward = w.ownHistogram("baton_attempt_forward_seconds").WithLabelValues()
	w.failures = w.counter("baton_attempt_failures_total").MustCurryWith(w.own())
	for _, reason := range []Failure{BootstrapFailed, TransferFailed, Aborted} {
		w.failures.WithLabelValues(string(reason))
	}
}

func (w *Worker) startDerived() {
	w.derived = w.counter("baton_stage_derived_total")
	for _, s := range w.cfg.Role.Stages() {
		w.derived.WithLabelValues(w.cfg.Model, string(w.cfg.Role), string(s))
	}
}

func (w *Worker) startGrammar() {
	w.grammars = w.counter("baton_grammar_requests_total").MustCurryWith(w.own())
	for _, result := range []GrammarResult{GrammarCompiled, GrammarCached, GrammarAborted} {
		w.grammars.WithLabelValues(string(result))
	}
	w.compileTime = w.ownHistogram("baton_grammar_compile_seconds").WithLabelValues()
	w.schemas = w.ownHistogram("baton_grammar_schemas").WithLabelValues()
	masks := w.ownHistogram("baton_grammar_mask_seconds")
	w.meanMask, w.longestMask = masks.WithLabelValues("mean"), masks.WithLabelValues("max")
}

// ObserveAttempt records all the stages of an attempt that has ended, however it ended.
func (w *Worker) ObserveAttempt(spans []stage.Span, traceID string) {
	var forward time.Duration
	for _, span := range spans {
		w.stages.observe(w.cfg.Model, span, traceID)
		if span.Derived && w.derived != nil {
			w.derived.WithLabelValues(w.cfg.Model, string(span.Role), string(span.Stage)).Inc()
		}
		if span.Stage == stage.PrefillForward || span.Stage == stage.DecodeForward {
			forward += span.Duration
		}
	}
	if forward > 0 {
		observe(w.forward, forward.Seconds(), traceID)
	}
}

// ObserveStep records a step. It allocates nothing and never blocks for long.
func (w *Worker) ObserveStep(step Step) {
	seconds := step.Duration.Seconds()
	w.stepTokens.Observe(float64(step.Tokens))
	switch {
	case step.PrefillTokens == 0:
		w.decodeSteps.Observe(seconds)
		w.batch.observe(step.DecodeSequences, seconds)
	case step.DecodeSequences == 0:
		w.prefillSteps.Observe(seconds)
	default:
		w.mixedSteps.Observe(seconds)
	}
	if step.PrefillTokens > 0 {
		w.tokenTime.Observe(seconds / float64(max(step.Tokens, step.PrefillTokens)))
	}
	for range step.PartialChunks {
		w.chunks.Observe(seconds)
	}
	if step.Evicting > 0 {
		w.evictions.Observe(step.Evicting.Seconds())
	}
}

// ObserveTransfer records a finished KV transfer, sent or received as the role implies.
// Active is the time that its bytes were really moving.
func (w *Worker) ObserveTransfer(bytes uint64, active time.Duration) {
	w.transfers.Do(w.startTransfers)
	w.transferBytes.Add(float64(bytes))
	w.transferSize.Observe(float64(bytes))
	w.transferTime.Observe(max(0, active.Seconds()))
	if bytes > 0 && active > 0 {
		w.transferBPS.Observe(float64(bytes) / active.Seconds())
	}
}

// ObserveFailure counts an attempt that ended early.
func (w *Worker) ObserveFailure(reason Failure) { w.failures.WithLabelValues(string(reason)).Inc() }

// ObserveGrammar records how a request got its grammar. The time and the number of schemas
// count only for one that was compiled.
func (w *Worker) ObserveGrammar(result GrammarResult, compile time.Duration, schemas int) {
	if !w.cfg.Grammar {
		return
	}
	w.grammars.WithLabelValues(string(result)).Inc()
	if result == GrammarCompiled {
		w.compileTime.Observe(compile.Seconds())
		w.schemas.Observe(float64(schemas))
	}
}

// ObserveMasks records the mean and the longest time that an attempt's token masks took.
func (w *Worker) ObserveMasks(mean, longest time.Duration) {
	if w.cfg.Grammar {
		w.meanMask.Observe(mean.Seconds())
		w.longestMask.Observe(longest.Seconds())
	}
}
