package placement

// maxPlannedPerPause is how many requests the passes of one maxPause may plan between them.
const maxPlannedPerPause = 4096

// pacer bounds the time that passes take. A short queue gets a pass for every event that calls
// for one, and a long queue a few in each maxPause, however many events a client causes.
type pacer struct {
	// planned counts the requests in the passes of the period that ends at until.
	planned int
	until   float64
}

// allow reports whether a pass over that many requests may run now, and if so counts it.
func (p *pacer) allow(now float64, requests int) bool {
	if now >= p.until {
		*p = pacer{until: now + maxPause.Seconds()}
	}
	if p.planned >= maxPlannedPerPause {
		return false
	}
	p.planned += requests
	return true
}
