package diagnosis

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/internal/observe/stage"
)

// addEngines notes what attached engines can do, and whose flags the remedies must name.
func (f *facts) addEngines(workers []adminapi.Worker) {
	needing, decoders := 0, 0
	for _, w := range workers {
		if w.Model != f.model {
			continue
		}
		isDecoder := w.Role == string(stage.Decode) && w.State == adminapi.Ready
		if isDecoder {
			decoders++
		}
		if w.Engine == nil {
			continue
		}
		if isDecoder && w.Engine.NeedsPrefill {
			needing++
		}
		f.server.attach(w.Engine.Kind)
		f.noteForwarding("Every request", w.Engine.ForwardAll)
		f.noteForwarding("Every chat", w.Engine.ForwardChats)
	}
	f.needsPrefill = needing > 0 && needing == decoders
}

func (f *facts) noteForwarding(what, reason string) {
	note := fmt.Sprintf("%s for %s is forwarded as it came, and cannot fail over in mid-stream: %s.", what, f.model, strings.TrimSuffix(reason, "."))
	if reason != "" && !slices.Contains(f.notes, note) {
		f.notes = append(f.notes, note)
	}
}

// hiddenLack says what attached decode engines are short of, if a stage's time may be a wait
// for that. Engines do not say what they waited for, and fetch KV only once they have room.
func (f *facts) hiddenLack(s stage.Stage) Bottleneck {
	hiding := []stage.Stage{stage.PrefillWaiting}
	if f.split {
		hiding = []stage.Stage{stage.PrefillBootstrap, stage.PrefillTransfer, stage.DecodeTransfer, stage.DecodeWaiting}
	}
	if !f.server.attached || !slices.Contains(hiding, s) || f.decode.Workers == 0 {
		return ""
	}
	workers := float64(f.decode.Workers)
	pool, slots := f.decode.KVTokens/workers, float64(f.decode.MaxRunning)/workers
	switch {
	case f.decode.KVUsage >= fullPool, pool > 0 && f.company.tokens+f.requestTokens >= fullPool*pool:
		return DecodePages
	case slots > 0 && f.company.requests >= fullBatch*slots:
		return BatchSlots
	case f.split && f.queued[stage.DecodeWaiting] > f.decode.Running/2:
		return BatchSlots // vLLM does not tell its limit
	}
	return ""
}

// A batch counts as full if requests join it at this share of its limit. The first ones find it empty.
const fullBatch = 0.75

type batchSize struct{ requests, tokens float64 }

// meanCompany is the mean batch that requests joined, themselves included. Unlike the gauges, it
// still tells of a load that has ended.
func meanCompany(requests []adminapi.Request) (mean batchSize) {
	type run struct {
		from, to time.Time
		tokens   float64
	}
	byWorker, runs := map[string][]run{}, 0.0
	for _, r := range requests {
		at := func(seconds float64) time.Time { return r.Arrived.Add(time.Duration(seconds * float64(time.Second))) }
		for _, s := range r.Stages {
			if s.Stage == string(stage.DecodeForward) {
				tokens := float64(r.PromptTokens) + float64(r.CompletionTokens)/2
				byWorker[s.Worker] = append(byWorker[s.Worker], run{at(s.StartSeconds), at(s.StartSeconds + s.Seconds), tokens})
				runs++
			}
		}
	}
	for _, all := range byWorker {
		for _, joining := range all {
			for _, other := range all {
				if !other.from.After(joining.from) && other.to.After(joining.from) {
					mean.requests += 1 / runs
					mean.tokens += other.tokens / runs
				}
			}
		}
	}
	return mean
}
