package cpu

// prefetchRow asks for some columns of the row one block after a segment's token. A head's columns are
// too short a run for the processor to foresee.
func (j *recurJob) prefetchRow(g *grid, s *segment, token, first, count int) {
	if s.block+s.first+token+scanBlock < s.Start+s.Len {
		j.kernels.Prefetch(bytesOf(g.row(s.row + token + scanBlock)[first:][:count]))
	}
}

// prefetchValueHead asks for the small parts of a head's state, which a decode step would wait for one by one.
func (j *recurJob) prefetchValueHead(s *segment, head int) {
	const start = 256 // of S, until its product prefetches for itself
	state := j.pool.valueHead(j.layer.Layer, s.State.Slot, head)
	j.prefetchHistory(state.history, s, j.ValueDim)
	j.kernels.Prefetch(bytesOf(state.base[:min(len(state.base), start)]))
	j.kernels.Prefetch(bytesOf(state.block[:s.end*j.ValueDim]))
	j.kernels.Prefetch(bytesOf(state.decays))
}

func (j *recurJob) prefetchHistory(history []float32, s *segment, count int) {
	j.kernels.Prefetch(bytesOf(history[s.first*count : (j.ConvWidth-1+s.end)*count]))
}
