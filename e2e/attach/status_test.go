package attach

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/observe/diagnosis"
)

func (f *fleet) diagnose() diagnosis.Diagnosis {
	f.t.Helper()
	var report diagnosis.Report
	_, output := harness.Run(f.t, nil, "status", "--json", "--url="+f.router.URL)
	must(f.t, json.Unmarshal([]byte(output), &report))
	return report.Diagnosis
}

func TestTheDiagnosisNamesWhatEnginesLackInTheirOwnFlags(t *testing.T) {
	t.Parallel()
	reports := map[string]string{"vllm": "--enable-per-request-metrics", "sglang": "--enable-metrics"}
	for _, test := range []struct {
		kind            string
		want            diagnosis.Bottleneck
		prefill, decode string
		remedy          string
	}{
		{"vllm", diagnosis.PrefillCompute, "--slowdown=200 --max-num-batched-tokens=256", "", "add a prefill worker"},
		{"sglang", diagnosis.PrefillCompute, "--slowdown=200 --chunked-prefill-size=256", "", "add a prefill worker"},
		{"vllm", diagnosis.DecodePages, "", "--slowdown=100 --max-model-len=512 --num-gpu-blocks-override=40", "vLLM's --gpu-memory-utilization"},
		{"sglang", diagnosis.DecodePages, "", "--slowdown=100 --context-length=512 --max-total-tokens=640", "SGLang's --max-total-tokens"},
		{"vllm", diagnosis.BatchSlots, "", "--slowdown=100 --max-num-seqs=2", "vLLM's --max-num-seqs"},
		{"sglang", diagnosis.BatchSlots, "", "--slowdown=100 --max-running-requests=2", "SGLang's --max-running-requests"},
	} {
		t.Run(test.kind+" "+string(test.want), func(t *testing.T) {
			f := &fleet{Cluster: harness.New(t), t: t, kind: test.kind}
			f.router = f.Router("--local-prefill=never")
			f.split(discovery.Prefill, append(strings.Fields(test.prefill), reports[test.kind])...)
			decode := f.Standin(test.kind, append(harness.SplitFlags(test.kind, discovery.Decode), strings.Fields(test.decode+" "+reports[test.kind])...)...)
			// vLLM does not tell the size of its batch, so its sidecar gets the flag too.
			f.attach(decode, regexp.MustCompile(`--max-num-seqs=\d+`).FindAllString(test.decode, 1)...)
			var all []*harness.Pending
			for i := range 16 {
				all = append(all, f.router.Begin(t.Context(), greedy(harness.Prompt(i, 250), 20)))
			}
			for _, pending := range all {
				_, err := pending.Result()
				must(t, err)
			}
			if got := f.diagnose(); got.Bottleneck != test.want || !strings.Contains(got.Remedy, test.remedy) {
				_, output := harness.Run(t, nil, "status", "--url="+f.router.URL)
				t.Errorf("got\n%s", output)
			}
		})
	}
}

func TestStatusShowsTheEngineItsDerivedStagesAndAMissingPrefill(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "sglang")
	decode := f.split(discovery.Decode)
	if got := f.diagnose(); got.Bottleneck != diagnosis.NoWorkers || !strings.Contains(got.Remedy, "start a prefill engine") {
		t.Errorf("without a prefill engine: %+v", got)
	}
	// These two make the alert BatonNoPrefillWorker.
	if decode.sidecar.Metrics().Sum("baton_engine_needs_prefill", "role=decode") != 1 || f.router.Metrics().Sum("baton_workers", "role=prefill", "state=ready") != 0 {
		t.Error("the metrics do not show that prefill is missing")
	}
	f.split(discovery.Prefill)
	f.complete(harness.Prompt(1, 50), 5)
	harness.Await(t, "the sidecar's page marks a derived stage", func() bool {
		_, output := harness.Run(t, nil, "status", "--metrics="+decode.sidecar.MetricsURL)
		return strings.Contains(output, "\ndecode_transfer* ")
	})
	_, output := harness.Run(t, nil, "status", "--url="+f.router.URL)
	for _, want := range []string{`ENGINE`, ` sglang \d\S* at ` + decode.engine.URL, `\nprefill_forward\* `, `\ntokenize `, `\n\* Derived`} {
		if !regexp.MustCompile(want).MatchString(output) {
			t.Errorf("no %s in:\n%s", want, output)
		}
	}
}
