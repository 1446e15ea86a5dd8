package model_test

import (
	"reflect"
	"testing"

	cpudevice "github.com/baton-serving/baton/internal/backend/cpu"
	"github.com/baton-serving/baton/internal/model"
	"github.com/baton-serving/baton/internal/model/modeltest"
)

func TestFamiliesMatchTransformers(t *testing.T) {
	for _, name := range modeltest.Families() {
		t.Run(name, func(t *testing.T) { checkAgainstTransformers(t, name, modeltest.Dir(name)) })
	}
}

func TestFamiliesKeepTheirBitsUnderChunkingAndRanks(t *testing.T) {
	for _, name := range modeltest.Families() {
		t.Run(name, func(t *testing.T) {
			tokens := modeltest.Expected(t, name).Tokens
			c := openFolder(t, modeltest.Dir(name), model.Options{})
			want := modeltest.Score(t, cpu(t), c, tokens, len(tokens))
			for _, chunk := range []int{1, 16, 37} {
				if !reflect.DeepEqual(modeltest.Score(t, cpu(t), c, tokens, chunk), want) {
					t.Errorf("chunks of %d tokens change the bits", chunk)
				}
			}
			ranks := cpuWith(t, cpudevice.Options{Ranks: 2, Threads: 2})
			if !reflect.DeepEqual(modeltest.Score(t, ranks, c, tokens, 50), want) {
				t.Error("two ranks change the bits")
			}
		})
	}
}
