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
	// targetUtilization leaves room for bursts.
	targetUtilization = 0.8
)

// demand is the recent work that the fleet did, for any router, or that this one refused.
type demand struct {
	// prefill and decodeTokens are sums that fade with demandMemory.
	prefill      terms
	decodeTokens float64
	updated      float64
	// split says that there has been a prefill worker.
	split bool
}

func (d *demand) fade(now float64) {
	if now-d.updated < demandMemory/100.0 {
		return
	}
	keep := math.Exp((d.updated - now) / demandMemory)
	d.updated, d.decodeTokens = now, keep*d.decodeTokens
	for i := range d.prefill {
		d.prefill[i] *= keep
	}
}

func (d *demand) add(now float64, prefill terms, decodeTokens float64) {
	d.fade(now)
	d.decodeTokens += decodeTokens
	for i := range prefill {
		d.prefill[i] += prefill[i]
	}
}

func (d *demand) served(now float64, step *batonv1.StepReport) {
	tokens := float64(step.GetPrefillTokens())
	d.add(now, terms{min(tokens, 1), tokens, float64(step.GetPrefillPairs())}, float64(step.GetDecodeSequences()))
}

func (d *demand) unserved(now float64, r *request, f *fleet) {
	d.add(now, prefillSizes(r.bestCached, r.Tokens, f.chunkTokens), min(f.lengths.mean, float64(r.MaxNewTokens-1)))
}

// Desired is the number of workers of each role that the demand calls for. It counts work,
// not queues: the work done, held and refused. Prompts that decode workers compute count
// for prefill, unless the cluster has never had a prefill worker.
func (p *Placer) Desired(now time.Duration) (prefill, decode int) {
	d := p.demand
	d.fade(now.Seconds())
	// The queue is counted as average requests, so that the cost does not depend on its length.
	held := float64(len(p.held))
	prefillLoad := (p.fleet.prefill.current.dot(d.prefill) + held*p.fleet.prefill.current.dot(p.fleet.prompt)) / demandMemory
	decodeLoad := 0.0
	if len(p.decodes) > 0 {
		decodeLoad = (d.decodeTokens + held*p.fleet.lengths.mean) / demandMemory / p.decodeThroughput()
	}
	workers := func(load float64) int { return int(min(max(1, math.Ceil(load/targetUtilization)), 1e6)) }
	if !d.split {
		return 0, workers(prefillLoad + decodeLoad)
	}
	return workers(prefillLoad), workers(decodeLoad)
}

// decodeThroughput is the tokens a second of the average decode worker, at the largest
// batch that its slots, its pages and the TPOT limit allow.
func (p *Placer) decodeThroughput() (sum float64) {
	context := p.fleet.promptTokens + p.fleet.lengths.mean
	for _, w := range p.decodes {
		costs := w.decodeCosts()
		perSequence := costs.dot(terms{0, 1, context})
		batch := min(float64(w.Capacity.GetMaxRunningRequests()), float64(w.Capacity.GetKvTokens())/context)
		if p.fleet.tpot > costs[0]+perSequence {
			batch = min(batch, (p.fleet.tpot-costs[0])/perSequence)
		}
		batch = max(batch, 1)
		sum += batch / (costs[0] + batch*perSequence)
	}
	return sum / float64(len(p.decodes))
}
