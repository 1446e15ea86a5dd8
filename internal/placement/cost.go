package placement

import (
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

const (
	// workerSpeedSteps is the short memory of one worker's prefill model.
	workerSpeedSteps = 4
	// minPrefillShare is the least part of a mixed step that is put down to its prompt tokens.
	minPrefillShare = 1.0 / 8
	// prefillShareMemory is in seconds of steps.
	prefillShareMemory = 10
)

// learnStep teaches a finished step to the worker's models and to the fleet's.
func (w *worker) learnStep(now float64, step *batonv1.StepReport) {
	seconds := stepSeconds(step)
	if seconds <= 0 {
		return
	}
	whole, onlinePrefill := seconds, 0.0
	batch := decodeOf(step)
	switch {
	case step.GetPrefillTokens() > 0:
		size := w.prefillIn(step)
		seconds = max(seconds-w.decodeCosts().addedSeconds(batch), seconds*minPrefillShare)
		w.prefill.learn(now, size, seconds)
		w.stats.prefill.learn(now, size, seconds)
		onlinePrefill = seconds * (1 - min(1, float64(step.GetOfflinePrefillTokens())/size.tokens))
	case step.GetDecodeSequences() > 0:
		w.decode.learn(now, batch, seconds)
		w.stats.decode.learn(now, batch, seconds)
	}
	w.prefillShare += (onlinePrefill/whole - w.prefillShare) * min(1, whole/prefillShareMemory)
}

func stepSeconds(step *batonv1.StepReport) float64 { return float64(step.GetDurationNanos()) / 1e9 }

// prefillModel is the worker's own, or the fleet's until the worker has been measured.
func (w *worker) prefillModel() *prefillModel {
	if w.prefill.measured() {
		return &w.prefill
	}
	return &w.stats.prefill
}

// decodeModel is the worker's own, or the fleet's until the worker has been measured.
func (w *worker) decodeModel() *decodeModel {
	if w.decode.measured() {
		return &w.decode
	}
	return &w.stats.decode
}

func (w *worker) prefillCosts() prefillCosts { return w.prefillModel().costs() }

func (w *worker) decodeCosts() decodeCosts { return w.decodeModel().costs() }

// prefillTime is the time to compute a prompt between two positions. On a decode worker
// each chunk shares its step with the running streams.
func (w *worker) prefillTime(from, to int) float64 {
	costs := w.prefillCosts()
	if w.Role == stage.Decode {
		costs.step += w.decodeCosts().addedSeconds(w.running())
	}
	return costs.seconds(prefillBetween(from, to, w.chunkTokens()))
}

// timeToFirstToken predicts the time from dispatching r here to its first token, but for a handoff.
func (w *worker) timeToFirstToken(now float64, r *request, cached int) float64 {
	wait := w.queueingFor(now, r, cached).seconds() + w.offlineStepLeft()
	if wait == 0 && w.Role == stage.Decode && w.running().sequences > 0 {
		// On average, the decode step that is under way is half done.
		wait = w.stepTime() / 2
	}
	// The handshake runs while the worker is busy.
	return max(wait, w.overhead.value) + w.prefillTime(cached, r.Tokens)
}

// running is the batch as of the last report.
func (w *worker) running() decodeBatch {
	return decodeBatch{
		sequences: float64(w.reported.running + w.offline.reported.running),
		context:   float64(w.reported.runningTokens + w.offline.reported.runningTokens),
	}
}

// batch is the worker's decode batch once all that was placed here is running, offline work included.
func (w *worker) batch() decodeBatch { return w.load.batch().plus(w.offline.batch()) }

// stepTime predicts a decode step here, and stepTimeWith one that r has joined.
func (w *worker) stepTime() float64 { return w.decodeCosts().seconds(w.batch()) }

func (w *worker) stepTimeWith(r *request) float64 { return w.decodeCosts().seconds(w.batch().with(r)) }
