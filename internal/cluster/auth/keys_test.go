package auth

import (
	"strings"
	"testing"
)

func TestAKeyFileHasAKeyOnEachLine(t *testing.T) {
	for file, want := range map[string]string{
		"one\ntwo":                             "one|two",
		"\ufeff one \r\n\r\n\ufefftwo\t\r\n":   "one|two", // two files, joined by cat
		"one\rtwo\r":                           "one|two",
		"\xff\xfea\x00\r\x00\n\x00b\x00":       "a|b",
		"# Ann's\none\n#revoked\n  # Bo's\n07": "one|07",
		"#alone\n":                             "#alone",
		"pass phrase #1\n":                     "pass phrase #1",
	} {
		if keys, err := ParseKeys([]byte(file)); err != nil || strings.Join(keys, "|") != want {
			t.Errorf("%q: got %q, %v", file, keys, err)
		}
	}
}

func TestAKeyFileThatWouldBeMisreadIsRefused(t *testing.T) {
	for file, want := range map[string]string{
		" \r\n":                  "is blank",
		"# keys go here\n":       "is blank",
		"#hush\n#hush\n":         "is blank",
		"hush\nhush # Ann's\n":   "line 2 has spaces",
		"version: 1\ntenants:\n": "line 1 has spaces",
		"h\x00u\x00s\x00h\x00\n": "line 1 has NUL bytes",
	} {
		if _, err := ParseKeys([]byte(file)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%q: got %v", file, err)
		}
	}
}
