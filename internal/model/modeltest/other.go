package modeltest

import (
	"encoding/binary"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

// OtherWeights returns a temporary copy of the model folder dir, with other weights of the same
// shapes and types. Equal seeds give equal weights.
func OtherWeights(t testing.TB, dir string, seed uint64) string {
	t.Helper()
	other := t.TempDir()
	if err := os.CopyFS(other, os.DirFS(dir)); err != nil {
		t.Fatal(err)
	}
	random := rand.New(rand.NewPCG(seed, 0))
	shards, _ := filepath.Glob(filepath.Join(other, "*.safetensors"))
	for _, shard := range shards {
		file, err := os.ReadFile(shard)
		if err != nil {
			t.Fatal(err)
		}
		// Every 16-bit word gets a random top bit: the sign of a value, or a low bit of an F32.
		data := file[8+binary.LittleEndian.Uint64(file):]
		for i := 1; i < len(data); i += 2 {
			data[i] ^= byte(random.Uint32()) & 0x80
		}
		if err := os.WriteFile(shard, file, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return other
}
