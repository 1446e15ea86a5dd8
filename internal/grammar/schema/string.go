package schema

import (
	"cmp"
	"fmt"
	"regexp"
	"unicode/utf8"

	"github.com/baton-serving/baton/internal/grammar/automaton"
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
	switch {
	case patterns == nil && !c.raw:
		c.scalars[key] = c.Seq(c.quote, c.StringBody(c.char, length.min, length.max), c.quote)
	case patterns == nil && length == anyCount() && c.keyPattern == "":
		c.scalars[key] = c.Seq(c.quote, c.Free(automaton.Free{Stops: c.stops}), c.quote)
	default:
		c.scalars[key] = c.Seq(c.quote, c.matching(c.productOf(all), length))
	}
	return c.scalars[key]
}

func (c *Compiler) productOf(all conjunction) *product {
	p := &product{programSet: programSet{builder: c.Builder}, allowed: patternAlphabet()}
	for _, n := range all {
		for _, pattern := range c.patternsOf(n) {
			if err := p.add(pattern); err != nil {
				c.refuse(n, "pattern", "cannot be enforced: "+err.Error())
			}
		}
	}
	if c.keyPattern != "" {
		c.Fail(p.compile(c.keyPattern, false))
	}
	for _, stop := range c.stops {
		c.Fail(p.compile(regexp.QuoteMeta(stop), true))
	}
	return p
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

// plainChar is one character of a string, with an escape only where it needs one.
func (c *Compiler) plainChar() *expr {
	escape := c.Seq(c.Literal(`\`), c.oneOfBytes(`"\bfnrt`))
	return c.Choice(c.Range(' ', '!'), c.Range('#', '['), c.Runes(']', utf8.MaxRune), escape)
}

// chars is one character of a string from some ranges, given as first and last.
func (c *Compiler) chars(ranges []rune) *expr {
	key := fmt.Sprint(ranges)
	if e := c.runeSets[key]; e != nil {
		return e
	}
	choice := c.Choice()
	c.runeSets[key] = choice
	for i := 0; i < len(ranges) && c.Err() == nil; i += 2 {
		lo, hi := ranges[i], ranges[i+1]
		for _, escaped := range "\t\n\"\\" {
			if !c.raw && lo <= escaped && escaped <= hi {
				quoted := spell(string(escaped))
				choice.Add(c.Runes(lo, escaped-1), c.Literal(quoted[1:len(quoted)-1]))
				lo = escaped + 1
			}
		}
		choice.Add(c.Runes(lo, hi))
	}
	return choice
}
