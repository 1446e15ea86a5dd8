//go:build integration

package engine

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/backend/host"
	"github.com/baton-serving/baton/internal/hf/hub"
	"github.com/baton-serving/baton/internal/hf/text"
	"github.com/baton-serving/baton/internal/model"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

const passage = `The harbour at Kelmar freezes for three months of each year, and during that time the ferry
is replaced by a road across the ice. Every morning two surveyors drill holes along the route, measure the
thickness, and move the marker poles if a crack has opened overnight. Lorries heavier than twelve tonnes
must wait for spring. Drivers are told to leave their seat belts unfastened, to keep a long distance from
the vehicle ahead, and to avoid the speeds at which a wave builds up beneath the surface. Nobody has been
lost since the rules were introduced, although a snow plough still lies somewhere near the second buoy.`

// BenchmarkSpeculation decodes one stream of real weights with and without guesses, in
// turn, and reports the median ratio of their speeds.
func BenchmarkSpeculation(b *testing.B) {
	dir := must(hub.Resolve(b.Context(), hub.FromEnv(os.Getenv), "HuggingFaceTB/SmolLM2-135M-Instruct"))
	tokenizer := must(text.Load(must(text.ReadFiles(dir)))).Tokenizer
	s := setup{checkpoint: must(model.Open(dir, model.Options{})), threads: host.Cores()}
	plain := s.start(b)
	s.speculate = 7
	guessing := s.start(b)

	for _, task := range []struct {
		name, question string
		temperature    float32
	}{
		{"copy", "Repeat this text word for word:\n\n" + passage, 0},
		{"story", "Write a long story set in this place:\n\n" + passage, 1},
	} {
		attempt := greedy(tokenizer.Encode("<|im_start|>user\n"+task.question+"<|im_end|>\n<|im_start|>assistant\n", false), 100)
		attempt.Sampling.Temperature = task.temperature
		b.Run(task.name, func(b *testing.B) {
			var ratios []float64
			before := guessing.Stats()
			for b.Loop() {
				want, got := generate(b, plain, attempt), generate(b, guessing, attempt)
				if !slices.Equal(got.GetTokens(), want.GetTokens()) {
					b.Fatal("speculation changed the tokens")
				}
				ratios = append(ratios, decodeTime(want).Seconds()/decodeTime(got).Seconds())
			}
			slices.Sort(ratios)
			after := guessing.Stats()
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(ratios[len(ratios)/2], "speedup")
			b.ReportMetric(float64(after.AcceptedTokens-before.AcceptedTokens)/float64(len(ratios)), "accepted/op")
			b.ReportMetric(float64(after.RejectedTokens-before.RejectedTokens)/float64(len(ratios)), "rejected/op")
		})
	}
}

func decodeTime(all *batonv1.AttemptEvent) time.Duration {
	return time.Duration(all.GetSpans()[len(all.GetSpans())-1].GetDurationNanos())
}
