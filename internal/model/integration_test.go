//go:build integration

package model_test

import (
	"os"
	"testing"

	"github.com/baton-serving/baton/internal/hf/hub"
)

func TestRealWeightsMatchTransformers(t *testing.T) {
	dir, err := hub.Resolve(t.Context(), hub.FromEnv(os.Getenv), "HuggingFaceTB/SmolLM2-135M-Instruct")
	if err != nil {
		t.Fatal(err)
	}
	checkAgainstTransformers(t, "smollm2", dir)
}
