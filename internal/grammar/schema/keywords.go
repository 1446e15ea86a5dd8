package schema

import (
	"encoding/json"
	"fmt"
	"math/big"
	"net/url"
	"strconv"
	"strings"

	"github.com/baton-serving/baton/internal/grammar/automaton"
)

// keywordParser reads one keyword into its node.
type keywordParser struct {
	*document
	n       *node
	schema  *object
	keyword string
	value   any
}

func (p keywordParser) refuse(why string) { p.Compiler.refuse(p.n, p.keyword, why) }

// parse ignores a keyword that no draft defines as a constraint, as validators do.
func (p keywordParser) parse() {
	if p.value == nil && p.keyword != "const" {
		return
	}
	switch {
	case p.parseGeneral():
	case p.parseNumeric():
		p.n.implied |= typeNumber
	case p.parseString():
		p.n.implied |= typeString
	case p.parseArray():
		p.n.implied |= typeArray
	case p.parseObject():
		p.n.implied |= typeObject
	}
}

func (p keywordParser) parseGeneral() bool {
	n := p.n
	switch p.keyword {
	case "type":
		p.parseType()
	case "const":
		p.addPart().values = []any{p.value}
	case "enum":
		p.addPart().values = p.list()
	case "$ref":
		p.parseRef()
	case "allOf":
		n.also = append(n.also, p.subschemas()...)
	case "anyOf", "oneOf":
		part := p.addPart()
		part.union, part.oneOf = p.subschemas(), p.keyword == "oneOf"
	case "discriminator":
		// Pydantic needs the property even where it has a default, and so is not required.
		if o, ok := p.value.(*object); ok {
			if name, ok := o.values["propertyName"].(string); ok {
				p.addPart().required = []string{name}
			}
		}
	case "not":
		if o, ok := p.value.(*object); p.value != true && (!ok || len(o.keys) > 0) {
			p.refuse("cannot be enforced")
		}
		p.addPart().types = 0
	case "$id":
		if p.root != p.schema && strings.Contains(p.spell(p.schema), `"$ref"`) {
			p.refuse("cannot be enforced: it changes what the references below it mean")
		}
	case "if", "contains", "dependencies", "dependentRequired", "dependentSchemas",
		"unevaluatedItems", "unevaluatedProperties", "$dynamicRef", "$recursiveRef":
		p.refuse("cannot be enforced")
	default:
		return false
	}
	return true
}

func (p keywordParser) addPart() *node {
	part := p.newNode(p.n.path)
	p.n.also = append(p.n.also, part)
	return part
}

func (p keywordParser) parseType() {
	names, ok := p.value.([]any)
	if !ok {
		names = []any{p.value}
	}
	p.n.types = 0
	for _, name := range names {
		if typeNamed(name) == 0 {
			p.refuse(fmt.Sprintf("has the unknown type %.40s", spell(name)))
		}
		p.n.types |= typeNamed(name)
	}
}

