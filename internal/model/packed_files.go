package model

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/hf/safetensors"
	"github.com/baton-serving/baton/internal/model/quant"
)

// looksQuantized reports a tensor that no 16-bit checkpoint has.
func looksQuantized(set *safetensors.Set) bool {
	for name, t := range set.Tensors {
		if floatType(t) == 0 || quant.Unused(name) {
			return true
		}
	}
	return false
}

// rounding is the type that the device computes in.
func (f *files) rounding() backend.DType {
	if f.tensors[embeddingName].DType == "F16" || f.tensors[embeddingName+"_scale"].DType == "F16" {
		return backend.F16
	}
	return backend.BF16
}

// findPacked returns nil for a weight that is not quantized.
func (f *files) findPacked(w weight) (*quant.Matrix, error) {
	if m := f.packed[w.name]; m != nil || len(w.shape) != 2 || w.columns.Count > 0 {
		return m, nil
	}
	m, err := f.quant.Find(f.tensors, w.layer(), w.shape[0], w.shape[1], f.rounding())
	if m == nil || err != nil {
		return nil, err
	}
	f.packed[w.name] = m
	for _, role := range m.Roles() {
		f.found[w.layer()+"."+role] = true
	}
	return m, nil
}

// ownMatrix returns w's matrix with the data of its tensors in order, and in memory of its own if that is asked for.
func (f *files) ownMatrix(w weight, m *quant.Matrix, copied bool) (*quant.Matrix, error) {
	if _, ok := f.transposed[w.name]; ok {
		tensors := quant.Tensors{}
		for _, role := range m.Roles() {
			tensors[w.layer()+"."+role] = f.rowMajor(w.layer() + "." + role)
		}
		return f.quant.Find(tensors, w.layer(), w.shape[0], w.shape[1], f.rounding())
	}
	if copied {
		return m.Copy(), nil
	}
	return m, nil
}

// readPacked hashes and converts m, which is w's matrix.
func (f *files) readPacked(w weight, m *quant.Matrix, copied bool) (backend.Tensor, error) {
	m, err := f.ownMatrix(w, m, copied)
	if err != nil {
		return backend.Tensor{}, err
	}
	if w.name == embeddingName && f.tiedCopy != nil {
		if err := checkTied(f.tensors[w.layer()+"."+m.Roles()[0]], *f.tiedCopy); err != nil {
			return backend.Tensor{}, err
		}
	}
	for _, role := range m.Roles() {
		f.held = append(f.held, f.tensors[w.layer()+"."+role])
	}
	fmt.Fprintln(f.hash, w.name, w.shape)
	m.Hash(f.hash)
	return m.Read()
}

// harmless reports a tensor that a quantizer adds and that changes no weight.
func (f *files) harmless(name string) bool {
	if layer, ok := strings.CutSuffix(name, ".bias"); ok && f.packed[layer+".weight"] != nil {
		// GPTQ's tools give every layer a bias, of zeros if the model has none.
		t := f.tensors[name]
		defer t.Release()
		return bytes.Count(t.Data, []byte{0}) == len(t.Data)
	}
	return f.quant != nil && quant.Unused(name)
}
