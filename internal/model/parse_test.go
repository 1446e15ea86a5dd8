package model

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestSyntaxErrorsNameTheLine(t *testing.T) {
	if _, err := parseConfig([]byte("\ufeff{\r\n\"a\": 1,\r\n}")); err == nil || !strings.Contains(err.Error(), "line 3") {
		t.Errorf("got %v, want line 3", err)
	}
}

func TestConfigIsReadAsWindowsSavesIt(t *testing.T) {
	for _, text := range []string{"\ufeff{\"a\":7}", "\xff\xfe{\x00\"\x00a\x00\"\x00:\x007\x00}\x00"} {
		if k, err := parseKeys([]byte(text)); err != nil || k.values["a"] != 7.0 {
			t.Errorf("%q: got %v, %v", text, k.values, err)
		}
	}
}

func FuzzParseConfig(f *testing.F) {
	paths, _ := filepath.Glob("modeltest/testdata/*/" + configName)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		c, err := parseConfig(text)
		if err != nil {
			return
		}
		for _, layout := range c.plan.kvLayouts(1, 0) {
			if layout.Layers < 1 || layout.PageBytes() < 1 {
				t.Fatalf("accepted, with the layer group %+v", layout)
			}
		}
		if sizes := (&Checkpoint{config: c}).TensorParallelSizes(); len(sizes) == 0 {
			t.Fatal("accepted, but not even one rank can hold it")
		}
	})
}
