package harness

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

// recorder keeps a verdict from the real test.
type recorder struct {
	testing.TB
	errors, logs []string
}

func (r *recorder) Name() string    { return "TestX" }
func (r *recorder) Failed() bool    { return len(r.errors) > 0 }
func (r *recorder) Log(args ...any) { r.logs = append(r.logs, fmt.Sprint(args...)) }
func (r *recorder) Errorf(format string, args ...any) {
	r.errors = append(r.errors, fmt.Sprintf(format, args...))
}

func TestOnlyAnUpperBoundOnTimeIsRetried(t *testing.T) {
	// A try has the seconds that its two steps took, each with a limit of 5.
	type try struct {
		read, write time.Duration
		wrong       bool
	}
	const firstRetry = "TestX is retried after try 1 of 3: [read took 6s, over its limit of 5s]"
	for name, test := range map[string]struct {
		tries           []try
		retries, errors []string
	}{
		"at the limit": {tries: []try{{read: 5, write: 5}}},
		"slow once":    {tries: []try{{read: 6}, {}}, retries: []string{firstRetry}},
		"no try keeps both bounds": {
			tries:   []try{{read: 6}, {write: 7}, {read: 8}},
			retries: []string{firstRetry, "TestX is retried after try 2 of 3: [write took 7s, over its limit of 5s]"},
			errors:  []string{"try 3 of 3: [read took 8s, over its limit of 5s]"},
		},
		"wrong": {tries: []try{{wrong: true}}, errors: []string{"wrong"}},
		"wrong and slow": {
			tries:  []try{{read: 6, wrong: true}},
			errors: []string{"wrong", "try 1 of 3: [read took 6s, over its limit of 5s]"},
		},
		"wrong on a retry": {tries: []try{{read: 6}, {wrong: true}}, retries: []string{firstRetry}, errors: []string{"wrong"}},
	} {
		t.Run(name, func(t *testing.T) {
			const earlier = "another test's retry"
			path := WriteFile(t, t.TempDir(), "retries", earlier+"\n")
			t.Setenv(retryLogVariable, path)
			r, calls := &recorder{TB: t}, 0
			Measured(r, func(n int) []UpperBound {
				if n != calls || n == len(test.tries) {
					t.Fatalf("try %d came after %d of %d", n, calls, len(test.tries))
				}
				calls++
				if test.tries[n].wrong {
					r.Errorf("wrong")
				}
				return []UpperBound{
					{What: "read", Took: test.tries[n].read * time.Second, Limit: 5 * time.Second},
					{What: "write", Took: test.tries[n].write * time.Second, Limit: 5 * time.Second},
				}
			})
			if calls != len(test.tries) || !slices.Equal(r.errors, test.errors) || !slices.Equal(r.logs, test.retries) {
				t.Errorf("%d tries, with the errors %q and the log %q", calls, r.errors, r.logs)
			}
			file, err := os.ReadFile(path)
			check(t, err)
			if want := strings.Join(append([]string{earlier}, test.retries...), "\n") + "\n"; string(file) != want {
				t.Errorf("the retry log has %q, want %q", file, want)
			}
		})
	}
}
