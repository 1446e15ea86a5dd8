package reply

import (
	"slices"
	"testing"

	"github.com/baton-serving/baton/internal/hf/chat"
	"github.com/baton-serving/baton/router/internal/format"
	"github.com/baton-serving/baton/router/internal/output"
)

func TestBlocksKeepTheModelsOrderHoweverManyTokensComeAtOnce(t *testing.T) {
	const (
		next = "<|end|><|start|>assistant"
		text = "<|channel|>analysis<|message|>a" + next + "<|channel|>commentary<|message|>b" + next + "<|channel|>analysis<|message|>cc" + next +
			"<|channel|>commentary to=functions.f<|message|>{}<|call|><|start|>assistant<|channel|>analysis<|message|>d" + next + "<|channel|>final<|message|>e"
	)
	want := []said{{reasoningBlock, "a"}, {textBlock, "b"}, {reasoningBlock, "cc"}, {callBlock, "{}"}, {reasoningBlock, "d"}, {textBlock, "e"}}
	template, err := chat.Compile(map[string]string{chat.DefaultName: "a"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	decoding := options(t)
	harmony, _ := format.Named("harmony", "")
	decoding.Syntax = format.Detect(template, decoding.Tokenizer, harmony).Expect("", format.Request{Tools: []format.Tool{{Name: "f"}}})
	tokens := decoding.Tokenizer.Encode(text, false)
	for size := range len(tokens) {
		var backlog output.Backlog
		var delta output.Delta
		decoder := output.NewDecoder(decoding, nil)
		for step := range slices.Chunk(tokens, size+1) {
			for _, token := range step {
				decoder.Push(&delta, token, nil)
			}
			backlog.Add(&delta)
			delta.Reset()
		}
		decoder.Close()

		gathered := answer{keeps: true}
		for d := range backlog.All() {
			gathered.Add(d)
		}
		var got []said
		for _, b := range gathered.blocks {
			got = append(got, said{b.kind, string(b.text)})
		}
		same(t, got, want)
	}
}
