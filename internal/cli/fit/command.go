package fit

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/open"
	"github.com/baton-serving/baton/internal/worker"
)

// UpCommand is a baton up that fits the machine: with so many workers if it can, and else with
// one. It repeats those of cfg's settings that bear on memory.
func (m Model) UpCommand(cfg worker.Config, machine Machine, prefill, decode int) (string, bool) {
	choice, ok := m.Recommend(cfg, machine, prefill+decode, 1)
	if !ok {
		return "", false
	}
	if choice.Workers == 1 {
		prefill, decode = 0, 1
	}
	words := []string{"baton up"}
	add := func(flag string, value any, defaults ...any) {
		for _, usual := range defaults {
			if value == usual {
				return
			}
		}
		words = append(words, "--"+flag, quote(fmt.Sprint(value)))
	}
	add("model", cfg.Model)
	add("prefill", prefill, 1)
	add("decode", decode, 1)
	add("tensor-parallel-size", choice.Size, 1)
	add("kv-cache-dtype", choice.KV, backend.KV16)
	if choice.Int8 {
		add("quantization", backend.QuantizeInt8)
	}
	add("device", cfg.Device, "", "auto")
	add("revision", cfg.Revision, "")
	add("load-format", cfg.LoadFormat, "", "safetensors")
	add("hf-overrides", cfg.HFOverrides, "")
	add("context-length", cfg.ContextLength, 0)
	add("max-total-tokens", cfg.MaxTotalTokens, 0)
	add("max-mamba-cache-size", cfg.MaxMambaCacheSize, 0)
	add("mamba-full-memory-ratio", cfg.MambaFullMemoryRatio, 0.0)
	add("chunked-prefill-size", cfg.ChunkedPrefillSize, 0)
	add("max-running-requests", cfg.MaxRunningRequests, 0)
	add("mem-fraction-static", cfg.MemFractionStatic, 0.0, open.DefaultMemoryFraction)
	add("memory-share", cfg.MemoryShare, 0.0)
	return strings.Join(words, " "), true
}

// quote protects a word from a POSIX shell.
func quote(word string) string {
	if regexp.MustCompile(`^[\w./@:,=+-]+$`).MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
