package model

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/hf/safetensors"
	"github.com/baton-serving/baton/internal/model/quant"
)

// files is the source that reads a folder's safetensors.
type files struct {
	set *safetensors.Set
	// tensors is keyed by [weight] name, and has each expert apart.
	tensors quant.Tensors
	// transposed has those of them whose data is not in the order of their shape.
	transposed map[string]transposition
	found      map[string]bool
	quant      *quant.Config
	// packed has the quantized weights that have been found, by name.
	packed map[string]*quant.Matrix
	// tiedCopy is a stored output head that the configuration ties to the embedding.
	tiedCopy *safetensors.Tensor
	held     []safetensors.Tensor
	hash     *xxh3.Hasher
	piece    []byte // reused by stream
}

func openFiles(dir string, c *config) (*files, error) {
	set, err := safetensors.Open(dir)
	if err != nil {
		return nil, err
	}
	f := &files{
		set: set, tensors: quant.Tensors{}, transposed: map[string]transposition{}, found: map[string]bool{},
		quant: c.quant, packed: map[string]*quant.Matrix{}, hash: xxh3.New(),
	}
	// A side file may have been left beside weights that were dequantized.
	if f.quant == nil && looksQuantized(set) {
		if f.quant, err = quant.ReadSideFile(dir); err != nil {
			_ = set.Close()
			return nil, err
		}
	}
	if err := f.addTensors(c); err != nil {
		_ = set.Close()
		return nil, err
	}
	if head, ok := f.tensors[headName]; ok && c.tied {
		delete(f.tensors, headName)
		if _, both := f.tensors[embeddingName]; both {
			f.tiedCopy = &head
		} else {
			f.tensors[embeddingName] = head
		}
	} else if _, packed := f.tensors.Quantized("lm_head"); !ok && !packed && c.headOptional {
		f.tensors[headName] = f.tensors[embeddingName]
	}
	return f, nil
}

