// Package attach tests sidecars and routers, as real processes, in front of stand-in engines.
package attach

import (
	"os"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.MainWithStandin(m)) }
