package placement

import (
	"math"
	"time"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

const (
	// demandMemory is the time, in seconds, over which demand is averaged, and within which
	// the queue should be worked off.
	demandMemory = 15
	// fadeInterval spares an exponential for each step.
	fadeInterval = demandMemory / 100.0
	// targetUtilization leaves room for bursts.
	targetUtilization = 0.8
	maxDesired        = 1e6
)

// demand is the recent online work that the fleet did, for any router, or that this one refused.
type demand struct {
	// prefill and decodeTokens are sums that fade with demandMemory, as of the time updated.
	prefill      prefillSize
	decodeTokens float64
	updated      float64
	// split says that there has been a prefill worker.
	split bool
}

func (d *demand) fade(now float64) {
	if now-d.updated < fadeInterval {
		return
	}
	keep := math.Exp((d.updated - now) / demandMemory)
	d.updated = now
	d.prefill.steps *= keep
	d.prefill.tokens *= keep
	d.prefill.pairs *= keep
	d.decodeTokens *= keep
}

func (d *demand) add(now float64, prefill prefillSize, decodeTokens float64) {
	d.fade(now)
	d.prefill.steps += prefill.steps
	d.prefill.tokens += prefill.tokens
	d.prefill.pairs += prefill.pairs
	d.decodeTokens += decodeTokens
}

func (d *demand) addStep(now float64, w *worker, step *batonv1.StepReport) {
	all := w.prefillIn(step)
	tokens := max(0, all.tokens-float64(step.GetOfflinePrefillTokens()))
	online := prefillSize{steps: min(tokens, all.steps), tokens: tokens, pairs: max(0, all.pairs-float64(step.GetOfflinePrefillPairs()))}
	generated, offline := w.tokensIn(step)
	d.add(now, online, float64(max(0, generated-offline)))
}

// addRequest counts the work that a request would be, if it ran. A prompt that is far out of
// the ordinary counts in full only once it is computed.
func (d *demand) addRequest(now float64, r *request, stats *fleetStats) {
	prefill, _ := stats.clippedPrefill(r)
	// The first token comes from the prefill.
	d.add(now, prefill, max(0, min(stats.answers.mean, float64(r.MaxNewTokens-1))))
}

// showsDemand reports that more workers would have spared a refusal, under the router's own limits.
func (s *fleetStats) showsDemand(r *request, reason Reason) bool {
	switch reason {
	case MissTTFT:
		return !tighter(r.SLO.TTFT, s.slo.TTFT) && s.work(r) <= r.SLO.TTFT.Seconds()
	case MissTPOT:
		return !s.hasTighterTPOT(r) && s.decode.costs().seconds(singleSequence(float64(r.Tokens))) <= r.SLO.TPOT.Seconds()
	}
	return true
}

// Desired is the number of workers of each role that the online demand calls for. It counts
// work, not queues: the work done, held and refused. Prompts that decode workers compute count
// for prefill, unless the cluster has never had a prefill worker. A pause leaves it as it was.
func (p *Placer) Desired(now time.Duration) (prefill, decode int) {
	at := now.Seconds()
	if p.pause.on {
		at = p.pause.from
	}
	d := p.demand
	d.fade(at)
	for _, t := range p.online.teams {
		for _, r := range t.held {
			if !r.aside && !p.pause.touches(r.Arrived.Seconds()) {
				d.addRequest(at, r, &p.stats)
			}
		}
	}

	// Each load is in fully busy workers.
	prefillLoad := p.stats.prefill.costs().seconds(d.prefill) / demandMemory
	decodeLoad := 0.0
	if len(p.decodes) > 0 {
		decodeLoad = d.decodeTokens / demandMemory / p.decodeThroughput()
	}
	if !d.split {
		return 0, workersFor(prefillLoad + decodeLoad)
	}
	return workersFor(prefillLoad), workersFor(decodeLoad)
}

func workersFor(load float64) int {
	return int(min(max(1, math.Ceil(load/targetUtilization)), maxDesired))
}

// decodeThroughput is the tokens a second of the average decode worker, at the largest
// batch that its slots, its pages and the TPOT limit allow.
func (p *Placer) decodeThroughput() float64 {
	context := p.stats.meanPromptTokens + p.stats.answers.mean
	limit := p.stats.slo.TPOT.Seconds()
	var sum float64
	for _, w := range p.decodes {
		costs := w.decodeCosts()
		perSequence := costs.addedSeconds(singleSequence(context))
		sequences := min(float64(w.slots()), float64(w.Capacity.GetKvTokens())/context)
		if limit > costs.step+perSequence {
			sequences = min(sequences, (limit-costs.step)/perSequence)
		}
		sequences = max(sequences, 1)
		sum += sequences / (costs.step + sequences*perSequence)
	}
	return sum / float64(len(p.decodes))
}
