package harness

import (
	"encoding/json"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/baton-serving/baton/internal/model/modeltest"
)

// The settings of a worker unless a test gives others.
const (
	ModelName     = "tiny"
	ContextLength = 32768
	PageSize      = 16
	ChunkSize     = 64
	PoolTokens    = 4096
)

// Model copies the tiny Llama checkpoint to a folder that the test may change, with a long
// context and with these keys of config.json replaced.
func Model(t testing.TB, config JSON) string {
	t.Helper()
	dir := modeltest.Copy(t, "llama")
	EditJSON(t, filepath.Join(dir, "config.json"), func(file JSON) {
		file["max_position_embeddings"] = ContextLength
		maps.Copy(file, config)
	})
	return dir
}

// OtherWeights copies the model in dir, with other weights of the same shape. Equal seeds give equal weights.
func OtherWeights(t testing.TB, dir string, seed uint64) string {
	t.Helper()
	return modeltest.OtherWeights(t, dir, seed)
}

// EditJSON rewrites a file that holds a JSON object.
func EditJSON(t testing.TB, path string, edit func(JSON)) {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	var file JSON
	check(t, json.Unmarshal(data, &file))
	edit(file)
	data, err = json.Marshal(file)
	check(t, err)
	check(t, os.WriteFile(path, data, 0o600))
}

// Prompt returns n token ids. Prompts of one seed are prefixes of each other.
func Prompt(seed, n int) []int32 {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	ids := make([]int32, n)
	for i := range ids {
		ids[i] = 10 + random.Int32N(240)
	}
	return ids
}

// WorkerFlags make a small worker of the model in dir.
func WorkerFlags(dir string) []string {
	return []string{
		"--model=" + dir, "--served-model-name=" + ModelName, "--device=cpu", "--threads=1",
		flag("page-size", PageSize), flag("chunked-prefill-size", ChunkSize), flag("max-total-tokens", PoolTokens),
	}
}

// WriteFile puts a file in a folder, and returns its path.
func WriteFile(t testing.TB, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
