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

// The picture is of a real cluster, whose one prefill worker is too few for its six clients.
func TestTakeScreenshot(t *testing.T) {
	r := harness.Up(t, nil, "--device=cpu", "--decode=2", "--max-total-tokens=2048", "--local-prefill=never")
	page := browser.Open(t, r.URL, 1280, 1100)
	page.Await(`$$("#workers tr").length == 3`)
	page.Eval(`$("#prompt").value = "What is the capital of France?"; $("#send").click()`)
	page.Await(`$("#answer-note").textContent != ""`)
	page.Eval(`$("#answer").scrollTop = 0`)

	var clients sync.WaitGroup
	t.Cleanup(clients.Wait)
	for client := range 6 {
		clients.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(client)))
			for t.Context().Err() == nil {
				prompt := harness.Prompt(random.Int(), 100+random.IntN(150))
				_, _ = r.Try(t.Context(), harness.Completion(prompt, 15+random.IntN(35), harness.JSON{"model": nil})) // the last is cancelled
			}
		})
	}
	time.Sleep(40 * time.Second) // until the pipeline's charts are full
	page.Await(`$$("button.line").length > 14`)
	page.Eval(`$$("button.line")[3].click(); document.activeElement.blur()`)
	if err := os.WriteFile(filepath.Join(harness.Root(), "docs/images/status.png"), page.Screenshot(), 0o644); err != nil {
		t.Fatal(err)
	}
}
