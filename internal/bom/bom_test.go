package bom

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestFilesAsEditorsSaveThem(t *testing.T) {
	for _, c := range []struct{ name, saved, want string }{
		{"empty", "", ""},
		{"one byte", "a", "a"},
		{"UTF-8", "aé€", "aé€"},
		{"UTF-8 with a mark", "\ufeffaé€", "aé€"},
		{"only a mark", "\ufeff", ""},
		{"a mark inside", "a\ufeffb", "a\ufeffb"},
		{"not UTF-8", "a\xe9\xff\xfe", "a\xe9\xff\xfe"},
		{"not UTF-8 after a mark", "\ufeffa\xe9", "a\xe9"},
		{"UTF-16, little-endian", "\xff\xfea\x00\xe9\x00\x3d\xd8\x00\xde", "aé😀"},
		{"UTF-16, big-endian", "\xfe\xff\x00a\x00\xe9", "aé"},
		{"UTF-16 that grows", "\xff\xfe" + strings.Repeat("\xac\x20", 100), strings.Repeat("€", 100)},
		{"UTF-16 cut short", "\xff\xfea\x00b", "a\ufffd"},
	} {
		if got := Decode([]byte(c.saved)); string(got) != c.want {
			t.Errorf("%s: decoded %q, want %q", c.name, got, c.want)
		}
		got, err := io.ReadAll(NewReader(iotest.OneByteReader(strings.NewReader(c.saved))))
		if string(got) != c.want || err != nil {
			t.Errorf("%s: read %q, %v; want %q", c.name, got, err, c.want)
		}
	}
}

func TestTrimDoesNotCopy(t *testing.T) {
	body := []byte("\ufeff{}")
	if got := Trim(body); string(got) != "{}" || &got[0] != &body[3] {
		t.Errorf("got %q, or a copy", got)
	}
}
