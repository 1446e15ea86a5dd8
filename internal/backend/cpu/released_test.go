package cpu_test

import (
	"testing"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cpu"
	"github.com/baton-serving/baton/internal/backend/golden"
	"github.com/baton-serving/baton/internal/model/modeltest"
)

func freshDevice(t *testing.T, options cpu.Options) backend.Device {
	t.Helper()
	options.Threads = max(1, options.Threads)
	device, err := cpu.New(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = device.Close() })
	return device
}

func TestReleasedArithmeticKeepsItsBits(t *testing.T) {
	for _, quantization := range []backend.Quantization{backend.QuantizeNone, backend.QuantizeInt8} {
		for _, name := range modeltest.Names() {
			golden.Logits(t, freshDevice(t, cpu.Options{Quantization: quantization}), name)
		}
		// The portable kernels are slow, and these two use all of them.
		for _, name := range []string{"qwen3-moe", "gemma3"} {
			golden.Logits(t, freshDevice(t, cpu.Options{Quantization: quantization, Portable: true}), name)
		}
	}
}

// Between them, these checkpoints use both scans and each of the rarer operations.
func TestLaterFamiliesKeepTheirBitsAndState(t *testing.T) {
	for _, options := range []cpu.Options{{}, {Portable: true}} {
		for _, name := range []string{"qwen3-next", "nemotron-h-moe"} {
			golden.LogitsAndState(t, freshDevice(t, options), name)
		}
	}
	for _, name := range []string{"gemma4", "gpt-oss", "minimax-m2"} {
		golden.Logits(t, freshDevice(t, cpu.Options{}), name)
	}
}

func TestReleasedKVFormatKeepsItsBytes(t *testing.T) {
	for _, kv := range []backend.KVType{backend.KV16, backend.KVFP8} {
		golden.Page(t, freshDevice(t, cpu.Options{}), kv)
		golden.Page(t, freshDevice(t, cpu.Options{Portable: true}), kv)
	}
}

func TestFP8KVKeepsItsBits(t *testing.T) {
	for _, name := range []string{"llama", "gemma3"} {
		golden.LogitsWithKV(t, freshDevice(t, cpu.Options{}), name, backend.KVFP8)
	}
	golden.LogitsWithKV(t, freshDevice(t, cpu.Options{Portable: true}), "llama", backend.KVFP8)
}

func TestRanksGiveTheBitsAndPagesOfOne(t *testing.T) {
	for _, options := range []cpu.Options{{Ranks: 2, Threads: 2}, {Ranks: 4, Threads: 5, Quantization: backend.QuantizeInt8}, {Ranks: 8, Threads: 2}} {
		for _, name := range modeltest.Names() {
			golden.Logits(t, freshDevice(t, options), name)
		}
		golden.Page(t, freshDevice(t, options), backend.KV16)
		options.Quantization = backend.QuantizeNone
		golden.LogitsWithKV(t, freshDevice(t, options), "gemma3", backend.KVFP8)
		golden.Page(t, freshDevice(t, options), backend.KVFP8)
	}
}
