package sim

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/baton-serving/baton/internal/observe/stage"
)

// Slowdown multiplies the step times of one worker, counted from 0, from one time until
// another. An Until of 0 is for ever.
type Slowdown struct {
	Role        stage.Role
	Index       int
	Factor      float64
	From, Until time.Duration
}

// UnmarshalText reads the form prefill:1=3.
func (s *Slowdown) UnmarshalText(text []byte) error {
	role, rest, _ := strings.Cut(string(text), ":")
	number, times, _ := strings.Cut(rest, "=")
	index, indexErr := strconv.Atoi(number)
	factor, factorErr := strconv.ParseFloat(strings.TrimSuffix(times, "x"), 64)
	*s = Slowdown{Role: stage.Role(strings.ToLower(role)), Index: index, Factor: factor}
	if s.Role != stage.Prefill && s.Role != stage.Decode || indexErr != nil || index < 0 || factorErr != nil {
		return fmt.Errorf("%q is not of the form prefill:1=3 or decode:0=1.5", text)
	}
	if factor >= 0.001 && factor <= 1000 {
		return nil
	}
	return fmt.Errorf("the factor in %q must be from 0.001 to 1000", text)
}

func slowdownAt(now time.Duration, slowdowns []Slowdown) float64 {
	factor := 1.0
	for _, slow := range slowdowns {
		if now >= slow.From && (slow.Until == 0 || now < slow.Until) {
			factor *= slow.Factor
		}
	}
	return factor
}
