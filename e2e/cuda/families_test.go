//go:build cudatest || gpucheck

package cuda

import (
	"testing"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda"
	"github.com/baton-serving/baton/internal/backend/kernelcheck"
	"github.com/baton-serving/baton/internal/model/modeltest"
)

// state is a model's recurrent layer.
type state struct {
	rule   backend.Rule
	layout backend.StateLayout
}

func TestFamiliesAgreeWithTransformers(t *testing.T) {
	names, passed := currentSizes().families, 0
	for _, name := range names {
		if t.Run(name, func(t *testing.T) { compareWithTransformers(t, modeltest.Dir(name), modeltest.Expected(t, name)) }) {
			passed++
		}
	}
	result("%d of %d checkpoints agree with transformers", passed, len(names))
}

// A worker's own check takes only two of each kind of head.
func TestFamiliesScansAgreeWithTheDefinitionAtRealSizes(t *testing.T) {
	opts := deviceOptions(t)
	for _, s := range currentSizes().states {
		scan := kernelcheck.RecurrentShape(s.rule, s.layout)
		got, err := scan.Run(func() (backend.Device, error) { return cuda.New(opts) }, nil)
		switch {
		case err != nil:
			t.Errorf("%s: %v", scan.Name, err)
		case got.Varies:
			t.Errorf("%s: prefill and decode give different bits", scan.Name)
		default:
			result("%s: %.4f off the definition", scan.Name, got.Error)
		}
	}
}
