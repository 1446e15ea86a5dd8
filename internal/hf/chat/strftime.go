package chat

import (
	"fmt"
	"strings"
	"time"
)

// maxTimeFormat bounds a format, which may be a client's argument.
const maxTimeFormat = 1 << 16

// strftime is Python's on Linux, for a time that has no zone.
func strftime(t time.Time, format string) (string, error) {
	if len(format) > maxTimeFormat {
		return "", fmt.Errorf("strftime_now: the format has more than %d bytes", maxTimeFormat)
	}
	var b strings.Builder
	for {
		text, rest, found := strings.Cut(format, "%")
		if b.WriteString(text); !found {
			return b.String(), nil
		}
		rest, isUnpadded := strings.CutPrefix(rest, "-")
		letter := rest[:min(1, len(rest))]
		value, ok := timeField(t, letter)
		if !ok {
			return "", fmt.Errorf("strftime_now: %%%s is not supported", letter)
		}
		for isUnpadded && len(value) > 1 && strings.Contains("0 ", value[:1]) {
			value = value[1:]
		}
		b.WriteString(value)
		format = rest[1:]
	}
}

var timeLayouts = map[string]string{
	"Y": "2006", "y": "06", "m": "01", "d": "02", "e": "_2", "j": "002", "B": "January", "b": "Jan", "h": "Jan", "A": "Monday", "a": "Mon",
	"H": "15", "I": "03", "M": "04", "S": "05", "p": "PM", "P": "pm",
	"F": time.DateOnly, "D": "01/02/06", "x": "01/02/06", "T": time.TimeOnly, "X": time.TimeOnly, "R": "15:04", "r": "03:04:05 PM", "c": time.ANSIC,
	"%": "%", "n": "\n", "t": "\t", "Z": "", "z": "",
}

func timeField(t time.Time, letter string) (string, bool) {
	if layout, ok := timeLayouts[letter]; ok {
		return t.Format(layout), true
	}
	isoYear, isoWeek := t.ISOWeek()
	sinceSunday, sinceMonday := int(t.Weekday()), int(t.Weekday()+6)%7
	number, ok := map[string]struct {
		format string
		value  int
	}{
		"C": {"%02d", t.Year() / 100}, "G": {"%d", isoYear}, "V": {"%02d", isoWeek},
		"U": {"%02d", (t.YearDay() + 6 - sinceSunday) / 7}, "W": {"%02d", (t.YearDay() + 6 - sinceMonday) / 7},
		"w": {"%d", sinceSunday}, "u": {"%d", sinceMonday + 1},
		"k": {"%2d", t.Hour()}, "l": {"%2d", (t.Hour()+11)%12 + 1}, "f": {"%06d", t.Nanosecond() / 1000}, "s": {"%d", int(t.Unix())},
	}[letter]
	return fmt.Sprintf(number.format, number.value), ok
}
