package engine

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/baton-serving/baton/internal/model"
)

// BenchmarkWindowSavings hands a long prompt from one engine to another, with Gemma 3's
// five window layers to each full one, and again with a window as long as the context.
// The layers are narrow, since the ratios do not depend on their width.
func BenchmarkWindowSavings(b *testing.B) {
	const length, context = 16384, 16400
	const config = `{"model_type": "gemma3_text", "vocab_size": 320, "hidden_size": 64, "intermediate_size": 64,
		"num_hidden_layers": 6, "num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 64,
		"max_position_embeddings": %d, "sliding_window": %d, "sliding_window_pattern": 6}`
	handOff := func(window, windowTokens int) (held, moved float64) {
		dir := b.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "config.json"), fmt.Appendf(nil, config, context, window), 0o600); err != nil {
			b.Fatal(err)
		}
		s := setup{checkpoint: must(model.Open(dir, model.Options{LoadFormat: model.Dummy})), poolTokens: context, windowTokens: windowTokens}
		p, d, ctx := s.start(b), s.start(b), patient(b)
		request := Request{Attempt: greedy(prompt(1, length), 2)}
		sender, receiver := must(p.Prefill(request)), must(d.Reserve(request))
		defer sender.Release()
		defer receiver.Release()
		transfer := must(copyKV(ctx, sender, d, must(receiver.AwaitGrant(ctx))))
		for g, pool := range d.Stats().Pools {
			held += float64(pool.Used / d.pageSize() * d.layouts[g].Layers * d.layouts[g].PageBytes())
		}
		return held, float64(transfer.GetBytes())
	}
	for b.Loop() {
		held, moved := handOff(1024, 2048)
		heldWithout, movedWithout := handOff(context, context)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(100*(1-held/heldWithout), "%memory-saved")
		b.ReportMetric(100*(1-moved/movedWithout), "%transfer-saved")
	}
}
