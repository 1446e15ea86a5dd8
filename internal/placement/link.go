package placement

import batonv1 "github.com/baton-serving/baton/proto/baton/v1"

const (
	// linkMemory is how long, in seconds, a transfer is remembered. After that, a link that
	// was avoided for being slow is tried again.
	linkMemory = 20
	// Each transfer keeps this share of the earlier ones, for one pair of workers and for the fleet.
	pairLinkKeep  = 0.7
	fleetLinkKeep = 0.98
)

// link has fading sums over the recent KV transfers. Both are positive after the first.
type link struct {
	bytes, seconds float64
	// updated is the time of the last transfer.
	updated float64
}

func (l link) stale(now float64) bool { return now-l.updated > linkMemory }

func (l link) with(now float64, transfer *batonv1.Transfer, keep float64) link {
	if l.stale(now) {
		keep = 0
	}
	return link{
		bytes:   keep*l.bytes + float64(transfer.GetBytes()),
		seconds: keep*l.seconds + float64(transfer.GetActiveNanos())/1e9,
		updated: now,
	}
}

func (w *worker) learnLink(now float64, from *worker, transfer *batonv1.Transfer) {
	if transfer.GetBytes() > 0 && transfer.GetActiveNanos() > 0 {
		w.links[from] = w.links[from].with(now, transfer, pairLinkKeep)
		w.stats.link = w.stats.link.with(now, transfer, fleetLinkKeep)
	}
}

// transferTail predicts how long after its first token r's KV is complete here. Bytes move
// while the prefill computes, except those of recurrent state. A link that is unknown is taken to keep up.
func (w *worker) transferTail(now float64, r *request, from *worker, computeTime float64) float64 {
	l, known := w.links[from]
	if !known || l.stale(now) {
		return 0
	}
	perByte := l.seconds / l.bytes
	kvBytes := float64(r.Tokens-w.heldTokens(r)) * float64(w.KVBytesPerToken)
	return max(0, kvBytes*perByte-computeTime) + float64(w.StateBytes)*perByte
}
