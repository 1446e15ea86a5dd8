package output

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

func TestABacklogGivesBackTheDeltasThatItTook(t *testing.T) {
	sources := []*Source{{WeightVersion: "1"}, {WeightVersion: "2"}}
	describe := func(d *Delta) string {
		return fmt.Sprintf("%d %p %p %q %q %v %v %v %v %q %q",
			d.Index, d.Prompt, d.Source, d.Text, d.Reasoning, d.Calls, d.Tokens, d.Logprobs.rows, d.Offsets, d.Finish, d.StopString)
	}
	rapid.Check(t, func(t *rapid.T) {
		var backlog Backlog
		var d Delta // one for all, as a choice has
		var want, got []string
		var indices []int
		text := rapid.SliceOfN(rapid.Byte(), 0, 3)
		scored := rapid.Bool().Draw(t, "scored")
		for range rapid.IntRange(0, 12).Draw(t, "deltas") {
			d.Index, d.Source = rapid.IntRange(0, 2).Draw(t, "index"), rapid.SampledFrom(sources).Draw(t, "source")
			d.Text, d.Reasoning = append(d.Text, text.Draw(t, "text")...), append(d.Reasoning, text.Draw(t, "reasoning")...)
			for _, token := range rapid.SliceOfN(rapid.Int32Range(0, 99), 0, 3).Draw(t, "tokens") {
				if d.Tokens = append(d.Tokens, token); scored {
					d.Logprobs.add(token, &batonv1.Logprobs{Logprob: -float32(token), TopTokens: []int32{7}, TopLogprobs: []float32{-1}}, 2)
					d.Offsets = append(d.Offsets, token)
				}
			}
			switch rapid.IntRange(0, 5).Draw(t, "rare") {
			case 0:
				d.Prompt = &Prompt{}
			case 1:
				d.Finish, d.StopString = Stop, "x"
			case 2:
				d.addCall(Call{Name: "f", Arguments: text.Draw(t, "arguments")})
			}
			backlog.Add(&d)
			want, indices = append(want, describe(&d)), append(indices, d.Index)
			d.Reset()
		}
		for d, latest := range backlog.All() {
			if got = append(got, describe(d)); latest == slices.Contains(indices[len(got):], d.Index) {
				t.Fatalf("delta %d of %v is the latest: %v", len(got), indices, latest)
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got %q\nwant %q", got, want)
		}
	})
}
