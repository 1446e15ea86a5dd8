package model_test

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/baton-serving/baton/internal/backend"
	cpudevice "github.com/baton-serving/baton/internal/backend/cpu"
	"github.com/baton-serving/baton/internal/hf/pyjson"
	"github.com/baton-serving/baton/internal/hf/safetensors"
	"github.com/baton-serving/baton/internal/model"
	"github.com/baton-serving/baton/internal/model/modeltest"
)

// folder is a checkpoint in memory, for a test to respell or damage.
type folder struct {
	config  map[string]any
	tensors map[string]safetensors.Tensor
	shards  int
}

// edit is a change to a folder.
type edit func(*folder)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func object(text string) (values map[string]any) {
	if err := pyjson.Unmarshal([]byte(text), &values); err != nil {
		panic(err)
	}
	return values
}

func set(keys string) edit { return func(f *folder) { maps.Copy(f.config, object(keys)) } }

func unset(keys ...string) edit {
	return func(f *folder) {
		maps.DeleteFunc(f.config, func(key string, _ any) bool { return slices.Contains(keys, key) })
	}
}

func drop(name string) edit { return func(f *folder) { delete(f.tensors, name) } }

func duplicate(from, to string) edit { return func(f *folder) { f.tensors[to] = f.tensors[from] } }

func rename(to func(string) string) edit {
	return func(f *folder) {
		renamed := map[string]safetensors.Tensor{}
		for name, tensor := range f.tensors {
			renamed[to(name)] = tensor
		}
		f.tensors = renamed
	}
}

func change(name string, do func(*safetensors.Tensor)) edit {
	return func(f *folder) {
		tensor := f.tensors[name]
		tensor.Data = slices.Clone(tensor.Data)
		do(&tensor)
		f.tensors[name] = tensor
	}
}

func flipBit(name string) edit {
	return change(name, func(t *safetensors.Tensor) { t.Data[len(t.Data)-2] ^= 1 })
}

// edited writes a changed copy of a tiny checkpoint and returns its folder.
func edited(t *testing.T, name string, edits ...edit) string {
	t.Helper()
	original := must(safetensors.Open(modeltest.Dir(name)))
	defer original.Close()
	f := &folder{
		config:  object(string(must(os.ReadFile(filepath.Join(modeltest.Dir(name), "config.json"))))),
		tensors: maps.Clone(original.Tensors),
		shards:  1,
	}
	for _, e := range edits {
		e(f)
	}
	return f.save(t)
}

func (f *folder) save(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	files := map[string][]byte{"config.json": must(json.Marshal(f.config))}
	names := slices.Sorted(maps.Keys(f.tensors))
	if f.shards == 1 {
		files["model.safetensors"] = f.encode(names)
	} else if f.shards > 1 {
		placed := map[string]string{}
		for part := range slices.Chunk(names, len(names)/f.shards+1) {
			shard := part[0] + ".safetensors"
			files[shard] = f.encode(part)
			for _, name := range part {
				placed[name] = shard
			}
		}
		files["model.safetensors.index.json"] = must(json.Marshal(map[string]any{"weight_map": placed}))
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func (f *folder) encode(names []string) []byte {
	tensors := map[string]safetensors.Tensor{}
	for _, name := range names {
		tensors[name] = f.tensors[name]
	}
	return modeltest.Encode(tensors)
}

func cpu(t testing.TB) backend.Device { return cpuWith(t, cpudevice.Options{Threads: 1}) }

func cpuWith(t testing.TB, opts cpudevice.Options) backend.Device {
	t.Helper()
	d, err := cpudevice.New(opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { d.Close() })
	return d
}

func openFolder(t testing.TB, dir string, opts model.Options) *model.Checkpoint {
	t.Helper()
	c, err := model.Open(dir, opts)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func smallLimits(c *model.Checkpoint) backend.Limits {
	return backend.Limits{Tokens: 4, Sequences: 1, LogitRows: 1, Context: 16, Vocab: c.Vocab}
}

func load(t *testing.T, dir string) (*model.Model, error) {
	c, err := model.Open(dir, model.Options{})
	if err != nil {
		return nil, err
	}
	return c.Load(cpu(t), smallLimits(c))
}

func fingerprint(t *testing.T, dir string) model.Fingerprint {
	t.Helper()
	m, err := load(t, dir)
	if err != nil {
		t.Fatal(err)
	}
	return m.Fingerprint
}
