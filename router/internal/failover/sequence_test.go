package failover

import (
	"errors"
	"slices"
	"testing"

	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/internal/placement"
)

const promptLength = 10

// ending is an attempt that adds so many tokens and then fails.
type ending struct {
	tokens int
	fault  Fault
}

func TestWhenToGiveUp(t *testing.T) {
	for name, test := range map[string]struct {
		attempts []ending
		alone    bool
		err      error
	}{
		"one death is bad luck":                {attempts: []ending{{0, Lost}}},
		"two in one place mean a trial":        {attempts: []ending{{7, Lost}, {0, Lost}}, alone: true},
		"a drain does not end the trial":       {attempts: []ending{{0, Lost}, {0, Lost}, {0, Declined}}, alone: true},
		"a death on trial is the last":         {attempts: []ending{{0, Lost}, {0, Lost}, {0, Lost}}, err: ErrPoison},
		"a prefill's token does not clear":     {attempts: slices.Repeat([]ending{{1, Lost}}, 3), err: ErrPoison},
		"a decode step clears":                 {attempts: []ending{{0, Lost}, {0, Lost}, {2, Lost}}},
		"failures in one place are bounded":    {attempts: slices.Repeat([]ending{{0, Broken}}, Budget), err: ErrBudget},
		"progress renews the budget":           {attempts: slices.Repeat([]ending{{1, Broken}}, TotalBudget-1)},
		"but not for ever":                     {attempts: slices.Repeat([]ending{{5, Lost}}, TotalBudget), err: ErrBudget},
		"drains are free":                      {attempts: slices.Repeat([]ending{{0, Declined}}, 10*TotalBudget)},
		"a rejected request is not sent again": {attempts: []ending{{0, Rejected}}, err: ErrRejected},
	} {
		s, position := New(promptLength), promptLength
		var plan Plan
		var err error
		for i, attempt := range test.attempts {
			if err != nil {
				t.Fatalf("%s: gave up before attempt %d: %v", name, i+1, err)
			}
			s.Begin(placement.Route{Decode: "d"})
			if _, err := s.Take(stage.Decode, position, attempt.tokens); err != nil {
				t.Fatal(err)
			}
			position += attempt.tokens
			plan, err = s.Fail(stage.Decode, attempt.fault)
		}
		if !errors.Is(err, test.err) || plan.Alone != test.alone || plan.Backoff > maxBackoff {
			t.Errorf("%s: got %+v and %v", name, plan, err)
		}
	}
}

func TestOnlyTheNextPositionIsTaken(t *testing.T) {
	s := New(promptLength)
	s.Begin(placement.Route{Prefill: "p", Decode: "d"})
	for _, step := range []struct {
		from                  stage.Role
		position, count, skip int
		needsPrefill          bool
	}{
		{stage.Prefill, 10, 1, 0, true},
		{stage.Decode, 10, 3, 1, false},
		{stage.Prefill, 10, 1, 1, false},
		{stage.Decode, 13, 1, 0, false},
	} {
		if skip, err := s.Take(step.from, step.position, step.count); err != nil || skip != step.skip || s.Needs(stage.Prefill) != step.needsPrefill {
			t.Errorf("%+v: skipped %d, error %v", step, skip, err)
		}
	}
	if _, err := s.Take(stage.Decode, 15, 1); err == nil {
		t.Error("a gap was taken")
	}
}

func TestRetryAvoidsWhatFailed(t *testing.T) {
	for _, test := range []struct {
		role  stage.Role
		fault Fault
		want  []string
	}{
		{stage.Prefill, Lost, []string{"p"}},
		{stage.Decode, Declined, []string{"d"}},
		{stage.Decode, Broken, []string{"p", "d"}},
	} {
		s := New(promptLength)
		s.Begin(placement.Route{Prefill: "p", Decode: "d"})
		if plan, err := s.Fail(test.role, test.fault); err != nil || !slices.Equal(plan.Avoid, test.want) || plan.Backoff != 0 {
			t.Errorf("%+v: got %+v and %v", test, plan, err)
		}
	}
}
