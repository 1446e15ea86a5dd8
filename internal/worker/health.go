package worker

import (
	"context"
	"time"

	"github.com/baton-serving/baton/internal/engine"
)

const checksPerStallTimeout = 10

// stallDetector counts checks rather than time, so a process that was itself suspended
// does not wake up to blame its engine.
type stallDetector struct {
	progress uint64
	idle     int
}

func (d *stallDetector) check(stats *engine.Stats) (stalled bool) {
	if busy := stats.Stepping || stats.Running > 0; !busy || stats.Progress != d.progress {
		d.progress, d.idle = stats.Progress, 0
		return false
	}
	d.idle++
	return d.idle >= checksPerStallTimeout
}

// watchProgress takes the worker out of service for as long as its engine is stuck.
func (w *Worker) watchProgress(ctx context.Context) {
	ticker := time.NewTicker(max(w.cfg.StallTimeout/checksPerStallTimeout, time.Millisecond))
	defer ticker.Stop()
	var detector stallDetector
	for was := false; ; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		stats := w.Engine.Stats()
		stalled := detector.check(&stats)
		if stalled == was {
			continue
		}
		was = stalled
		ended := w.SetStalled(stalled)
		if stalled {
			w.Log.Error("the engine makes no progress", "for", w.cfg.StallTimeout, "attempts", ended)
		} else {
			w.Log.Info("the engine has recovered")
		}
	}
}
