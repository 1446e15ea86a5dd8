package placement

import (
	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/internal/placement/profile"
)

// Profile returns the learnt costs of the workers, averaged over the long memory. A cost
// that has been measured on no worker is 0.
func (p *Placer) Profile() profile.Profile {
	out := profile.Profile{Version: profile.Version, Prefill: profiles(p.prefills), Decode: profiles(p.decodes)}
	if len(p.decodes) > 0 {
		out.KVBytesPerToken = p.decodes[0].KVBytesPerToken
		out.StateBytes = p.decodes[0].StateBytes
		out.Engine = p.engineProfile()
	}
	if l := p.stats.link; l.seconds > 0 && out.KVBytesPerToken > 0 {
		out.LinkBytesPerSecond = l.bytes / l.seconds
	} else {
		out.LinkSecondsPerToken = p.stats.handoff.longRun[handoffTokenTerm]
	}
	return out
}

// engineProfile is nil for Baton's own workers. Engines that are not split say nothing of their
// handoff, so they are given the usual one of their kind.
func (p *Placer) engineProfile() *profile.Engine {
	told := p.decodes[0].Engine
	if told == nil {
		return nil
	}
	if usual := profile.EngineOfKind(told.GetKind()); usual != nil && !p.demand.split {
		return usual
	}
	return &profile.Engine{Kind: told.GetKind(), SerialHandoff: told.GetSerialHandoff(), NeedsPrefill: told.GetNeedsPrefill()}
}

func profiles(workers []*worker) []profile.Worker {
	out := make([]profile.Worker, len(workers))
	for i, w := range workers {
		out[i] = w.profile()
	}
	return out
}

func (w *worker) profile() profile.Worker {
	prefill := w.prefillModel().longRunCosts()
	decode := w.decodeModel().longRunCosts()
	request := w.overhead.value
	if w.attached() && w.Role == stage.Prefill {
		request = w.stats.handoff.longRun[handoffFixedTerm]
	}
	return profile.Worker{
		ID:                 w.ID,
		PageSize:           int(w.Capacity.GetPageSize()),
		KVTokens:           int(w.Capacity.GetKvTokens()),
		MaxSequenceTokens:  int(w.Capacity.GetMaxSequenceTokens()),
		ChunkTokens:        w.chunkTokens(),
		MaxRunningRequests: int(w.Capacity.GetMaxRunningRequests()),
		StateSlots:         w.stateSlots(),
		SnapshotInterval:   int(w.Capacity.GetSnapshotInterval()),
		Seconds: profile.Costs{
			Request:        request,
			PrefillStep:    prefill.step,
			PrefillToken:   prefill.token,
			PrefillPair:    prefill.pair,
			DecodeStep:     decode.step,
			DecodeSequence: decode.sequence,
			ContextToken:   decode.context,
		},
	}
}
