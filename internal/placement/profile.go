package placement

import "github.com/baton-serving/baton/internal/placement/profile"

// Profile returns the learnt costs of the workers, averaged over the long memory. A cost
// that has been measured on no worker is 0.
func (p *Placer) Profile() profile.Profile {
	out := profile.Profile{Version: profile.Version, Prefill: profiles(p.prefills), Decode: profiles(p.decodes)}
	if len(p.decodes) > 0 {
		out.KVBytesPerToken = p.decodes[0].KVBytesPerToken
	}
	if l := p.fleet.link; l.seconds > 0 {
		out.LinkBytesPerSecond = l.bytes / l.seconds
	}
	return out
}

func profiles(workers []*worker) []profile.Worker {
	out := make([]profile.Worker, len(workers))
	for i, w := range workers {
		prefill, decode := w.prefill.average(&w.fleet.prefill), w.decode.average(&w.fleet.decode)
		out[i] = profile.Worker{
			ID: w.ID, PageSize: int(w.Capacity.GetPageSize()), KVTokens: int(w.Capacity.GetKvTokens()),
			MaxSequenceTokens: int(w.Capacity.GetMaxSequenceTokens()), ChunkTokens: w.chunkTokens(),
			MaxRunningRequests: int(w.Capacity.GetMaxRunningRequests()),
			Seconds: profile.Costs{
				Request: w.overhead.value, PrefillStep: prefill[0], PrefillToken: prefill[1], PrefillPair: prefill[2],
				DecodeStep: decode[0], DecodeSequence: decode[1], ContextToken: decode[2],
			},
		}
	}
	return out
}

func (f *fit) average(standIn *fit) terms {
	if f.measured() {
		return f.shape
	}
	return standIn.shape
}
