package sim

import (
	"time"

	"github.com/baton-serving/baton/internal/devicemodel"
	"github.com/baton-serving/baton/internal/engine/scheduler"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// layers is the number of pieces in which a step's KV becomes ready to send.
const layers = 32

// transfer is the progress of one request's KV.
type transfer struct {
	granted bool
	// sent is the position up to which the decode worker has the KV, or will at done.
	sent         int
	done, active time.Duration
	bytes        uint64
}

// sendKV queues what the step that just ended has written. The bytes started to flow with
// its first layer, behind whatever else either worker's link was moving.
func (w *worker) sendKV(r *request, entry scheduler.Entry) {
	s, t := w.sim, &r.transfer
	end := entry.Start + entry.Len
	tokens := max(0, end-t.sent)
	t.sent, t.bytes = max(t.sent, end), t.bytes+uint64(tokens)*s.cfg.Profile.KVBytesPerToken
	if moving := devicemodel.LinkTime(&s.cfg.Profile, tokens); moving > 0 {
		free := max(s.Now()-w.stepTime+w.stepTime/layers, w.linkFree, r.decode.linkFree) + moving
		w.linkFree, r.decode.linkFree = free, free
		t.done, t.active = max(free, s.Now()+moving/layers), t.active+moving
	}
	if entry.Samples {
		s.At(max(t.done, s.Now())+r.hop(), func() { w.handOff(r) })
	}
}

func (w *worker) handOff(r *request) {
	w.scheduler.Remove(&r.onPrefill)
	w.wake()
	r.decode.scheduler.Commit(&r.onDecode)
	r.decode.endIfComplete(r)
	r.decode.wake()
	r.router.placer.Transferred(w.sim.Now(), r.id, &batonv1.Transfer{Bytes: r.transfer.bytes, ActiveNanos: int64(r.transfer.active)})
	r.router.placer.PrefillEnded(w.sim.Now(), r.id)
}
