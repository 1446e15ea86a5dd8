//go:build cudatest || gpucheck

package cuda

import (
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda"
	"github.com/baton-serving/baton/internal/model"
)

// Each of the workers also checks the FP8 kernels against the CPU's as it starts.
func TestFP8KVKeepsItsTokensWhenSplitAndResumed(t *testing.T) {
	const prompt, generated, resumedAt = 70, 12, 7
	c, greedy := cluster(t, "gemma3"), harness.JSON{"temperature": 0}
	decode, router := c.Decode(onGPU(t, "--kv-cache-dtype=fp8", "--speculative-ngram=3")...), c.Router()
	tokens := slices.Repeat(harness.Prompt(1, 7), prompt/7)
	want := router.Complete(harness.Completion(tokens, generated, greedy))

	prefill := c.Prefill(onGPU(t, "--kv-cache-dtype=fp8", "--chunked-prefill-size=50")...)
	got := router.Complete(harness.Completion(tokens, generated, greedy, harness.JSON{"cache_salt": "split"}))
	if err := got.Diff(want); err != nil || got.Timings.Worker("prefill_forward") != prefill.ID {
		t.Errorf("prefilled by %s: %v", got.Timings.Worker("prefill_forward"), err)
	}
	c.AwaitClean()
	full := 0
	for _, layout := range openRandom(t, c.Model).KVLayouts(harness.PageSize) {
		first := 0
		if layout.Window > 0 {
			first = (prompt + 1 - layout.Window) / harness.PageSize
		}
		full += (prompt/harness.PageSize + 1 - first) * layout.Layers * layout.PageBytes()
	}
	if ratio := decode.Metrics().Sum("baton_kv_transfer_bytes_total") / float64(full); ratio < 0.5 || ratio > 0.52 {
		t.Errorf("the transfer has %.3f of the bytes that it has at 16 bits", ratio)
	}

	// Failover submits a prompt with its generated tokens again.
	rest := router.Complete(harness.Completion(slices.Concat(tokens, want.Tokens[:resumedAt]), generated-resumedAt, greedy, harness.JSON{"cache_salt": "cold"}))
	if !slices.Equal(rest.Logprobs, want.Logprobs[resumedAt:]) {
		t.Errorf("resumed as %v, want %v", rest.Logprobs, want.Logprobs[resumedAt:])
	}
}

func (d deployment) withKV(t testing.TB, kv backend.KVType) deployment {
	checkpoint, err := model.Open(d.dir, model.Options{LoadFormat: model.Dummy, KV: kv})
	check(t, err)
	d.checkpoint, d.config.KVCacheDType = checkpoint, kv.String()
	return d
}

func TestFP8KVGivesEqualBitsInAnyBatch(t *testing.T) {
	z := currentSizes()
	withDevice(t, backend.BF16, func(device *cuda.Device) {
		r := newRig(t, device, z.bitsDeployment(t, z.dense).withKV(t, backend.KVFP8))
		r.requireBits(z, z.dense.Name+" with FP8 KV", r.scoreAlone(z))
	})
}

func TestFP8KVAttentionIsTimedBeside16Bits(t *testing.T) {
	z, c := currentSizes(), findCard(t)
	loads := []load{{streams: z.streams, cached: z.longContext, tokens: 1}, {streams: 1, tokens: z.prompt}}
	d := z.deploy(t, z.dense.withLayers(2), loads...)
	for _, kv := range []backend.KVType{backend.KV16, backend.KVFP8} {
		withDevice(t, backend.BF16, func(device *cuda.Device) {
			r := newRig(t, device, d.withKV(t, kv))
			for _, l := range loads {
				run := r.prepare(l)
				run()
				kernels, err := device.Profile(func() error { run(); return nil })
				check(t, err)
				if slices.ContainsFunc(kernels, func(k cuda.KernelTime) bool { return strings.HasSuffix(k.Name, "fp8kv") }) != (kv == backend.KVFP8) {
					t.Errorf("%s KV ran %v", kv, kernels)
				}
				c.figure("%s, attention of two layers with --kv-cache-dtype %s: %s", l, kv, ms(sumByKind(kernels).attention))
			}
		})
	}
}