func (p keywordParser) parseRef() {
	ref := p.text()
	pointer, err := url.PathUnescape(ref)
	steps := strings.Split(pointer, "/")
	if err != nil || steps[0] != "#" {
		p.refuse("cannot be enforced: only a JSON pointer into the same schema, such as #/$defs/Name, is followed")
		return
	}
	target := p.root
	for _, step := range steps[1:] {
		o, isObject := target.(*object)
		list, _ := target.([]any)
		if i, err := strconv.Atoi(step); isObject {
			target = o.values[strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~")]
		} else if err == nil && i >= 0 && i < len(list) {
			target = list[i]
		} else {
			target = nil
		}
	}
	if target == nil {
		p.refuse(fmt.Sprintf("points to %.200q, which does not exist", ref))
		return
	}
	part := p.document.parse(target, ref)
	p.n.also = append(p.n.also, part)
}

func (p keywordParser) parseNumeric() bool {
	_, isFlag := p.value.(bool) // Draft 4 spells exclusiveness as a flag beside the bound.
	switch n := p.n; p.keyword {
	case "minimum":
		n.lower = append(n.lower, bound{p.number(), p.schema.values["exclusiveMinimum"] == true})
	case "maximum":
		n.upper = append(n.upper, bound{p.number(), p.schema.values["exclusiveMaximum"] == true})
	case "exclusiveMinimum":
		if !isFlag {
			n.lower = append(n.lower, bound{p.number(), true})
		}
	case "exclusiveMaximum":
		if !isFlag {
			n.upper = append(n.upper, bound{p.number(), true})
		}
	case "multipleOf":
		if n.multipleOf = p.number(); n.multipleOf.Sign() <= 0 {
			p.refuse("must be above 0")
		}
		p.extended = p.extended || !n.multipleOf.IsInt() || n.multipleOf.Cmp(big.NewRat(100, 1)) > 0
	default:
		return false
	}
	return true
}

func (p keywordParser) parseString() bool {
	switch n := p.n; p.keyword {
	case "minLength":
		n.length.min = p.count()
	case "maxLength":
		n.length.max = p.count()
	case "pattern":
		n.pattern = new(p.text())
	case "format":
		n.format = new(p.text())
	default:
		return false
	}
	return true
}

func (p keywordParser) parseArray() bool {
	// Before draft 2020-12, a tuple was an array under items, followed by additionalItems.
	_, oldTuple := p.schema.values["items"].([]any)
	switch n := p.n; {
	case p.keyword == "minItems":
		n.itemCount.min = p.count()
	case p.keyword == "maxItems":
		n.itemCount.max = p.count()
	case p.keyword == "uniqueItems":
		n.uniqueItems = p.value != false
	case p.keyword == "prefixItems", p.keyword == "items" && oldTuple:
		n.prefixItems = p.subschemas()
	case p.keyword == "items", p.keyword == "additionalItems" && oldTuple:
		n.items = p.subschema(p.value)
	default:
		return false
	}
	return true
}

func (p keywordParser) parseObject() bool {
	switch n := p.n; p.keyword {
	case "minProperties":
		n.propertyCount.min = p.count()
	case "maxProperties":
		n.propertyCount.max = p.count()
	case "required":
		for _, name := range p.list() {
			p.value = name
			n.required = append(n.required, p.text())
		}
	case "properties":
		o := p.object()
		n.names, n.properties = append([]string{}, o.keys...), map[string]*node{}
		for _, name := range o.keys {
			n.properties[name] = p.subschema(o.values[name], name)
		}
	case "additionalProperties":
		// Beside patternProperties it is about the keys that are never generated.
		if o, _ := p.schema.values["patternProperties"].(*object); o == nil || len(o.keys) == 0 {
			n.additional = p.subschema(p.value)
		}
	case "propertyNames":
		n.propertyNames = p.subschema(p.value)
	case "patternProperties":
		p.parsePatternProperties()
	default:
		return false
	}
	return true
}

func (p keywordParser) parsePatternProperties() {
	o := p.object()
	if len(o.keys) > 1 {
		p.refuse("cannot be enforced with more than one pattern")
	}
	for _, pattern := range o.keys {
		part := p.addPart()
		part.additional, part.propertyNames = p.subschema(o.values[pattern], pattern), p.newNode(p.n.path)
		part.propertyNames.pattern, part.patterned = &pattern, true
	}
}

func (p keywordParser) subschema(value any, steps ...string) *node {
	path := p.n.path
	if len(path) < 200 {
		path = strings.Join(append([]string{path, p.keyword}, steps...), "/")
	}
	return p.document.parse(value, path)
}

func (p keywordParser) subschemas() []*node {
	nodes := []*node{}
	for i, value := range p.list() {
		nodes = append(nodes, p.subschema(value, strconv.Itoa(i)))
	}
	return nodes
}

func (p keywordParser) list() []any {
	list, ok := p.value.([]any)
	if !ok {
		p.refuse("must be an array")
	}
	return list
}

func (p keywordParser) object() *object {
	o, ok := p.value.(*object)
	if !ok {
		p.refuse("must be an object")
		return &object{}
	}
	return o
}

func (p keywordParser) text() string {
	text, ok := p.value.(string)
	if !ok {
		p.refuse("needs a string")
	}
	return text
}

func (p keywordParser) number() *big.Rat {
	// Trying a float first keeps an exponent of billions from being expanded.
	text, _ := p.value.(json.Number)
	f, err := text.Float64()
	if err != nil || len(text) > 400 {
		p.refuse("must be a number that fits a double")
	} else if f != 0 {
		exact, _ := new(big.Rat).SetString(text.String())
		return exact
	}
	return new(big.Rat)
}

func (p keywordParser) count() int {
	n := p.number()
	if !n.IsInt() || n.Sign() < 0 {
		p.refuse("must be a whole number")
	}
	f, _ := n.Float64()
	return int(min(max(f, 0), automaton.Unbounded))
}
