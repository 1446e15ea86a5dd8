package metrics

import (
	"math"
	"sync"
	"time"
)

// recentRates turns counters into the rate gauges that SGLang's users expect. A rate
// reaches back to an earlier scrape, at least minRateWindow ago, so that two scrapers that
// arrive together do not shrink each other's window to nothing.
type recentRates struct {
	mu           sync.Mutex
	started      time.Time
	older, newer checkpoint
	idle         time.Duration
}

const minRateWindow = 2 * time.Second

type checkpoint struct {
	at                          time.Time
	busy                        time.Duration
	generated, computed, cached uint64
}

type rates struct {
	idle                                time.Duration
	forward, tokensPerSecond, cacheHits float64
}

func (r *recentRates) start(now time.Time) { r.started, r.older.at, r.newer.at = now, now, now }

func (r *recentRates) update(at time.Time, s *WorkerSnapshot) rates {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := checkpoint{at, s.Busy, s.GeneratedTokens, s.ComputedTokens, s.CachedTokens}
	if at.Sub(r.newer.at) >= minRateWindow {
		r.older, r.newer = r.newer, now
	}
	// Busy grows when a step ends, so the remainder can shrink; a counter must not.
	r.idle = max(r.idle, at.Sub(r.started)-s.Busy-s.Scheduling)
	if s.Running == 0 {
		return rates{idle: r.idle}
	}
	then := r.older
	seconds := at.Sub(then.at).Seconds()
	since := func(now, then uint64) float64 { return max(0, float64(now)-float64(then)) }
	cached := since(now.cached, then.cached)
	return rates{
		idle:            r.idle,
		forward:         min(1, ratio(max(0, now.busy-then.busy).Seconds(), seconds)),
		tokensPerSecond: ratio(since(now.generated, then.generated), seconds),
		cacheHits:       ratio(cached, cached+since(now.computed, then.computed)),
	}
}

// batchCost fits step time = fixed + each × sequences to the recent decode steps.
type batchCost struct {
	mu sync.Mutex
	// Decaying sums for a least-squares line.
	n, x, y, xx, xy float64
}

func (c *batchCost) observe(sequences int, seconds float64) {
	const keep = 0.999
	x := float64(sequences)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.n, c.x, c.y = keep*c.n+1, keep*c.x+x, keep*c.y+seconds
	c.xx, c.xy = keep*c.xx+x*x, keep*c.xy+x*seconds
}

// largest is the largest batch, from 1 to limit, whose step takes no longer than tpot.
func (c *batchCost) largest(tpot time.Duration, limit int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if tpot <= 0 || c.x == 0 || c.y == 0 {
		return limit
	}
	meanX, meanY := c.x/c.n, c.y/c.n
	// Until batches of several sizes have been seen, assume the worst: no fixed cost.
	each := meanY / meanX
	if variance := c.xx/c.n - meanX*meanX; variance > 0.05 {
		each = min(each, max(each/1000, (c.xy/c.n-meanX*meanY)/variance))
	}
	fits := math.Floor(meanX + (tpot.Seconds()-meanY)/each + 1e-6)
	return int(max(1, min(fits, float64(limit))))
}

// tailDetector finds the values past the 99.9th percentile of those before them. It counts
// them in buckets 2% wide, and halves the counts now and then to follow the load.
type tailDetector struct {
	mu     sync.Mutex
	counts [1024]uint32
	total  uint32
}

func (d *tailDetector) observe(value time.Duration) (straggler bool) {
	const warmUp, horizon = 1000, 200_000
	bucket := min(int(math.Log1p(max(0, float64(value)/float64(10*time.Microsecond)))/math.Log(1.02)), len(d.counts)-1)
	d.mu.Lock()
	defer d.mu.Unlock()
	var asSlow uint32
	for _, count := range d.counts[bucket:] {
		asSlow += count
	}
	straggler = d.total >= warmUp && asSlow <= d.total/1000
	d.counts[bucket]++
	if d.total++; d.total == horizon {
		d.total = 0
		for i := range d.counts {
			d.counts[i] /= 2
			d.total += d.counts[i]
		}
	}
	return straggler
}
