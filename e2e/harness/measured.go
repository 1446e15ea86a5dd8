package harness

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"
)

const maxTries = 3

// retryLogVariable names a file that retries are added to. `go test` hides the log of a
// test that passes, so `make test` prints this file.
const retryLogVariable = "E2E_RETRY_LOG"

// UpperBound says that something must take no longer than a limit. It is the only kind of
// check that a busy machine can spoil, and so the only kind that is tried again.
type UpperBound struct {
	What        string
	Took, Limit time.Duration
}

func (b UpperBound) String() string {
	return fmt.Sprintf("%s took %v, over its limit of %v", b.What, b.Took.Round(time.Microsecond), b.Limit.Round(time.Microsecond))
}

// Measured calls measure until one try keeps all of its bounds, up to three times. Every
// other check, a lower bound on time included, is reported to t, which no later try undoes.
func Measured(t testing.TB, measure func(try int) []UpperBound) {
	t.Helper()
	for try := range maxTries {
		exceeded := exceeding(measure(try))
		if len(exceeded) == 0 {
			return
		}
		if t.Failed() || try == maxTries-1 {
			t.Errorf("try %d of %d: %v", try+1, maxTries, exceeded)
			return
		}
		logRetry(t, fmt.Sprintf("%s is retried after try %d of %d: %v", t.Name(), try+1, maxTries, exceeded))
	}
}

func exceeding(bounds []UpperBound) (exceeded []UpperBound) {
	for _, bound := range bounds {
		if bound.Took > bound.Limit {
			exceeded = append(exceeded, bound)
		}
	}
	return exceeded
}

func logRetry(t testing.TB, line string) {
	t.Helper()
	t.Log(line)
	path := os.Getenv(retryLogVariable)
	if path == "" {
		return
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	check(t, err)
	_, err = fmt.Fprintln(file, line)
	check(t, errors.Join(err, file.Close()))
}
