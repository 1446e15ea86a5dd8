package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/baton-serving/baton/internal/observe/stage"
)

// causes lists what a stage can wait for.
func causes(s stage.Stage) []stage.Cause {
	switch s {
	case stage.RouterQueue:
		return []stage.Cause{stage.PrefillCompute, stage.DecodePages, stage.StateSlots, stage.BatchSlots, stage.Link, stage.Worker}
	case stage.PrefillBootstrap:
		return []stage.Cause{stage.Handshake}
	case stage.PrefillWaiting:
		return []stage.Cause{stage.BatchBudget, stage.BatchSlots, stage.PrefillPages, stage.DecodePages, stage.StateSlots}
	case stage.PrefillTransfer:
		return []stage.Cause{stage.Link}
	case stage.DecodePrealloc, stage.Retracted:
		return []stage.Cause{stage.DecodePages, stage.StateSlots}
	case stage.DecodeTransfer:
		return []stage.Cause{stage.PrefillCompute, stage.Link}
	case stage.DecodeWaiting:
		return []stage.Cause{stage.BatchBudget, stage.BatchSlots}
	case stage.Paused:
		return []stage.Cause{stage.Operator}
	}
	return nil
}

// stageRecorder feeds the stage families from timelines.
type stageRecorder struct {
	durations *prometheus.HistogramVec
	waits     *prometheus.CounterVec
}

func newStageRecorder(r *registry) stageRecorder {
	return stageRecorder{r.histogram("baton_stage_duration_seconds"), r.counter("baton_stage_wait_seconds_total")}
}

// start creates a role's series at zero.
func (r stageRecorder) start(model string, role stage.Role) {
	for _, s := range role.Stages() {
		r.durations.WithLabelValues(model, string(role), string(s))
		for _, cause := range causes(s) {
			r.waits.WithLabelValues(model, string(role), string(s), string(cause))
		}
	}
}

func (r stageRecorder) observe(model string, span stage.Span, traceID string) {
	seconds := max(0, span.Duration.Seconds())
	observe(r.durations.WithLabelValues(model, string(span.Role), string(span.Stage)), seconds, traceID)
	if span.WaitedFor != "" {
		r.waits.WithLabelValues(model, string(span.Role), string(span.Stage), string(span.WaitedFor)).Add(seconds)
	}
}
