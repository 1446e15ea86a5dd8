package open

import (
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for name, want := range map[string]Choice{
		"":       {Kind: Auto},
		"auto":   {Kind: Auto},
		"cpu":    {Kind: CPU},
		"cuda":   {Kind: CUDA},
		"cuda:0": {Kind: CUDA, Pinned: true},
		"cuda:7": {Kind: CUDA, Index: 7, Pinned: true},
	} {
		if got, err := Parse(name); err != nil || got != want {
			t.Errorf("Parse(%q) = %+v, %v; want %+v", name, got, err, want)
		}
	}
	for _, name := range []string{"gpu", "cuda:", "cuda:-1", "cuda:+1", "cuda:0,1", "cpu:0", "cuda:99999999999"} {
		if _, err := Parse(name); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("Parse(%q) = %v, want an error that quotes the name", name, err)
		}
	}
}
