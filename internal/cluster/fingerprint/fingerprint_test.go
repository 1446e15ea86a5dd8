package fingerprint

import (
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

func TestDifferencesAreNamedAndChangeTheDigest(t *testing.T) {
	ours := &batonv1.Fingerprint{Weights: "w", Tokenizer: "t"}
	newer := &batonv1.Fingerprint{Weights: "w", Tokenizer: "t"}
	newer.ProtoReflect().SetUnknown(protowire.AppendString(protowire.AppendTag(nil, 99, protowire.BytesType), "x"))
	for _, test := range []struct {
		theirs *batonv1.Fingerprint
		want   []string
	}{
		{&batonv1.Fingerprint{Weights: "w", Tokenizer: "t"}, nil},
		{&batonv1.Fingerprint{Weights: "x", Tokenizer: "t", KvLayout: "l"}, []string{"weights", "kv_layout"}},
		{nil, []string{"weights", "tokenizer"}},
		{newer, []string{newerField}},
	} {
		if got := Differences(ours, test.theirs); !slices.Equal(got, test.want) {
			t.Errorf("%v: got %q, want %q", test.theirs, got, test.want)
		}
		if same := Digest(ours, 16) == Digest(test.theirs, 16); same != (test.want == nil) {
			t.Errorf("%v: equal digests: %v", test.theirs, same)
		}
	}
}
