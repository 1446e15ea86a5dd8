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
)

// files is the source that reads a folder's safetensors.
type files struct {
	set *safetensors.Set
	// tensors is keyed by [weight] name, and has each expert apart.
	tensors map[string]safetensors.Tensor
	found   map[string]bool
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
	f := &files{set: set, tensors: map[string]safetensors.Tensor{}, found: map[string]bool{}, hash: xxh3.New()}
	for _, stored := range slices.Sorted(maps.Keys(set.Tensors)) {
		if err := f.add(set.Tensors[stored], c); err != nil {
			_ = set.Close()
			return nil, err
		}
	}
	if head, ok := f.tensors[headName]; ok && c.Tied {
		delete(f.tensors, headName)
		if _, both := f.tensors[embeddingName]; both {
			f.tiedCopy = &head
		} else {
			f.tensors[embeddingName] = head
		}
	}
	return f, nil
}

// plainName strips the prefixes that say which class of transformers saved a tensor.
func plainName(stored string) string {
	for _, prefix := range []string{"model.", "language_model.", "model."} {
		stored = strings.TrimPrefix(stored, prefix)
	}
	return stored
}

func (f *files) add(t safetensors.Tensor, c *config) error {
	name := plainName(t.Name)
	switch {
	case strings.HasSuffix(name, "rotary_emb.inv_freq"): // saved by old versions, and recomputed by all
		return nil
	case c.family == "gemma3" && (strings.HasPrefix(name, "vision_tower.") || strings.HasPrefix(name, "multi_modal_projector.")):
		return nil
	case strings.HasSuffix(name, ".experts.gate_up_proj"):
		return f.addExperts(t, c.Experts, c.ExpertIntermediate, c.Hidden, "gate_proj", "up_proj")
	case strings.HasSuffix(name, ".experts.down_proj"):
		return f.addExperts(t, c.Experts, c.Hidden, c.ExpertIntermediate, "down_proj")
	}
	return f.put(name, t)
}

// addExperts takes apart a tensor that holds the [out, in] parts of every expert of a layer.
func (f *files) addExperts(t safetensors.Tensor, experts, out, in int, parts ...string) error {
	if err := checkShape(t, []int{experts, len(parts) * out, in}); err != nil {
		return err
	}
	name := plainName(t.Name)
	prefix := name[:strings.LastIndexByte(name, '.')]
	total := experts * len(parts)
	for i := range total {
		name := fmt.Sprintf("%s.%d.%s.weight", prefix, i/len(parts), parts[i%len(parts)])
		if err := f.put(name, t.Part(i, total, out, in)); err != nil {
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

func (f *files) find(w weight) (backend.DType, error) {
	t, ok := f.tensors[w.name]
	switch {
	case !ok && w.name == headName:
		return 0, fmt.Errorf("%s: tensor %q is missing, and %s does not set tie_word_embeddings", f.set.Path, w.name, configName)
	case !ok:
		return 0, fmt.Errorf("%s: tensor %q is missing", f.set.Path, "model."+w.name)
	}
	f.found[w.name] = true
	switch t.DType {
	case "BF16":
		return backend.BF16, checkShape(t, w.shape)
	case "F16":
		return backend.F16, checkShape(t, w.shape)
	case "F32":
		return backend.F32, checkShape(t, w.shape)
	}
	return 0, fmt.Errorf("%s: tensor %q is %s, want BF16, F16 or F32", t.Path, t.Name, t.DType)
}

func (f *files) leftover() error {
	for _, name := range slices.Sorted(maps.Keys(f.tensors)) {
		if t := f.tensors[name]; !f.found[name] {
			return fmt.Errorf("%s: tensor %q has no place in the model that %s describes", t.Path, t.Name, configName)
		}
	}
	return nil
}

func (f *files) read(w weight) (backend.Tensor, error) {
	t, err := f.begin(w)
	_, _ = f.hash.Write(t.Data)
	return t, err
}

// begin returns a weight as it is mapped, and hashes all but its data.
func (f *files) begin(w weight) (backend.Tensor, error) {
	dtype, err := f.find(w)
	if err != nil {
		return backend.Tensor{}, err
	}
	t := f.tensors[w.name]
	f.held = append(f.held, t)
	if w.name == embeddingName && f.tiedCopy != nil {
		if err := checkTied(t, *f.tiedCopy); err != nil {
			return backend.Tensor{}, err
		}
	}
	// Weights are read in the builder's order, so neither shards nor spellings change the hash.
	fmt.Fprintln(f.hash, w.name, t.DType, w.shape)
	rows, cols := w.size()
	return backend.Tensor{DType: dtype, Rows: rows, Cols: cols, Data: t.Data}, nil
}

// checkTied refuses to guess: where the two differ, transformers 4 takes the embedding and 5 the head.
func checkTied(embedding, head safetensors.Tensor) error {
	defer head.Release()
	if head.DType != embedding.DType || !bytes.Equal(head.Data, embedding.Data) {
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

func (f *files) digest() string { return fmt.Sprintf("xxh3:%x", f.hash.Sum128().Bytes()) }

func (f *files) close() error { return f.set.Close() }
