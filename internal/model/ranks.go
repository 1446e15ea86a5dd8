package model

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/baton-serving/baton/internal/backend"
)

// TensorParallelSizes lists, in rising order, the numbers of ranks that can share the model.
// Each rank gets as many query heads as any other, and either whole KV heads of its own or one
// that it has in common with its neighbours. It gets an equal share of the key heads of
// recurrent layers. Nothing else has to divide evenly.
func (c *Checkpoint) TensorParallelSizes() []int {
	var sizes []int
	for size := 1; size <= c.config.plan.groups[0].queries; size++ {
		if !slices.ContainsFunc(c.config.plan.splits, func(s splitRows) bool { return s.split.Check(s.rows, size) != nil }) {
			sizes = append(sizes, size)
		}
	}
	return sizes
}

// CheckTensorParallelSize refuses a size that is not among [Checkpoint.TensorParallelSizes].
func (c *Checkpoint) CheckTensorParallelSize(size int) error {
	sizes := c.TensorParallelSizes()
	if slices.Contains(sizes, size) {
		return nil
	}
	p := c.config.plan
	var kvHeads []int
	for _, g := range p.groups {
		kvHeads = append(kvHeads, g.kv)
	}
	heads := fmt.Sprintf("%d attention heads and %s KV heads", p.groups[0].queries, alternatives(slices.Compact(kvHeads)))
	if p.state.Layers > 0 {
		heads += fmt.Sprintf(", and the %d key heads of its recurrent layers", p.state.KeyHeads)
	}
	return fmt.Errorf("--tensor-parallel-size %d cannot divide the model's %s: use %s", size, heads, alternatives(sizes))
}

// alternatives gives "1, 2 or 4".
func alternatives(numbers []int) string {
	var words []string
	for _, n := range numbers {
		words = append(words, strconv.Itoa(n))
	}
	last := len(words) - 1
	if last == 0 {
		return words[0]
	}
	return strings.Join(words[:last], ", ") + " or " + words[last]
}

// CheckTensorParallelSize is the method of that name for a folder that may have only its config.json.
func CheckTensorParallelSize(dir string, opts Options, size int) error {
	config, err := readConfig(filepath.Join(dir, configName), opts.Overrides)
	if err != nil {
		return err
	}
	return (&Checkpoint{config: config}).CheckTensorParallelSize(size)
}

// Inventory lists what Load asks of a device, from which a GPU's share can be sized.
func (c *Checkpoint) Inventory(limits backend.Limits) backend.Inventory {
	return backend.Inventory{
		Matrices:      c.matrices,
		Buffers:       c.config.plan.bufferShapes(limits),
		VectorValues:  c.vectorValues + c.config.plan.ropeValues(limits.Context),
		UnshapedBytes: c.WeightBytes - c.surveyedBytes,
	}
}
