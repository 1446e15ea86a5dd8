package page

import (
	"maps"
	"math"
	"slices"
	"strconv"
)

// Histogram is the sum of some series of a histogram family.
type Histogram struct {
	Count, Sum float64
	// Below maps each finite bound to the number of values at or under it.
	Below map[float64]float64
}

// Histogram adds up a family's series that meet every condition, as for Select.
func (p Page) Histogram(name string, where ...string) Histogram {
	h := Histogram{Count: p.Sum(name+"_count", where...), Sum: p.Sum(name+"_sum", where...), Below: map[float64]float64{}}
	for _, s := range p.Select(name+"_bucket", where...) {
		if bound, err := strconv.ParseFloat(s.Labels["le"], 64); err == nil && !math.IsInf(bound, 0) && !math.IsNaN(bound) {
			h.Below[bound] += s.Value
		}
	}
	return h
}

// Mean is 0 for an empty histogram.
func (h Histogram) Mean() float64 {
	if h.Count <= 0 {
		return 0
	}
	return h.Sum / h.Count
}

// Quantile interpolates within a bucket, as Prometheus does. The mean bounds every quantile
// (Markov's inequality), which matters when all the values lie low in a wide first bucket.
func (h Histogram) Quantile(q float64) float64 {
	if h.Count <= 0 {
		return 0
	}
	rank := q * h.Count
	var lower, under float64
	for _, bound := range slices.Sorted(maps.Keys(h.Below)) {
		if count := h.Below[bound]; count >= rank && count > under {
			return min(h.Sum, h.Mean()/(1-q), lower+(bound-lower)*(rank-under)/(count-under))
		}
		lower, under = bound, h.Below[bound]
	}
	return max(lower, h.Mean())
}
