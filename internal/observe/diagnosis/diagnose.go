package diagnosis

import (
	"github.com/baton-serving/baton/internal/observe/stage"
)

const (
	// A wait shorter than this, or than half a prefill, is the ordinary wait for the next step.
	shortestWait = 0.05
	// A KV pool counts as full from here: admission keeps some of it in reserve.
	fullPool = 0.85
)

// delay is part of the time in a stage, with what it waited for and what is to blame for that.
type delay struct {
	stage           stage.Stage
	seconds         float64
	waitedFor, root Bottleneck
}

func (f *facts) diagnose() Diagnosis {
	total := map[Bottleneck]float64{}
	longest := map[Bottleneck]delay{}
	worst := None
	for _, d := range f.delays() {
		total[d.root] += d.seconds
		if d.seconds > longest[d.root].seconds {
			longest[d.root] = d
		}
		if total[d.root] > total[worst] {
			worst = d.root
		}
	}
	switch queue := f.longestQueue(); {
	case f.paused:
		return f.explainPause()
	case f.decode.Workers == 0 && f.updatingDecode:
		return Diagnosis{Bottleneck: Updating, Model: f.model, Summary: "requests wait for a decode worker that is taking new weights"}
	case f.server.live && f.decode.Workers == 0, f.lacksPrefill():
		return f.explain(delay{stage.RouterQueue, 0, NoWorkers, NoWorkers})
	case total[worst] >= max(shortestWait, f.mean[stage.PrefillForward]/2):
		d := f.explain(longest[worst])
		d.Evidence = append(d.Evidence, runnersUp(total, worst)...)
		return d
	case f.tpotLimit > 0 && f.tpot > f.tpotLimit:
		return f.explainSlowDecode()
	case len(f.mean) == 0 && queue != "":
		// The page has queue lengths and no times.
		cause := f.usualCause(queue)
		return f.explain(delay{queue, 0, cause, cause})
	case len(f.mean) == 0 && f.requests > 0:
		return Diagnosis{Bottleneck: Idle, Model: f.model, Summary: "no stage has been timed, so there is nothing to diagnose"}
	case len(f.mean) == 0:
		return Diagnosis{Bottleneck: Idle, Model: f.model, Summary: "no request has been served yet, so there is nothing to diagnose"}
	}
	return f.explainNone()
}

// lacksPrefill reports that decode workers are ready, and can serve nothing by themselves.
func (f *facts) lacksPrefill() bool {
	return f.server.live && f.needsPrefill && f.decode.Workers > 0 && f.prefill.Workers == 0
}

// waitingStages lists the stages whose time is a delay. prefill_bootstrap and
// decode_transfer are the other worker's view of these, and count only in their absence.
func (f *facts) waitingStages() []stage.Stage {
	stages := []stage.Stage{
		stage.RouterQueue, stage.DecodePrealloc, stage.PrefillWaiting, stage.PrefillTransfer, stage.DecodeWaiting, stage.Retracted, stage.Failover,
	}
	if _, ok := f.mean[stage.DecodePrealloc]; !ok {
		stages = append(stages, stage.PrefillBootstrap)
	}
	if _, ok := f.mean[stage.PrefillTransfer]; !ok {
		stages = append(stages, stage.DecodeTransfer)
	}
	return stages
}

func (f *facts) longestQueue() (longest stage.Stage) {
	for _, s := range f.waitingStages() {
		if f.queued[s] > f.queued[longest] {
			longest = s
		}
	}
	return longest
}

func (f *facts) delays() []delay {
	var delays []delay
	add := func(s stage.Stage, seconds float64, waitedFor Bottleneck) {
		if seconds > 0 {
			delays = append(delays, delay{s, seconds, waitedFor, f.root(waitedFor)})
		}
	}
	causes := []stage.Cause{
		stage.DecodePages, stage.PrefillPages, stage.StateSlots, stage.BatchSlots, stage.PrefillCompute, stage.Link, stage.Worker,
	}
	for _, s := range f.waitingStages() {
		rest := f.mean[s]
		for _, cause := range causes {
			add(s, f.blamed[wait{s, cause}], f.bottleneck(s, cause))
			rest -= f.blamed[wait{s, cause}]
		}
		add(s, rest, f.usualCause(s))
	}
	return delays
}

