package schema

import (
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	// lastFolded is about the highest character that has another case.
	lastFolded = 0x1ffff
	// A unit of work is about a microsecond.
	foldsPerUnit, unitsPerCategory = 32, 64
)

var (
	caseFlag = regexp.MustCompile(`\(\?[a-zA-Z-]*i`)
	// wideRangeEnd is the end of a range that may go beyond ASCII: the digits of an escape, or the character.
	wideRangeEnd = regexp.MustCompile(`-(?:\\x\{([0-9a-fA-F]+)\}|([^\x00-\x7f]))`)
)

// parseCost foresees the work of Go's parser, which cannot be interrupted. It copies each category
// that a pattern names, and folds the case of a range one character at a time.
func parseCost(pattern string) int {
	cost := unitsPerCategory * (strings.Count(pattern, `\p`) + strings.Count(pattern, `\P`))
	if !caseFlag.MatchString(pattern) {
		return cost
	}
	for _, end := range wideRangeEnd.FindAllStringSubmatch(pattern, -1) {
		last, _ := utf8.DecodeRuneInString(end[2])
		if code, err := strconv.ParseInt(end[1], 16, 32); err == nil {
			last = rune(code)
		}
		cost += int(min(last, lastFolded)) / foldsPerUnit
	}
	return cost
}
