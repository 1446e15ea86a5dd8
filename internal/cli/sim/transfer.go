package sim

import (
	"time"

	"github.com/baton-serving/baton/internal/devicemodel"
	"github.com/baton-serving/baton/internal/engine/scheduler"
)

// transfer is the progress of one request's KV.
type transfer struct {
	granted bool
	// sent is the position up to which the decode worker has the KV, or will at done.
	sent         int
	done, active time.Duration
	bytes        uint64
}

// grant opens r's transfer and reports so, if q has just been given the pages for it.
func (w *worker) grant(r *request, q *scheduler.Sequence) bool {
	if q.State() != scheduler.Transfer || r.transfer.granted {
		return false
	}
	first, _ := q.Lacking(0)
	r.transfer = transfer{granted: true, sent: first * w.sim.pageSize}
	return true
}

// moveKV sends the KV up to a position, from a time on and behind whatever else either worker's
// link is moving. It returns how long the links are taken.
func (r *request) moveKV(end int, from time.Duration) time.Duration {
	p, t := &r.router.sim.cfg.Profile, &r.transfer
	tokens := max(0, end-t.sent)
	t.sent += tokens
	moving := devicemodel.LinkTime(p, tokens)
	r.move(uint64(tokens)*p.KVBytesPerToken, from, moving)
	return moving
}

// moveState sends any recurrent state, which is whole only when the prefill has ended.
func (r *request) moveState() {
	s := r.router.sim
	r.move(s.cfg.Profile.StateBytes, max(s.Now(), r.transfer.done), devicemodel.StateTime(&s.cfg.Profile))
}

func (r *request) move(bytes uint64, from, moving time.Duration) {
	t := &r.transfer
	t.bytes += bytes
	if moving > 0 {
		t.done = max(from, r.prefill.linkFree, r.decode.linkFree) + moving
		t.active += moving
		r.prefill.linkFree, r.decode.linkFree = t.done, t.done
	}
}
