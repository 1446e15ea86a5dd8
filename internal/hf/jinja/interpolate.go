package jinja

import (
	"regexp"
	"strconv"
	"strings"
)

var conversionSyntax = regexp.MustCompile(`(?s)^(\([^)]*\))?([-+ #0]*)(\*|\d*)(\.(?:\*|\d*))?[hlL]?(.)`)

// percentFormat is Python's format % operand.
func (r *run) percentFormat(format, operand Value) Value {
	args, isTuple := operand.(tuple)
	if !isTuple {
		args = tuple{operand}
	}
	next := func() (v Value) {
		if len(args) == 0 {
			fail("not enough arguments for the format")
		}
		v, args = args[0], args[1:]
		return v
	}
	b := builder{run: r}
	text, rest, found := strings.Cut(mustString(format), "%")
	for b.add(text); found; b.add(text) {
		r.spend(16)
		m := conversionSyntax.FindStringSubmatch(rest)
		if m == nil {
			fail("the format is incomplete")
		}
		if key := m[1]; key != "" {
			args = tuple{r.entry(mustDict(operand), key[1:len(key)-1])}
		}
		if m[0] == "%" {
			b.add("%")
		} else {
			l := r.percentLayout(m[2], m[3], m[4], m[5], next)
			b.add(r.convert(next(), l, is[markup](format)))
		}
		text, rest, found = strings.Cut(rest[len(m[0]):], "%")
	}
	// Python takes these for mappings, whose items need not be used.
	if isMapping := is[*Dict](operand) || is[List](operand) || isUndefined(operand); len(args) > 0 && !isMapping {
		fail("the format does not use all its arguments")
	}
	return like(format, b.String())
}

func (r *run) entry(d *Dict, key string) Value {
	v, ok := d.Get(key)
	if !ok {
		fail("the format needs the key %.100q", key)
	}
	return v
}

func (r *run) percentLayout(flags, width, precision, kind string, next func() Value) layout {
	if width == "*" {
		if width = strconv.Itoa(mustInt(next())); width[0] == '-' {
			flags, width = flags+"-", width[1:]
		}
	}
	if precision == ".*" {
		precision = "." + strconv.Itoa(max(mustInt(next()), 0))
	}
	l := layout{align: ">", kind: kind, width: r.size(width, 0), precision: -1, isAlternate: strings.Contains(flags, "#")}
	if precision != "" {
		l.precision = r.size(precision[1:], 0)
	}
	if strings.Contains(flags, "-") {
		l.align = "<"
	} else if strings.Contains(flags, "0") && !strings.Contains("srac", kind) {
		l.fill, l.align = "0", "="
	}
	for _, sign := range []string{" ", "+"} {
		if strings.Contains(flags, sign) {
			l.sign = sign
		}
	}
	return l
}

// convert writes one operand of %.
func (r *run) convert(v Value, l layout, escapes bool) string {
	switch l.kind {
	case "s", "r", "a":
		if v = r.converted(v, l.kind); escapes {
			v = r.escape(v)
		}
		return r.formatString(mustString(v), l)
	case "e", "E", "f", "F", "g", "G":
		return r.formatFloat(mustFloat(v), l)
	case "c":
		if s, ok := asString(v); ok && length(s) == 1 {
			return r.formatString(s, l)
		}
	case "d", "i", "u":
		if x, ok := v.(float64); ok {
			v = truncate(x)
		}
	case "o", "x", "X":
	default:
		fail("%%%s is not a format", l.kind)
	}
	i, ok := asBig(v)
	if !ok {
		fail("%%%s needs an int, not %s", l.kind, typeName(v))
	}
	return r.formatInteger(i, l)
}

// converted applies str, repr or ascii, by their first letters.
func (r *run) converted(v Value, letter string) Value {
	switch letter {
	case "s":
		return like(v, r.str(v))
	case "r":
		return r.repr(v)
	case "a":
		return r.ascii(v)
	}
	return v
}

func formatFilter(r *run, args []Value, named *Dict) Value {
	format := like(args[0], r.str(args[0]))
	if len(named.keys) == 0 {
		return r.percentFormat(format, tuple(args[1:]))
	} else if len(args) > 1 {
		fail("format takes arguments by position or by name, not both")
	}
	return r.percentFormat(format, named)
}

var (
	fieldSyntax = regexp.MustCompile(`^\{([^{}.\[!:]*)((?:\.\w+|\[[^\]]+\])*)(?:!([sra]))?(?::((?:[^{}]|\{[^{}]*\})*))?\}`)
	stepSyntax  = regexp.MustCompile(`\.\w+|\[[^\]]+\]`)
)

// formatter is Python's str.format.
type formatter struct {
	*run
	args    []Value
	named   *Dict
	escapes bool
	// next is the position of the next {}, or -1 once a field has had a number.
	next int
}

func formatMethod(r *run, args []Value, named *Dict) Value {
	f := formatter{run: r, args: args[1:], named: named, escapes: is[markup](args[0])}
	return f.expand(mustString(args[0]))
}

func (f *formatter) expand(format string) string {
	b := builder{run: f.run}
	for {
		f.spend(16)
		at := strings.IndexAny(format, "{}")
		if at < 0 {
			b.add(format)
			return b.String()
		}
		b.add(format[:at])
		if format = format[at:]; strings.HasPrefix(format[1:], format[:1]) {
			b.add(format[:1])
			format = format[2:]
			continue
		}
		m := fieldSyntax.FindStringSubmatch(format)
		if m == nil {
			fail("the format has a bad field at %.20q", format)
		}
		v := f.converted(f.follow(f.argument(m[1]), m[2]), m[3])
		text := f.formatValue(v, f.expand(m[4]))
		if f.escapes && !is[markup](v) {
			text = string(f.escape(text))
		}
		b.add(text)
		format = format[len(m[0]):]
	}
}

func (f *formatter) argument(name string) Value {
	position, err := strconv.Atoi(name)
	switch {
	case name == "" && f.next >= 0:
		position = f.next
		f.next++
	case name == "" || err == nil && f.next > 0:
		fail("the format has fields with and without numbers")
	case err != nil:
		return f.entry(f.named, name)
	default:
		f.next = -1
	}
	if position < 0 || position >= len(f.args) {
		fail("not enough arguments for the format")
	}
	return f.args[position]
}

// follow applies steps such as .a[0].
func (f *formatter) follow(v Value, path string) Value {
	for path != "" {
		step := stepSyntax.FindString(path)
		if path = path[len(step):]; step[0] == '.' {
			v = f.dot(v, step[1:])
		} else {
			v = f.item(v, indexOrName(step[1:len(step)-1]))
		}
	}
	return v
}

func indexOrName(s string) Value {
	if i, err := strconv.ParseUint(s, 10, 31); err == nil {
		return int(i)
	}
	return s
}
