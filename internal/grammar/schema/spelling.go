package schema

import (
	"slices"
	"strings"
)

// Style is a way to write values. The zero value is JSON.
type Style struct {
	Python, Sorted bool
	// Quote, unless nil, encloses strings that have no escapes, and keys are bare.
	Quote *expr
	// QuoteStops are what such a string cannot hold.
	QuoteStops []string
	Members    *Members
}

// Members writes the properties of the outermost object, which has no braces.
type Members struct {
	Open, Middle, Close, Separator *expr
	// With RawMiddle, a string comes after that as it is, and holds none of RawStops.
	RawMiddle *expr
	RawStops  []string
}

// The names that may be made up where keys have no quotes. They hold no format's punctuation.
const (
	wordKey   = `^[A-Za-z_\x{a1}-\x{10ffff}][\w\x{a1}-\x{10ffff}-]*$`
	symbolKey = `^[\w$@.\x{a1}-\x{10ffff}-]+$`
	phraseKey = `^[\w$@.:/\x{a1}-\x{10ffff}-]+( [\w$@.:/\x{a1}-\x{10ffff}-]+)*$`
)

// spelling is how the values at some depth are written.
type spelling struct {
	space, comma, colon, quote, char *expr
	python, sorted                   bool
	// raw strings have no escapes, hold none of stops, and match keyPattern if there is one.
	raw        bool
	stops      []string
	keyPattern string
	// canonical writes equal values alike, so that a set can tell them by their text.
	canonical bool
	// only has the types that are written.
	only    typeSet
	members *Members

	// nested writes what is inside an array or an object, keys the keys, and items those of a set.
	nested, keys, items *spelling
	// rawValues, if there is one, writes the members that are strings, and nested the others.
	rawValues *spelling

	languages map[string]*expr // by the nodes that apply
	scalars   map[string]*expr // strings and numbers, by their constraints
	runeSets  map[string]*expr
}

// maxIndent bounds white space, in which a model that is at a loss would stay for ever.
const maxIndent = 40

// variant returns a spelling like s, with nothing compiled yet.
func (s spelling) variant() *spelling {
	s.languages, s.scalars, s.runeSets = map[string]*expr{}, map[string]*expr{}, map[string]*expr{}
	return &s
}

func (c *Compiler) jsonSpelling() *spelling {
	s := spelling{only: typeAny, quote: c.Literal(`"`), char: c.anyChar()}.variant()
	indent := c.Choice(c.Repeat(c.Literal(" "), 0, maxIndent), c.Repeat(c.Literal("\t"), 1, maxIndent/4))
	s.space = c.Choice(c.Empty(), c.Literal(" "), c.Seq(c.Literal("\n"), indent))
	s.comma, s.colon = c.Seq(c.Literal(","), s.space), c.Seq(c.Literal(":"), c.Optional(c.Literal(" ")))
	s.nested, s.keys = s, s
	return s
}

func (c *Compiler) rawSpelling(quote *expr, stops []string, keyPattern string) *spelling {
	return spelling{only: typeString, raw: true, quote: quote, stops: stops, keyPattern: keyPattern}.variant()
}

// In returns a compiler that writes in a style.
func (c *Compiler) In(style Style) *Compiler {
	s := c.json.variant()
	s.python, s.sorted, s.nested, s.keys, s.items = style.Python, style.Sorted, s, s, nil
	if style.Python {
		s.char = c.plainChar() // Python reads JSON's other escapes differently.
	}
	if style.Quote != nil {
		s.raw, s.quote, s.stops = true, style.Quote, style.QuoteStops
		s.space, s.comma, s.colon = c.Empty(), c.Literal(","), c.Literal(":")
		s.keys = c.rawSpelling(c.Empty(), nil, symbolKey)
	}
	if style.Members == nil {
		return c.with(s)
	}
	outer := s.variant()
	outer.members, outer.keys = style.Members, c.rawSpelling(c.Empty(), nil, phraseKey)
	if style.Python {
		outer.keys.keyPattern = wordKey
	}
	if style.Members.RawMiddle != nil {
		outer.rawValues = c.rawSpelling(c.Empty(), style.Members.RawStops, "")
		outer.nested = s.variant()
		outer.nested.only &^= typeString
	}
	return c.with(outer)
}

func (c *Compiler) with(s *spelling) *Compiler { return &Compiler{c.shared, s} }

// canonically returns a compiler that writes each value in one way.
func (c *Compiler) canonically() *Compiler {
	if c.items == nil {
		s := c.variant()
		s.canonical, s.nested, s.items = true, s, s
		if !s.raw {
			s.space, s.comma, s.colon, s.char, s.keys = c.Empty(), c.Literal(", "), c.Literal(": "), c.plainChar(), s
		}
		c.items = s
	}
	return c.with(c.items)
}

// constant is null, true or false.
func (c *Compiler) constant(json, python string) *expr {
	if c.python {
		return c.Literal(python)
	}
	return c.Literal(json)
}

// fixed is the language of some values.
func (c *Compiler) fixed(values []any) *expr {
	choice := c.Choice()
	var texts, raws []string
	for _, value := range values {
		text, isString := value.(string)
		switch types := typeOf(value); {
		case types&c.only == 0 || c.Err() != nil:
		case isString && c.raw:
			if !slices.ContainsFunc(c.stops, func(stop string) bool { return strings.Contains(text, stop) }) {
				raws = append(raws, text)
			}
		case isString || types == typeNumber || !c.raw && !c.python && c.members == nil:
			texts = append(texts, spell(value))
		default:
			choice.Add(c.fixedParts(value))
		}
	}
	if raws != nil {
		choice.Add(c.Seq(c.quote, c.Literals(raws), c.quote))
	}
	choice.Add(c.Literals(texts))
	return choice
}

// fixedParts is a value that JSON spells differently.
func (c *Compiler) fixedParts(value any) *expr {
	var parts []*expr
	separator := c.separator()
	add := func(part *expr) {
		if parts != nil {
			parts = append(parts, separator)
		}
		parts = append(parts, part)
	}
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			add(c.with(c.nested).fixed([]any{item}))
		}
		return c.Seq(c.Literal("["), c.Seq(parts...), c.Literal("]"))
	case *object:
		for _, key := range value.keys {
			add(c.member(c.with(c.keys).fixed([]any{key}), func(c *Compiler) *expr { return c.fixed([]any{value.values[key]}) }))
		}
		if c.members != nil {
			return c.Seq(parts...)
		}
		return c.Seq(c.Literal("{"), c.Seq(parts...), c.Literal("}"))
	case bool:
		if value {
			return c.constant("true", "True")
		}
		return c.constant("false", "False")
	}
	return c.constant("null", "None")
}
