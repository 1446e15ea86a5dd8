package sim

import (
	"math"
	"slices"

	"github.com/baton-serving/baton/internal/placement"
)

// Summary describes a replay. Shares are of all requests, and times are in seconds.
type Summary struct {
	Attainment float64 `json:"attainment"`
	Refused    float64 `json:"refused_share"`
	// TooLong requests fit on no worker.
	TooLong      float64 `json:"too_long_share"`
	LateTTFT     float64 `json:"ttft_miss_share"`
	LateTPOT     float64 `json:"tpot_miss_share"`
	LocalPrefill float64 `json:"local_prefill_share"`
	// CacheHit is a share of the prompt tokens of finished requests.
	CacheHit float64     `json:"cache_hit_share"`
	TTFT     Percentiles `json:"ttft_seconds"`
	TPOT     Percentiles `json:"tpot_seconds"`
	// PredictionError is that of TTFT, relative to the true one.
	PredictionError Percentiles `json:"prediction_error"`
	// Misses shows who pays for the goodput.
	Misses []LengthClass `json:"misses_by_prompt_length"`
}

// Percentiles are over the finished requests.
type Percentiles struct {
	Mean float64 `json:"mean"`
	P50  float64 `json:"p50"`
	P90  float64 `json:"p90"`
	P99  float64 `json:"p99"`
}

// LengthClass is the requests whose prompts have from MinTokens to MaxTokens tokens.
type LengthClass struct {
	MinTokens int     `json:"min_tokens"`
	MaxTokens int     `json:"max_tokens"`
	Requests  int     `json:"requests"`
	Missed    float64 `json:"miss_share"`
}

// Summarize describes outcomes, of which there must be some.
func Summarize(outcomes []Outcome, slo placement.SLO) Summary {
	share := func(test func(Outcome) bool) float64 { return shareOf(outcomes, test) }
	s := Summary{
		Attainment:   share(func(o Outcome) bool { return o.Met(slo) }),
		Refused:      share(func(o Outcome) bool { return !o.Finished && !o.TooLong }),
		TooLong:      share(func(o Outcome) bool { return o.TooLong }),
		LateTTFT:     share(func(o Outcome) bool { return o.Finished && !o.Met(placement.SLO{TTFT: slo.TTFT}) }),
		LateTPOT:     share(func(o Outcome) bool { return o.Finished && !o.Met(placement.SLO{TPOT: slo.TPOT}) }),
		LocalPrefill: share(func(o Outcome) bool { return o.Finished && o.Route.Prefill == "" }),
		Misses:       missesByLength(outcomes, slo),
	}
	var ttft, tpot, errors []float64
	var cached, prompt int
	for _, o := range outcomes {
		if !o.Finished {
			continue
		}
		cached, prompt, ttft = cached+o.Cached, prompt+o.Input, append(ttft, o.TTFT.Seconds())
		if o.Output > 1 {
			tpot = append(tpot, o.TPOT.Seconds())
		}
		if o.PredictedTTFT > 0 {
			errors = append(errors, math.Abs(o.PredictedTTFT.Seconds()/o.TTFT.Seconds()-1))
		}
	}
	s.CacheHit = float64(cached) / float64(max(prompt, 1))
	s.TTFT, s.TPOT, s.PredictionError = percentiles(ttft), percentiles(tpot), percentiles(errors)
	return s
}

func shareOf(outcomes []Outcome, test func(Outcome) bool) float64 {
	count := 0
	for _, o := range outcomes {
		if test(o) {
			count++
		}
	}
	return float64(count) / float64(len(outcomes))
}

func percentiles(values []float64) (p Percentiles) {
	if len(values) == 0 {
		return p
	}
	slices.Sort(values)
	for _, v := range values {
		p.Mean += v / float64(len(values))
	}
	at := func(q float64) float64 { return values[int(math.Ceil(q*float64(len(values))))-1] }
	p.P50, p.P90, p.P99 = at(0.5), at(0.9), at(0.99)
	return p
}

// missesByLength cuts the prompts at their median and their 90th and 99th percentiles.
func missesByLength(outcomes []Outcome, slo placement.SLO) (classes []LengthClass) {
	sorted := slices.SortedFunc(slices.Values(outcomes), func(a, b Outcome) int { return a.Input - b.Input })
	start := 0
	for _, quantile := range []float64{0.5, 0.9, 0.99, 1} {
		end := max(start, int(math.Ceil(quantile*float64(len(sorted)))))
		for end < len(sorted) && sorted[end].Input == sorted[end-1].Input {
			end++
		}
		if class := sorted[start:end]; len(class) > 0 {
			classes = append(classes, LengthClass{
				MinTokens: class[0].Input, MaxTokens: class[len(class)-1].Input, Requests: len(class),
				Missed: shareOf(class, func(o Outcome) bool { return !o.Met(slo) }),
			})
		}
		start = end
	}
	return classes
}