// addTensors gives the stored tensors the names that the layers have for them.
func (f *files) addTensors(c *config) error {
	for _, stored := range slices.Sorted(maps.Keys(f.set.Tensors)) {
		name := quant.PlainName(stored)
		if c.respell != nil {
			name = c.respell.Replace(name)
		}
		skipped := slices.ContainsFunc(c.skipped, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
		if skipped || strings.HasSuffix(name, "rotary_emb.inv_freq") { // saved by old versions, and recomputed by all
			continue
		}
		if err := f.put(name, f.set.Tensors[stored]); err != nil {
			return err
		}
	}
	for _, e := range c.plan.mixtures {
		if err := f.separate(e); err != nil {
			return err
		}
	}
	return nil
}

func (f *files) put(name string, t safetensors.Tensor) error {
	if other, ok := f.tensors[name]; ok {
		return fmt.Errorf("%s: tensors %q and %q are two spellings of one weight", t.Path, other.Name, t.Name)
	}
	f.tensors[name] = t
	return nil
}

func checkShape(t safetensors.Tensor, want []int) error {
	if !slices.Equal(t.Shape, want) {
		return fmt.Errorf("%s: tensor %q has the shape %v, but %s calls for %v", t.Path, t.Name, t.Shape, configName, want)
	}
	return nil
}

func (f *files) find(w weight) (stored, error) {
	if m, err := f.findPacked(w); err != nil {
		return stored{}, err
	} else if m != nil {
		return stored{m.Encoding, m.Order()}, nil
	}
	t, ok := f.tensors[w.name]
	switch {
	case !ok && w.name == headName:
		return stored{}, fmt.Errorf("%s: tensor %q is missing, and %s does not set tie_word_embeddings", f.set.Path, w.name, configName)
	case !ok:
		return stored{}, fmt.Errorf("%s: tensor %q is missing", f.set.Path, "model."+w.name)
	case floatType(t) == 0:
		return stored{}, fmt.Errorf("%s: tensor %q is %s, want BF16, F16 or F32", t.Path, t.Name, t.DType)
	}
	f.found[w.name] = true
	return stored{Encoding: backend.Encoding{DType: floatType(t)}}, checkShape(t, w.shape)
}

// floatType is 0 for a tensor that is not BF16, F16 or F32.
func floatType(t safetensors.Tensor) backend.DType {
	return map[string]backend.DType{"BF16": backend.BF16, "F16": backend.F16, "F32": backend.F32}[t.DType]
}

func (f *files) leftover() error {
	if name := f.quant.Name(); name != "" && len(f.packed) == 0 {
		return fmt.Errorf("%s: no tensor is quantized, but %s says %s; remove it if the weights have been dequantized", f.set.Path, f.quant.Source, name)
	}
	for _, name := range slices.Sorted(maps.Keys(f.tensors)) {
		if t := f.tensors[name]; !f.found[name] && !f.harmless(name) {
			return fmt.Errorf("%s: tensor %q has no place in the model that %s describes", t.Path, t.Name, configName)
		}
	}
	return nil
}

func (f *files) read(w weight) (backend.Tensor, error) {
	if m, err := f.findPacked(w); err != nil {
		return backend.Tensor{}, err
	} else if m != nil {
		return f.readPacked(w, m, false)
	}
	t, err := f.begin(w)
	_, _ = f.hash.Write(t.Data)
	return t, err
}

// begin returns a weight that is not quantized as it is mapped, and hashes all but its data.
func (f *files) begin(w weight) (backend.Tensor, error) {
	s, err := f.find(w)
	if err != nil {
		return backend.Tensor{}, err
	}
	f.held = append(f.held, f.tensors[w.name])
	t := f.rowMajor(w.name)
	if w.name == embeddingName && f.tiedCopy != nil {
		if err := checkTied(t, *f.tiedCopy); err != nil {
			return backend.Tensor{}, err
		}
	}
	// Weights are read in the builder's order, so neither shards nor spellings change the hash.
	fmt.Fprintln(f.hash, w.name, t.DType, w.shape)
	rows, cols := w.size()
	if w.columns.Count > 0 {
		t.Data = copyColumns(t, s.DType, w.columns)
	}
	return backend.Tensor{DType: s.DType, Rows: rows, Cols: cols, Data: t.Data}, nil
}

// copyColumns keeps little of t resident, since it may be far larger than the columns.
func copyColumns(t safetensors.Tensor, dtype backend.DType, columns backend.Span) []byte {
	rows, cols := t.Shape[0], t.Shape[1]
	data := make([]byte, 0, dtype.Bytes(rows*columns.Count))
	for row := range rows {
		data = append(data, t.Data[dtype.Bytes(row*cols+columns.First):][:dtype.Bytes(columns.Count)]...)
		if (row+1)%(8*pieceRows(cols)) == 0 {
			t.Release()
		}
	}
	return data
}

// checkTied refuses to guess: where the two differ, transformers 4 takes the embedding and 5 the head.
func checkTied(embedding, head safetensors.Tensor) error {
	same := head.DType == embedding.DType && len(head.Data) == len(embedding.Data)
	for from := 0; same && from < len(head.Data); from += pieceBytes {
		to := min(from+pieceBytes, len(head.Data))
		same = bytes.Equal(head.Data[from:to], embedding.Data[from:to])
		head.Release()
		embedding.Release()
	}
	if !same {
		return fmt.Errorf("%s: tensor %q differs from %q, but tie_word_embeddings in %s is true; set it to false to use both",
			head.Path, head.Name, embedding.Name, configName)
	}
	return nil
}

func (f *files) release() {
	for _, t := range f.held {
		t.Release()
	}
	f.held = f.held[:0]
}

func (f *files) quantization() *quant.Config { return f.quant }

func (f *files) digest() string { return fmt.Sprintf("xxh3:%x", f.hash.Sum128().Bytes()) }

func (f *files) close() error { return f.set.Close() }
