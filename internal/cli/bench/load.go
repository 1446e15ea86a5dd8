package bench

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/baton-serving/baton/internal/cli/workload"
)

const (
	defaultRequests    = 32
	defaultConcurrency = 4
	maxRequests        = 10_000_000
	maxTokens          = 10_000_000
)

// Load says what to send. Each field is the flag of the same name.
type Load struct {
	// Trace is a file; without one the requests are synthetic.
	Trace                              string
	TimeScale, InputScale, OutputScale float64

	Requests, Concurrency int
	Rate                  float64

	InputTokens, OutputTokens int
	Spread                    float64
	Prefixes, PrefixTokens    int
}

// Build returns the requests, and the concurrency of a closed loop or 0.
func (l Load) Build(seed uint64) (requests workload.Trace, concurrency int, err error) {
	if err := l.validate(); err != nil {
		return workload.Trace{}, 0, err
	}
	if l.Trace == "" {
		if l.Rate == 0 {
			l.Concurrency = cmp.Or(l.Concurrency, defaultConcurrency)
		}
		return workload.Synthetic{
			Requests: cmp.Or(l.Requests, max(defaultRequests, 4*l.Concurrency)), Rate: l.Rate, Input: l.InputTokens, Output: l.OutputTokens,
			Spread: l.Spread, Prefixes: l.Prefixes, PrefixTokens: l.PrefixTokens, Seed: seed,
		}.Generate(), l.Concurrency, nil
	}
	if requests, err = workload.Open(l.Trace, l.Requests); err != nil {
		return workload.Trace{}, 0, err
	}
	requests = requests.ScaleLengths(l.InputScale, l.OutputScale).ScaleTime(l.TimeScale)
	if l.Rate > 0 {
		if requests.Span() == 0 {
			return workload.Trace{}, 0, errors.New("--rate cannot spread requests that all arrive at one moment: take more of the trace")
		}
		requests = requests.AtRate(l.Rate)
	}
	return requests, l.Concurrency, nil
}

func (l Load) validate() error {
	var problems []error
	for _, flag := range []struct {
		name               string
		value, least, most float64
	}{
		{"requests", float64(l.Requests), 0, maxRequests},
		{"concurrency", float64(l.Concurrency), 0, 100_000},
		{"rate", l.Rate, 0, 1e6},
		{"input-tokens", float64(l.InputTokens), 1, maxTokens},
		{"output-tokens", float64(l.OutputTokens), 1, maxTokens},
		{"spread", l.Spread, 0, 3},
		{"prefixes", float64(l.Prefixes), 0, maxRequests},
		{"prefix-tokens", float64(l.PrefixTokens), 0, float64(max(0, l.InputTokens))},
		{"time-scale", l.TimeScale, 0, 1e4},
		{"input-scale", l.InputScale, 1e-6, 100},
		{"output-scale", l.OutputScale, 1e-6, 100},
	} {
		if !(flag.value >= flag.least && flag.value <= flag.most) {
			problems = append(problems, fmt.Errorf("--%s must be from %.10g to %.10g, got %.10g", flag.name, flag.least, flag.most, flag.value))
		}
	}
	if l.Rate > 0 && l.Concurrency > 0 {
		problems = append(problems, errors.New("give --rate for an open loop or --concurrency for a closed one, not both"))
	}
	if (l.Prefixes > 0) != (l.PrefixTokens > 0) {
		problems = append(problems, errors.New("--prefixes and --prefix-tokens go together"))
	}
	return errors.Join(problems...)
}
