package auth

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/baton-serving/baton/internal/bom"
)

// ParseKeys reads a file of keys, one a line. It skips blank lines and those that start with #.
// A file with no key is an error, because taking it for "none" would open the door. No error
// quotes the file.
func ParseKeys(file []byte) ([]string, error) {
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "").Replace(string(bom.Decode(file)))
	// A file of one line is that key, whatever it looks like, as in release 3e08e8c.
	alone := !strings.Contains(strings.TrimSpace(text), "\n")
	var keys []string
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimSpace(line)
		isComment := strings.HasPrefix(line, "#") && (!alone || strings.ContainsFunc(line, unicode.IsSpace))
		switch {
		case line == "" || isComment:
		case strings.ContainsFunc(line, func(c rune) bool { return c < ' ' && c != '\t' }):
			return nil, fmt.Errorf("line %d has NUL bytes or other control characters; it must be UTF-8 text", i+1)
		case !alone && strings.ContainsFunc(line, unicode.IsSpace):
			// A heading, or a line of some other file, would be a key that anyone can guess.
			return nil, fmt.Errorf("line %d has spaces; a line is one key, or a comment that starts with #", i+1)
		default:
			keys = append(keys, line)
		}
	}
	if len(keys) == 0 {
		return nil, errors.New("it is blank; it must hold at least one key")
	}
	return keys, nil
}
