//go:build screenshot

package e2e

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/baton-serving/baton/e2e/browser"
	"github.com/baton-serving/baton/e2e/harness"
)

// The picture is of a real cluster, whose decode pools are too small for its ten clients.
func TestTakeScreenshot(t *testing.T) {
	r := harness.Up(t, nil, "--device=cpu", "--decode=2", "--max-total-tokens=512", "--local-prefill=never")
	page := browser.Open(t, r.URL, 1280, 1040)
	page.Await(`$$("#workers tr").length == 3`)
	page.Eval(`$("#send").click()`)
	page.Await(`$("#answer-note").textContent != ""`)
	page.Eval(`$("#answer").scrollTop = 0`)

	var clients sync.WaitGroup
	t.Cleanup(clients.Wait)
	for client := range 10 {
		clients.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(client)))
			for t.Context().Err() == nil {
				prompt := harness.Prompt(random.Int(), 60+random.IntN(120))
				_, _ = r.Try(t.Context(), harness.Completion(prompt, 30+random.IntN(60), harness.JSON{"model": nil})) // the last is cancelled
			}
		})
	}
	time.Sleep(32 * time.Second) // until the pipeline's charts are full
	page.Await(`$$("button.line").length > 14`)
	if err := os.WriteFile(filepath.Join(harness.Root(), "docs/images/status.png"), page.Screenshot(), 0o644); err != nil {
		t.Fatal(err)
	}
}
