package jinja

import (
	"cmp"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// layout is how % or str.format is asked to write one value.
type layout struct {
	fill, align, sign, grouping string
	isAlternate                 bool // the flag #
	width                       int
	precision                   int // -1 if none is given
	kind                        string
}

var layoutSyntax = regexp.MustCompile(`(?s)^(?:(.)?([<>=^]))?([-+ ])?(#)?(0)?(\d*)([,_])?(?:\.(\d+))?([a-zA-Z%])?$`)

// formatValue is Python's format().
func (r *run) formatValue(v Value, spec string) string {
	if spec == "" {
		return r.str(v)
	}
	m := layoutSyntax.FindStringSubmatch(spec)
	if m == nil {
		fail("%.40q is not a format", spec)
	}
	l := layout{
		fill: m[1], align: m[2], sign: m[3], isAlternate: m[4] != "", grouping: m[7], kind: m[9],
		width: r.size(m[6], 0), precision: r.size(m[8], -1),
	}
	hasZero := m[5] != ""
	if hasZero {
		l.fill = cmp.Or(l.fill, "0")
	}
	if s, ok := asString(v); ok {
		if cmp.Or(l.kind, "s") != "s" || l.sign+l.grouping != "" || l.align == "=" || l.isAlternate {
			fail("%.40q is not a format for a str", spec)
		}
		return r.formatString(s, l)
	}
	if hasZero {
		l.align = cmp.Or(l.align, "=")
	}
	if i, ok := asBig(v); ok && strings.Contains("bcdnoxX", l.kind) && l.precision < 0 {
		return r.formatInteger(i, l)
	} else if ok && l.kind == "" {
		fail("%.40q is not a format for an int", spec)
	}
	return r.formatFloat(mustFloat(v), l)
}

// size reads a width or a precision.
func (r *run) size(digits string, fallback int) int {
	if digits == "" {
		return fallback
	}
	n, _ := strconv.Atoi(digits) // Out of range is the largest int.
	r.checkText(n)
	return n
}

func (r *run) formatString(s string, l layout) string {
	if l.precision >= 0 {
		s = substring(s, 0, l.precision)
	}
	return r.pad("", s, l, "<")
}

func (r *run) pad(prefix, body string, l layout, defaultAlign string) string {
	fill, room := cmp.Or(l.fill, " "), l.width-length(prefix+body)
	switch cmp.Or(l.align, defaultAlign) {
	case "<":
		return prefix + body + r.repeat(fill, room)
	case "=":
		return prefix + r.repeat(fill, room) + body
	case "^":
		return r.repeat(fill, room/2) + prefix + body + r.repeat(fill, room-room/2)
	}
	return r.repeat(fill, room) + prefix + body
}

func (r *run) formatInteger(i *big.Int, l layout) string {
	if l.kind == "c" {
		if i.Sign() < 0 || i.Cmp(big.NewInt(unicode.MaxRune)) > 0 {
			fail("%v is not a character", i)
		}
		return r.pad("", string(rune(i.Int64())), l, ">")
	}
	base, prefix, group := 10, "", 3
	if other, ok := map[string]int{"b": 2, "o": 8, "x": 16, "X": 16}[l.kind]; ok {
		if base, group = other, 4; l.isAlternate {
			prefix = "0" + l.kind
		}
	}
	digits := new(big.Int).Abs(i).Text(base)
	if l.kind == "X" {
		digits = strings.ToUpper(digits)
	}
	return r.formatNumber(i.Sign() < 0, prefix, r.repeat("0", l.precision-len(digits))+digits, "", group, l)
}

func (r *run) formatFloat(x float64, l layout) string {
	size, precision := math.Abs(x), l.precision
	if precision < 0 {
		precision = 6
	}
	var text string
	switch kind := strings.ToLower(l.kind); {
	case !strings.Contains("efgn%", kind):
		fail("%q is not a format for a float", l.kind)
	case !isFinite(x), kind == "" && l.precision < 0:
		text = reprFloat(size)
	case kind == "e" || kind == "f":
		text = strconv.FormatFloat(size, kind[0], precision, 64)
	case kind == "%":
		text = strconv.FormatFloat(size*100, 'f', precision, 64) + "%"
	default:
		text = generalFloat(size, max(precision, 1), l)
	}
	if l.kind != strings.ToLower(l.kind) {
		text = strings.ToUpper(text)
	}
	rest := strings.TrimLeft(text, "0123456789")
	return r.formatNumber(math.Signbit(x), "", text[:len(text)-len(rest)], rest, 3, l)
}

// generalFloat writes so many significant digits, with an exponent only if the number is large or small.
func generalFloat(x float64, digits int, l layout) string {
	number, power, _ := strings.Cut(strconv.FormatFloat(x, 'e', digits-1, 64), "e")
	exponent, _ := strconv.Atoi(power)
	// Without a kind, a plain number keeps a digit after its point.
	keepsPoint, limit := l.kind == "", digits
	if keepsPoint {
		limit--
	}
	if power = "e" + power; exponent >= -4 && exponent < limit {
		number, power = strconv.FormatFloat(x, 'f', digits-1-exponent, 64), ""
	}
	if !l.isAlternate && strings.Contains(number, ".") {
		number = strings.TrimSuffix(strings.TrimRight(number, "0"), ".")
	}
	switch {
	case strings.Contains(number, "."):
	case l.isAlternate:
		number += "."
	case keepsPoint && power == "":
		number += ".0"
	}
	return number + power
}

// formatNumber adds the sign, the separators between groups of whole digits, and the padding.
func (r *run) formatNumber(isNegative bool, prefix, whole, rest string, group int, l layout) string {
	if isNegative {
		prefix = "-" + prefix
	} else if l.sign != "-" {
		prefix = l.sign + prefix
	}
	if l.grouping == "" {
		return r.pad(prefix, whole+rest, l, ">")
	}
	if room := l.width - len(prefix+rest); l.fill == "0" && l.align == "=" {
		whole = r.repeat("0", room-(room-1)/(group+1)-len(whole)) + whole
	}
	b := builder{run: r}
	for i := range len(whole) {
		if i > 0 && (len(whole)-i)%group == 0 {
			b.add(l.grouping)
		}
		b.add(whole[i : i+1])
	}
	return r.pad(prefix, b.String()+rest, l, ">")
}
