package model

import (
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/backend"
)

func TestHalfFloatsAreWidenedExactly(t *testing.T) {
	for bits, want := range map[uint16]float32{
		0: 0, 0x3c00: 1, 0xc100: -2.5, 0x0001: 0x1p-24, 0x7bff: 65504, 0xfc00: float32(math.Inf(-1)),
	} {
		if got := element(backend.Tensor{DType: backend.F16, Data: binary.LittleEndian.AppendUint16(nil, bits)}, 0); got != want {
			t.Errorf("%#04x is %g, want %g", bits, got, want)
		}
	}
}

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
		layers := 0
		for _, g := range c.groups() {
			layers += g.layers
		}
		if _, err := c.fingerprint(""); err != nil || layers != len(c.Layers) {
			t.Fatalf("accepted, with %d of %d layers in groups and the error %v", layers, len(c.Layers), err)
		}
	})
}
