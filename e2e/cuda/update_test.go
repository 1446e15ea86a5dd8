//go:build cudatest || gpucheck

package cuda

import (
	"net/http"
	"slices"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

func TestUpdatedWorkersGiveTheBitsOfOneStartedWithThoseWeights(t *testing.T) {
	c, fresh := cluster(t, "qwen3-moe"), cluster(t, "qwen3-moe")
	fresh.Model = harness.OtherWeights(t, c.Model, 1)
	fresh.Decode(onGPU(t)...)
	request := harness.Completion(harness.Prompt(1, 3*harness.PageSize), 6)
	want := fresh.Router().Complete(request)

	c.Prefill(onGPU(t)...)
	decode, router := c.Decode(onGPU(t)...), c.Router()
	before := router.Complete(request) // which both workers now have in their caches
	replayed := decode.Metrics().Sum("baton_cuda_graph_steps_total", "launch=graph")
	router.Call(http.MethodPost, "/update_weights_from_disk", harness.JSON{"model_path": fresh.Model, "weight_version": "2"}, nil)

	got := router.Complete(request)
	check(t, got.Diff(want))
	if slices.Equal(got.Logprobs, before.Logprobs) || got.Fingerprint == before.Fingerprint {
		t.Error("the answer or its fingerprint is still that of the old weights")
	}
	if got.Timings.Worker("decode_transfer") == "" || got.Usage.Details.CachedTokens > 0 {
		t.Errorf("want a split request with nothing cached, got %+v", got)
	}
	if decode.Metrics().Sum("baton_cuda_graph_steps_total", "launch=graph") <= replayed {
		t.Error("no graph was replayed after the update")
	}
	c.AwaitClean()
}
