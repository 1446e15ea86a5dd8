//go:build cudatest

package cuda_test

import (
	"fmt"
	"testing"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cpu"
	"github.com/baton-serving/baton/internal/backend/cuda"
	"github.com/baton-serving/baton/internal/backend/kernelcheck"
)

func portableCPU() (backend.Device, error) { return cpu.New(cpu.Options{Threads: 1, Portable: true}) }

func everyVariant(headDims ...int) backend.Uses {
	return backend.Uses{HeadDims: headDims, ElementOps: true, AttentionVariants: true, MixtureVariants: true}
}

func TestRareOperationsMatchTheReference(t *testing.T) {
	for _, c := range []struct {
		element backend.DType
		kv      backend.KVType
		uses    backend.Uses
	}{
		{backend.BF16, backend.KV16, everyVariant(64, 96, 512)},
		{backend.F16, backend.KV16, everyVariant(64)},
		{backend.BF16, backend.KVFP8, backend.Uses{HeadDims: []int{96, 512}, AttentionVariants: true}},
	} {
		opts := options(t)
		opts.Weights = c.element
		for _, check := range kernelcheck.For(c.uses, c.kv) {
			t.Run(fmt.Sprint(c.element, " ", c.kv, "/", check.Name), func(t *testing.T) {
				result, err := check.Run(func() (backend.Device, error) { return cuda.New(opts) }, portableCPU)
				t.Logf("%.4f", result.Error)
				// A card rounds a little differently, and must not be refused for that.
				if err != nil || result.Varies || result.Error > 0.02 {
					t.Errorf("got %+v, %v", result, err)
				}
			})
		}
	}
}

// These are the numbers of Nemotron 3 Super.
func TestRoutingAmongManyExpertsMatchesTheReference(t *testing.T) {
	opts := options(t)
	result, err := kernelcheck.Experts(512, 22).Run(func() (backend.Device, error) { return cuda.New(opts) }, portableCPU)
	if err != nil || result.Varies || result.Error > 0.02 {
		t.Errorf("got %+v, %v", result, err)
	}
}

// Of four ranks, two hold each KV head.
func TestRanksGiveTheBitsOfOneCardInRareOperations(t *testing.T) {
	for _, check := range kernelcheck.For(everyVariant(), backend.KV16) {
		for _, ranks := range []int{2, 4} {
			t.Run(fmt.Sprint(check.Name, "/", ranks), func(t *testing.T) {
				several, one := groupOptions(t, firstCards(ranks)...), options(t)
				several.NoPeerAccess = ranks == 2
				result, err := check.Run(func() (backend.Device, error) { return cuda.Open(several) }, func() (backend.Device, error) { return cuda.New(one) })
				if err != nil || result != (kernelcheck.Result{}) {
					t.Errorf("got %+v, %v", result, err)
				}
			})
		}
	}
}
