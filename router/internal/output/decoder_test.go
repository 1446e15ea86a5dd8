package output

import (
	"fmt"
	"testing"

	"github.com/baton-serving/baton/internal/hf/chat"
	"github.com/baton-serving/baton/internal/hf/text/texttest"
	"github.com/baton-serving/baton/internal/hf/tokenizer"
	"github.com/baton-serving/baton/router/internal/format"
)

func TestMarkersThatAreSpecialTokensAreReadAndNeverShown(t *testing.T) {
	var markers []tokenizer.AddedToken
	for i, marker := range []string{"[THINK]", "[/THINK]", "[TOOL_CALLS]", "[ARGS]"} {
		markers = append(markers, tokenizer.AddedToken{ID: int32(600 + i), Content: marker, Special: true})
	}
	vocabulary, err := tokenizer.Load(texttest.Files()["tokenizer.json"], markers...)
	if err != nil {
		t.Fatal(err)
	}
	template, err := chat.Compile(map[string]string{chat.DefaultName: "{# [THINK] #}"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	mistral, _ := format.Named("mistral", "")
	model := format.Detect(template, vocabulary, mistral)
	for want, tools := range map[string][]format.Tool{`ab||f{}`: {{Name: "f"}}, `ab|f{}|`: nil} {
		decoder, delta := NewDecoder(&Options{Tokenizer: vocabulary, SkipSpecial: true, Syntax: model.Expect("", format.Request{Tools: tools})}, nil), &Delta{}
		for _, token := range vocabulary.Encode("[THINK]a[ARGS]b[/THINK][TOOL_CALLS]f[ARGS]{}", false) {
			decoder.Push(delta, token, nil)
		}
		decoder.End(delta, Stop)
		got := fmt.Sprintf("%s|%s|", delta.Reasoning, delta.Text)
		for _, call := range delta.Calls {
			got += call.Name + string(call.Arguments)
		}
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
