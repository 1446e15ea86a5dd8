package bench

import (
	"math"
	"regexp"
	"slices"
	"time"
)

// reportVersion changes when a field of a saved report changes its meaning.
const reportVersion = 1

// maxProblems bounds the distinct errors in a report.
const maxProblems = 5

// Report is the result of a run. Its JSON is a stored format: fields are only added.
type Report struct {
	Version int    `json:"version"`
	Model   string `json:"model"`
	Seed    uint64 `json:"seed"`
	// Concurrency is 0 for an open loop, and OfferedRPS for a closed one.
	Concurrency     int     `json:"concurrency"`
	OfferedRPS      float64 `json:"offered_rps"`
	DurationSeconds float64 `json:"duration_seconds"`
	Interrupted     bool    `json:"interrupted"`

	Requests  int       `json:"requests"`
	Completed int       `json:"completed"`
	Refused   int       `json:"refused"`
	Failed    int       `json:"failed"`
	Problems  []Problem `json:"errors"`

	// Tokens and latencies are those of the completed requests.
	PromptTokens          int     `json:"prompt_tokens"`
	CachedTokens          int     `json:"cached_tokens"`
	OutputTokens          int     `json:"output_tokens"`
	ThroughputRPS         float64 `json:"throughput_rps"`
	PromptTokensPerSecond float64 `json:"prompt_tokens_per_second"`
	OutputTokensPerSecond float64 `json:"output_tokens_per_second"`

	SLOTTFTSeconds float64 `json:"slo_ttft_seconds"`
	SLOTPOTSeconds float64 `json:"slo_tpot_seconds"`
	// SLOAttainment is the share of all requests that completed within both limits, and
	// GoodputRPS their number over the run's duration.
	SLOAttainment float64 `json:"slo_attainment"`
	GoodputRPS    float64 `json:"goodput_rps"`

	TTFT       Distribution `json:"ttft_seconds"`
	TPOT       Distribution `json:"tpot_seconds"`
	InterToken Distribution `json:"inter_token_seconds"`
	E2E        Distribution `json:"e2e_seconds"`
	// Stages and PredictionError need a server that returns Baton's timings.
	Stages []Stage `json:"stages"`
	// PredictionError is |predicted - actual| / actual, for TTFT.
	PredictionError Distribution `json:"ttft_prediction_error"`

	samples []*sample
	slo     SLO
}

// Problem is an error message and how often it came, with these numbers or others.
type Problem struct {
	Message string `json:"message"`
	Count   int    `json:"count"`
}

// Stage is the time that requests spent in one stage, among those that entered it.
type Stage struct {
	Role    string       `json:"role"`
	Stage   string       `json:"stage"`
	Seconds Distribution `json:"seconds"`

	// start is the mean time from a request's arrival to the stage.
	start float64
}

// Distribution summarizes values. A percentile is the lowest value that so many are at or under.
type Distribution struct {
	Count int     `json:"count"`
	Mean  float64 `json:"mean"`
	P50   float64 `json:"p50"`
	P90   float64 `json:"p90"`
	P99   float64 `json:"p99"`
	Max   float64 `json:"max"`
}

func distribute(values []float64) Distribution {
	if len(values) == 0 {
		return Distribution{}
	}
	slices.Sort(values)
	percentile := func(p int) float64 { return values[(len(values)*p+99)/100-1] }
	var sum float64
	for _, value := range values {
		sum += value
	}
	return Distribution{len(values), sum / float64(len(values)), percentile(50), percentile(90), percentile(99), percentile(100)}
}

func summarize(r *run, took time.Duration, interrupted bool) *Report {
	report := &Report{
		Version: reportVersion, Model: r.client.target.Model, Seed: r.cfg.Seed, Concurrency: r.cfg.Concurrency,
		DurationSeconds: took.Seconds(), Interrupted: interrupted,
		SLOTTFTSeconds: r.cfg.SLO.TTFT.Seconds(), SLOTPOTSeconds: r.cfg.SLO.TPOT.Seconds(),
		samples: slices.DeleteFunc(r.samples, func(s *sample) bool { return s == nil }), slo: r.cfg.SLO,
	}
	if r.cfg.Concurrency == 0 {
		report.OfferedRPS = r.cfg.Trace.Rate()
	}
	report.count()
	report.TTFT, report.TPOT = distribute(report.collect(ttftOf)), distribute(report.collect(tpotOf))
	report.InterToken, report.E2E = distribute(report.collect(gapsOf)), distribute(report.collect(e2eOf))
	report.PredictionError = distribute(report.collect(predictionErrorOf))
	report.Stages = stagesOf(report.samples)
	return report
}

func (r *Report) count() {
	good := 0
	for _, s := range r.samples {
		switch {
		case s.refused:
			r.Refused++
		case s.problem != "":
			r.Failed++
		default:
			r.Completed++
			r.PromptTokens += s.promptTokens
			r.CachedTokens += s.cachedTokens
			r.OutputTokens += s.outputTokens
		}
		if s.meets(r.slo) {
			good++
		}
	}
	r.Requests = len(r.samples)
	r.SLOAttainment = float64(good) / float64(max(1, r.Requests))
	r.GoodputRPS = float64(good) / r.DurationSeconds
	r.ThroughputRPS = float64(r.Completed) / r.DurationSeconds
	r.PromptTokensPerSecond = float64(r.PromptTokens) / r.DurationSeconds
	r.OutputTokensPerSecond = float64(r.OutputTokens) / r.DurationSeconds
	r.Problems = commonestProblems(r.samples)
}

// commonestProblems counts messages as one if only their numbers differ, such as a prompt's
// length or a port, and quotes the first. An HTTP status is part of the kind.
func commonestProblems(samples []*sample) []Problem {
	numbers := regexp.MustCompile(`(^HTTP \d+)|\d+`)
	problems, places := []Problem{}, map[string]int{}
	for _, s := range samples {
		if s.problem == "" || s.refused {
			continue
		}
		kind := numbers.ReplaceAllString(s.problem, "$1")
		if _, seen := places[kind]; !seen {
			places[kind], problems = len(problems), append(problems, Problem{Message: s.problem})
		}
		problems[places[kind]].Count++
	}
	slices.SortStableFunc(problems, func(a, b Problem) int { return b.Count - a.Count })
	return problems[:min(len(problems), maxProblems)]
}

// collect gathers values from the completed requests.
func (r *Report) collect(values func(*sample) []float64) (all []float64) {
	for _, s := range r.samples {
		if s.problem == "" {
			all = append(all, values(s)...)
		}
	}
	return all
}

func ttftOf(s *sample) []float64 { return []float64{s.ttft.Seconds()} }
func e2eOf(s *sample) []float64  { return []float64{s.lastToken.Seconds()} }

func tpotOf(s *sample) []float64 {
	if s.outputTokens < 2 {
		return nil
	}
	return []float64{s.tpot().Seconds()}
}

func gapsOf(s *sample) (gaps []float64) {
	for _, gap := range s.gaps {
		gaps = append(gaps, gap.Seconds())
	}
	return gaps
}

func predictionErrorOf(s *sample) []float64 {
	t := s.timings
	if t == nil || t.PredictedTTFTSeconds == 0 || t.TTFTSeconds == 0 {
		return nil
	}
	return []float64{math.Abs(t.PredictedTTFTSeconds-t.TTFTSeconds) / t.TTFTSeconds}
}
