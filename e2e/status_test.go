package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/observe/diagnosis"
)

func TestTheDiagnosisNamesWhatAClusterIsShortOf(t *testing.T) {
	for _, test := range []struct {
		want                                 diagnosis.Bottleneck
		remedy                               string
		decodeTokens, link                   int
		requests, promptTokens, outputTokens int
	}{
		{diagnosis.PrefillCompute, "add a prefill worker", 32768, 0, 12, 1200, 2},
		{diagnosis.DecodePages, "add a decode worker or raise --max-total-tokens", 1024, 0, 16, 200, 600},
		{diagnosis.Link, "bandwidth", 1024, 500_000, 8, 200, 2},
	} {
		t.Run(string(test.want), func(t *testing.T) {
			c := harness.New(t)
			p := c.Proxied(discovery.Prefill, "--max-total-tokens=32768")
			d, r := c.Decode(fmt.Sprint("--max-total-tokens=", test.decodeTokens)), c.Router()
			p.KV.Limit(test.link)
			concurrently(t, r, test.requests, test.promptTokens, test.outputTokens)
			c.AwaitClean()
			for _, args := range [][]string{{"--url", r.URL}, {"--metrics", r.URL, "--metrics", p.MetricsURL, "--metrics", d.MetricsURL}} {
				var report diagnosis.Report
				status, output := harness.Run(t, nil, append([]string{"status", "--json"}, args...)...)
				if err := json.Unmarshal([]byte(output), &report); status != 0 || err != nil {
					t.Fatalf("status %d: %s", status, output)
				}
				got := report.Diagnosis
				t.Log(args[0], got.Summary)
				if got.Bottleneck != test.want || !strings.Contains(got.Summary, test.remedy) || len(got.Evidence) == 0 {
					t.Errorf("with %s: %s", args[0], output)
				}
			}
		})
	}
}

func TestStatusShowsARollAndWarnsOnlyOfAWorkerThatPairsWithNobody(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	oldPrefill, oldDecode, r := c.Prefill(), c.Decode(), c.Router()
	c.Model = harness.OtherWeights(t, c.Model, 1)
	c.Decode()
	status := func() string {
		_, output := harness.Run(t, nil, "status", "--url="+r.URL)
		return output
	}
	if output := status(); strings.Count(output, " 50%\n") != 2 || !strings.Contains(output, c.Model) || strings.Contains(output, "Warning") {
		t.Errorf("in the middle of a roll:\n%s", output)
	}
	oldDecode.Stop()
	harness.Eventually(t, func() error {
		if output := status(); strings.Count(output, "Warning") != 1 || !strings.Contains(output, "Warning: "+oldPrefill.ID+": cannot pair") {
			return fmt.Errorf("with a prefill worker left behind:\n%s", output)
		}
		return nil
	})
}

func TestStatusPrintsATableWatchesAndSaysWhatItLacks(t *testing.T) {
	c := harness.New(t)
	d, r := c.Decode(), c.Router("--admin-port=0", "--api-key=client", "--admin-key=operator")
	r.Complete(harness.Completion(harness.Prompt(1, 20), 2))
	for args, says := range map[string]string{
		"--url=" + r.URL:                           "--admin-port",
		"--url=" + r.AdminURL:                      "--admin-key",
		"--metrics=" + r.AdminURL + "/":            "",
		"--metrics=" + d.MetricsURL + "/vllm":      "",
		"--metrics=" + r.AdminURL + "/health":      "line 1",
		"--metrics=" + t.TempDir() + "/absent.txt": "absent.txt",
	} {
		if status, output := harness.Run(t, nil, "status", args); (status == 0) != (says == "") || !strings.Contains(output, says) {
			t.Errorf("%s: status %d: %s", args, status, output)
		}
	}
	watch := harness.Start(t, []string{"BATON_ADMIN_KEY=operator"}, "status", "--watch", "--interval=10ms", "--url="+r.AdminURL+"/v1")
	harness.Await(t, "it has refreshed", func() bool { return strings.Count(watch.Stdout(), "Diagnosis: ") > 1 })
	watch.Stop()
	for _, want := range []string{d.ID, "4,096", "prefill_forward", "ttft"} {
		if !strings.Contains(watch.Stdout(), want) {
			t.Errorf("no %q in:\n%s", want, watch.Stdout())
		}
	}
}