func (f *facts) bottleneck(s stage.Stage, cause stage.Cause) Bottleneck {
	switch {
	case cause == stage.Worker:
		return NoWorkers
	case cause == stage.PrefillPages && !f.split:
		return DecodePages
	case cause == stage.StateSlots && s == stage.PrefillWaiting && f.split && f.mean[stage.PrefillTransfer] > f.mean[stage.PrefillForward]:
		return Link
	case (cause == stage.BatchSlots || cause == stage.StateSlots) && s == stage.PrefillWaiting && f.split:
		return PrefillCompute // a prefill worker's slots are freed by computing
	}
	return Bottleneck(cause)
}

// usualCause is for time that nothing was blamed for, which in other servers is all of it.
func (f *facts) usualCause(s stage.Stage) Bottleneck {
	if lack := f.hiddenLack(s); lack != "" {
		return lack
	}
	if f.decode.lacksState() && f.admitsToDecode(s) {
		return StateSlots
	}
	switch s {
	case stage.RouterQueue:
		if f.decode.KVUsage >= fullPool {
			return DecodePages
		}
		if f.decode.MaxRunning > 0 && f.decode.Running+f.queued[stage.DecodeWaiting] >= f.decode.MaxRunning {
			return BatchSlots
		}
	case stage.DecodePrealloc, stage.PrefillBootstrap, stage.Retracted:
		return DecodePages
	case stage.Failover:
		return NoWorkers
	case stage.PrefillTransfer:
		return Link
	case stage.DecodeTransfer:
		if f.transferSeconds > f.mean[s]/2 {
			return Link
		}
	case stage.DecodeWaiting:
		if f.server.blames {
			return DecodeCompute
		}
		return BatchSlots
	case stage.PrefillWaiting:
		if !f.server.blames && !f.split {
			return f.unsplitCause()
		}
		if !f.server.blames && f.prefill.KVUsage >= fullPool {
			return PrefillPages
		}
	}
	return PrefillCompute
}

// admitsToDecode reports that requests leave a stage only once the worker that decodes them has room.
func (f *facts) admitsToDecode(s stage.Stage) bool {
	return s == stage.RouterQueue || s == stage.DecodePrealloc || s == stage.PrefillBootstrap || s == stage.PrefillWaiting && !f.split
}

// unsplitCause guesses why another server's one queue is long. While requests wait, the
// gauges tell; afterwards only the counters do.
func (f *facts) unsplitCause() Bottleneck {
	perWorker := ratio(f.decode.KVTokens, float64(f.decode.Workers))
	share := ratio(f.requestTokens, perWorker)
	switch {
	case f.queued[stage.PrefillWaiting] > 0 && f.decode.KVUsage+share >= fullPool,
		f.retractions > f.requests/100,
		(f.batch+1)*share >= 2.0/3,
		f.batch == 0 && f.queued[stage.PrefillWaiting] == 0 && share >= 1.0/8:
		return DecodePages
	case f.mean[stage.DecodeForward] > 0 && f.prefillShare() < 0.5:
		return BatchSlots
	}
	return PrefillCompute
}

// prefillShare estimates how much of an unsplit worker's time goes to prefill: requests
// take turns at prefill, but share their decode steps with the whole batch.
func (f *facts) prefillShare() float64 {
	prefill := f.mean[stage.PrefillForward] * max(1, f.batch)
	return ratio(prefill, f.mean[stage.PrefillForward]+f.mean[stage.DecodeForward])
}

// root looks behind a shortage of pages or slots at what their holders are doing. A slow link or a
// long prefill queue fills the decode pools too, and more pages would mend neither.
func (f *facts) root(waitedFor Bottleneck) Bottleneck {
	queue, forward, link := f.mean[stage.PrefillWaiting], f.mean[stage.PrefillForward], f.mean[stage.PrefillTransfer]
	held := queue + forward + link + f.mean[stage.DecodeWaiting] + f.mean[stage.DecodeForward]
	onDecode := f.split && (waitedFor == DecodePages || waitedFor == StateSlots || waitedFor == BatchSlots) && f.mean[stage.DecodeForward] > 0
	switch {
	case waitedFor == PrefillPages && link > forward, onDecode && link > held/2:
		return Link
	case onDecode && queue+forward > held/2 && queue > forward/2:
		return PrefillCompute
	}
	return waitedFor
}
