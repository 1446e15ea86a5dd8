package standin

// Stats are an engine's gauges and totals.
type Stats struct {
	// Waiting requests need a place in the batch, for the first time or again.
	Waiting int
	// Reserving imports have no pages yet, and Importing ones wait for their KV.
	Reserving, Importing int
	// Imported is the part of Waiting whose KV has come.
	Imported int
	Running  int
	// Exporting requests have finished, and hold their pages for a reader.
	Exporting int
	// WaitingTokens and RunningTokens sum the lengths of those requests.
	WaitingTokens, RunningTokens int
	// UsedPages belong to a request, and CachedPages to the prefix cache alone.
	UsedPages, CachedPages, TotalPages int
	// UnwrittenPages are the used ones that later chunks of a prefill will write.
	UnwrittenPages int
	Totals
}

// Totals count from an engine's start.
type Totals struct {
	Steps, Finished, Aborted, Preempted int
	// A prompt's tokens are counted with its first output token, by where their KV came from.
	ComputedTokens, CachedTokens, ImportedTokens int
	GeneratedTokens                              int
}

// Stats is as of the end of the last step, since the engines update their gauges only then.
func (e *Engine) Stats() Stats {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.published
}

func (e *Engine) stats() Stats {
	load, pool := e.scheduler.Load(), e.scheduler.Usage(0)
	stats := Stats{
		Waiting:   load.Waiting + load.Retracted + len(e.arrivals),
		Reserving: load.Prealloc, Importing: load.Transfer, Imported: len(e.imported),
		Running: load.Running + load.Paused, Exporting: load.Inflight,
		WaitingTokens: load.QueuedTokens, RunningTokens: load.RunningTokens,
		UsedPages: pool.Used, CachedPages: pool.Evictable, TotalPages: e.Limits.Pages,
		Totals: e.totals,
	}
	stats.Preempted = int(e.scheduler.Counters().RetractedSequences)
	for _, j := range e.arrivals {
		stats.WaitingTokens += len(j.request.Prompt)
	}
	return stats
}
