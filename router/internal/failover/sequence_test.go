package failover

import (
	"cmp"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/observe/stage"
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
		patience time.Duration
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
		"but not endless":                      {attempts: slices.Repeat([]ending{{0, Declined}}, 4), patience: 100 * time.Millisecond, err: ErrPatience},
		"a token renews the patience":          {attempts: slices.Repeat([]ending{{1, Declined}, {0, Declined}, {0, Declined}}, 3), patience: 100 * time.Millisecond},
		"a rejected request is not sent again": {attempts: []ending{{0, Rejected}}, err: ErrRejected},
	} {
		s, position := New(promptLength, cmp.Or(test.patience, time.Hour)), promptLength
		var plan Plan
		var err error
		for i, attempt := range test.attempts {
			if err != nil {
				t.Fatalf("%s: gave up before attempt %d: %v", name, i+1, err)
			}
			a := s.Begin(local, time.Time{})
			if _, err := a.Take(stage.Decode, tokens(position, attempt.tokens), time.Time{}); err != nil {
				t.Fatal(err)
			}
			position += attempt.tokens
			a.StreamEnded(endedBy(stage.Decode, attempt.fault))
			plan, err = s.Retry(a)
		}
		if !errors.Is(err, test.err) || plan.Alone != test.alone || plan.Backoff > maxBackoff {
			t.Errorf("%s: got %+v and %v", name, plan, err)
		}
	}
}

func TestOnlyDeathsCount(t *testing.T) {
	for name, test := range map[string]struct {
		silent bool
		alive  []string
	}{
		"a worker that went silent": {silent: true},
		"a worker that answers":     {alive: []string{local.Decode}},
	} {
		s := New(promptLength, time.Hour)
		for range Budget - 1 {
			a, end := s.Begin(local, time.Time{}), endedBy(stage.Decode, Lost)
			end.Silent = test.silent
			a.StreamEnded(end)
			alive := slices.DeleteFunc(s.Suspects(a), func(id string) bool { return !slices.Contains(test.alive, id) })
			if plan, err := s.Retry(a, alive...); err != nil || plan.Alone {
				t.Errorf("%s: got %+v and %v", name, plan, err)
			}
		}
	}
}

func TestSuspensionsCostNothing(t *testing.T) {
	s := New(promptLength, time.Millisecond)
	for range 10 * TotalBudget {
		a := s.Begin(split, time.Time{})
		a.Suspend()
		a.StreamEnded(endedBy(stage.Decode, Lost))
		if plan := s.Resume(a); a.State() != Suspended || a.Loss() != nil || plan.Backoff != 0 || plan.Alone || len(plan.Avoid) > 0 {
			t.Fatalf("got %+v in state %v", plan, a.State())
		}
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
		s := New(promptLength, time.Hour)
		a := s.Begin(split, time.Time{})
		a.StreamEnded(endedBy(test.role, test.fault))
		if plan, err := s.Retry(a); err != nil || !slices.Equal(plan.Avoid, test.want) || plan.Backoff != 0 {
			t.Errorf("%+v: got %+v and %v", test, plan, err)
		}
	}
}
