//go:build peers

package attachbench

import (
	"os"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.MainWithStandin(m)) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
