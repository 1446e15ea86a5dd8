package schema

import (
	"cmp"
	"fmt"
	"slices"
	"unicode/utf8"
)

func (c *Compiler) string(all conjunction) *expr {
	length := anyCount()
	var patterns []string
	for _, n := range all {
		length = length.within(n.length)
		patterns = append(patterns, c.patternsOf(n)...)
	}
	key := fmt.Sprintf("%v%q", length, patterns)
	if e := c.scalars[key]; !c.Spend(len(key)/16) || e != nil {
		return cmp.Or(e, c.Empty())
	}
	if patterns == nil {
		c.scalars[key] = c.Seq(c.quote, c.FreeText(c.char, length.min, length.max), c.quote)
		return c.scalars[key]
	}
	var p product
	for _, n := range all {
		for _, pattern := range c.patternsOf(n) {
			if err := p.add(c.Builder, pattern); err != nil {
				c.refuse(n, "pattern", "cannot be enforced: "+err.Error())
			}
		}
	}
	c.scalars[key] = c.Seq(c.quote, c.matching(&p, length))
	return c.scalars[key]
}

// patternsOf returns a node's pattern, and the one for its format. Zod names many formats
// of its own, and gives the pattern for each.
func (c *Compiler) patternsOf(n *node) (patterns []string) {
	if n.pattern != nil {
		patterns = append(patterns, *n.pattern)
	}
	if n.format == nil {
		return patterns
	}
	pattern, known := formatPattern(*n.format)
	if !known && n.pattern == nil && !slices.ContainsFunc(n.also, func(part *node) bool { return part.pattern != nil }) {
		c.refuse(n, "format", fmt.Sprintf("cannot be enforced for %.40q without a pattern", *n.format))
	}
	if pattern != "" {
		patterns = append(patterns, "^(?:"+pattern+")$")
	}
	return patterns
}

// formatPattern returns a pattern for the usual spellings of a format, which is empty if
// any string will do.
func formatPattern(format string) (pattern string, known bool) {
	const (
		hex      = `[0-9a-fA-F]`
		leapYear = `[1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00`
		monthDay = `(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31`
		date     = `([1-9]\d{3}-(` + monthDay + `)|(` + leapYear + `)-02-29)`
		clock    = `([01]\d|2[0-3]):[0-5]\d`
		time     = clock + `:[0-5]\d(\.\d{1,6})?(Z|[+-]` + clock + `)`
		label    = `[a-zA-Z0-9]+(-[a-zA-Z0-9]+)*`
		host     = `(` + label + `\.)+[a-zA-Z]{2,12}`
		octet    = `(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
		urlChar  = `([\w.~!$&'()*+,;=:@/-]|%` + hex + `{2})`
		period   = `T(\d{1,4}H(\d{1,4}M(\d{1,4}S)?)?|\d{1,4}M(\d{1,4}S)?|\d{1,4}S)`
	)
	switch format {
	case "date":
		return date, true
	case "time":
		return time, true
	case "date-time":
		return date + "T" + time, true
	case "duration":
		return `P(\d{1,4}W|\d{1,4}D(` + period + `)?|` + period + `)`, true
	case "uuid":
		return hex + `{8}(-` + hex + `{4}){3}-` + hex + `{12}`, true
	case "uuid4":
		return hex + `{8}-` + hex + `{4}-4` + hex + `{3}-[89abAB]` + hex + `{3}-` + hex + `{12}`, true
	case "email":
		return `[\w+-]+(\.[\w+-]+)*@` + host, true
	case "hostname":
		return `[a-z0-9]([a-z0-9-]{0,28}[a-z0-9])?(\.[a-z0-9]([a-z0-9-]{0,28}[a-z0-9])?){0,4}`, true
	case "ipv4":
		return octet + `(\.` + octet + `){3}`, true
	case "ipv6":
		return hex + `{1,4}(:` + hex + `{1,4}){7}|(` + hex + `{1,4}(:` + hex + `{1,4}){0,2})?::(` + hex + `{1,4}(:` + hex + `{1,4}){0,3})?`, true
	case "uri":
		return `https?://` + host + `(:[1-9]\d{0,3})?(/` + urlChar + `*)?(\?` + urlChar + `*)?(#` + urlChar + `*)?`, true
	case "binary", "password", "path":
		return "", true
	}
	return "", false
}

func (c *Compiler) oneOfBytes(bytes string) *expr {
	choice := c.Choice()
	for _, b := range []byte(bytes) {
		choice.Add(c.Range(b, b))
	}
	return choice
}

// anyChar is one character of a JSON string. Escaped surrogates come only in pairs.
func (c *Compiler) anyChar() *expr {
	hex := c.Choice(c.Range('0', '9'), c.Range('a', 'f'), c.Range('A', 'F'))
	d := c.oneOfBytes("dD")
	unit := c.Choice(
		c.Seq(c.Choice(c.Range('0', '9'), c.oneOfBytes("abcefABCEF")), hex, hex, hex),
		c.Seq(d, c.Range('0', '7'), hex, hex),
		c.Seq(d, c.oneOfBytes("89abAB"), hex, hex, c.Literal(`\u`), d, c.oneOfBytes("cdefCDEF"), hex, hex),
	)
	escape := c.Seq(c.Literal(`\`), c.Choice(c.oneOfBytes(`"\/bfnrt`), c.Seq(c.Literal("u"), unit)))
	return c.Choice(c.Range(' ', '!'), c.Range('#', '['), c.Runes(']', utf8.MaxRune), escape)
}

// chars is one character of a JSON string from some ranges, given as first and last.
func (c *Compiler) chars(ranges []rune) *expr {
	key := keyOf(ranges)
	if e := c.runeSets[key]; e != nil {
		return e
	}
	choice := c.Choice()
	c.runeSets[key] = choice
	for i := 0; i < len(ranges) && c.Err() == nil; i += 2 {
		lo, hi := ranges[i], ranges[i+1]
		for _, escaped := range "\t\n\"\\" {
			if lo <= escaped && escaped <= hi {
				quoted := spell(string(escaped))
				choice.Add(c.Runes(lo, escaped-1), c.Literal(quoted[1:len(quoted)-1]))
				lo = escaped + 1
			}
		}
		choice.Add(c.Runes(lo, hi))
	}
	return choice
}
