package jinja

import (
	"math/big"
	"slices"
	"strings"
)

// library is all that a template can use by name.
type library struct {
	filters, tests map[string]builtin
	globals        map[string]Value
	methods        map[string]map[string]builtin // by typeName
}

var builtins = library{
	filters: filters(),
	tests:   tests(),
	globals: map[string]Value{
		"cycler":          builtin(newCycler),
		"dict":            dictType{},
		"joiner":          takes(newJoiner, "sep", ", "),
		"namespace":       builtin(newNamespace),
		"raise_exception": takes(func(r *run, a []Value) Value { panic(refusal(r.str(a[0]))) }, "message"),
		"range":           builtin(newRange),
	},
	methods: map[string]map[string]builtin{
		"str":   stringMethods(),
		"dict":  dictMethods(),
		"list":  {"count": takes(countItems, "_ _"), "index": takes(indexOfItem, "_ _ _ _", nil, nil), "copy": ofOne(identity)},
		"tuple": {"count": takes(countItems, "_ _"), "index": takes(indexOfItem, "_ _ _ _", nil, nil)},
		"float": {"is_integer": ofOne(func(_ *run, v Value) Value { return floorRemainderOfFloats(v.(float64), 1) == 0 })},
	},
}

func ofOne(function func(*run, Value) Value) builtin {
	return takes(func(r *run, a []Value) Value { return function(r, a[0]) }, "_")
}

func identity(_ *run, v Value) Value { return v }

func filters() map[string]builtin {
	all := map[string]builtin{
		"abs":            takes(absFilter, "_"),
		"attr":           takes(attrFilter, "obj name"),
		"batch":          takes(lazy(batchFilter), "value linecount fill_with", nil),
		"capitalize":     changing(capitalize),
		"center":         takes(onText(centerFilter), "value width", 80),
		"default":        takes(defaultFilter, "value default_value boolean", "", false),
		"dictsort":       takes(dictSortFilter, "value case_sensitive by reverse", false, "key", false),
		"escape":         ofOne(func(r *run, v Value) Value { return r.escape(v) }),
		"filesizeformat": takes(fileSizeFilter, "value binary", false),
		"first":          takes(firstFilter, "seq"),
		"float":          takes(floatFilter, "value default", 0.0),
		"forceescape":    ofOne(func(r *run, v Value) Value { return r.escape(r.str(v)) }),
		"format":         formatFilter,
		"groupby":        takes(groupByFilter, "value attribute default case_sensitive", nil, false),
		"indent":         takes(indentFilter, "s width first blank", 4, false, false),
		"int":            takes(intFilter, "value default base", 0, 10),
		"items":          takes(lazy(itemsFilter), "value"),
		"join":           takes(joinFilter, "value d attribute", "", nil),
		"last":           takes(lastFilter, "seq"),
		"length":         ofOne(func(_ *run, v Value) Value { return length(v) }),
		"list":           ofOne(func(r *run, v Value) Value { return List(r.items(v)) }),
		"lower":          changing(lower),
		"map":            mapFilter,
		"max":            extreme(1),
		"min":            extreme(-1),
		"pprint":         takes(pprintFilter, "value"),
		"reject":         selecting(false, false),
		"rejectattr":     selecting(false, true),
		"replace":        takes(replaceFilter, "s old new count", nil),
		"reverse":        takes(reverseFilter, "value"),
		"round":          takes(roundFilter, "value precision method", 0, "common"),
		"safe":           ofOne(func(r *run, v Value) Value { return markup(r.str(v)) }),
		"select":         selecting(true, false),
		"selectattr":     selecting(true, true),
		"slice":          takes(lazy(sliceFilter), "value slices fill_with", nil),
		"sort":           takes(sortFilter, "value reverse case_sensitive attribute", false, false, nil),
		"string":         ofOne(func(r *run, v Value) Value { return like(v, r.str(v)) }),
		"striptags":      takes(stripTagsFilter, "value"),
		"sum":            takes(sumFilter, "iterable attribute start", nil, 0),
		"title":          takes(titleFilter, "s"),
		"tojson":         takes(toJSONFilter, "x ensure_ascii indent separators sort_keys", false, nil, nil, false),
		"trim":           takes(onText(stripper(strings.TrimFunc)), "value chars", nil),
		"truncate":       takes(truncateFilter, "s length killwords end leeway", 255, false, "...", nil),
		"unique":         takes(lazy(uniqueFilter), "value case_sensitive attribute", false, nil),
		"upper":          changing(upper),
		"urlencode":      takes(urlEncodeFilter, "value"),
		"wordcount":      takes(wordCountFilter, "s"),
		"wordwrap":       takes(wordWrapFilter, "s width break_long_words wrapstring break_on_hyphens", 79, true, nil, true),
		"xmlattr":        takes(xmlAttributesFilter, "d autospace", true),
	}
	all["count"], all["d"], all["e"] = all["length"], all["default"], all["escape"]
	return all
}

func attrFilter(r *run, a []Value) Value {
	if v, ok := r.attribute(a[0], mustString(a[1])); ok {
		return v
	}
	return undefined{a[1], typeName(a[0])}
}

func defaultFilter(_ *run, a []Value) Value {
	if isUndefined(a[0]) || truthy(a[2]) && !truthy(a[0]) {
		return a[1]
	}
	return a[0]
}

func tests() map[string]builtin {
	all := map[string]builtin{
		"divisibleby": takes(func(r *run, a []Value) Value { return r.equal(r.modulo(a[0], a[1]), 0) }, "value num"),
		"even":        ofOne(func(r *run, v Value) Value { return r.equal(r.modulo(v, 2), 0) }),
		"filter":      ofOne(func(r *run, v Value) Value { return isIn(r, r.filters, v) }),
		"lower":       ofOne(func(r *run, v Value) Value { return isLower(r.str(v)) }),
		"odd":         ofOne(func(r *run, v Value) Value { return r.equal(r.modulo(v, 2), 1) }),
		"sameas":      takes(func(r *run, a []Value) Value { return r.same(a[0], a[1]) }, "value other"),
		"test":        ofOne(func(r *run, v Value) Value { return isIn(r, r.tests, v) }),
		"upper":       ofOne(func(r *run, v Value) Value { return isUpper(r.str(v)) }),
	}
	for name, test := range map[string]func(Value) bool{
		"boolean":   is[bool],
		"callable":  isCallable,
		"defined":   func(v Value) bool { return !isUndefined(v) },
		"escaped":   is[markup],
		"false":     func(v Value) bool { return v == false },
		"float":     is[float64],
		"integer":   func(v Value) bool { return is[int](v) || is[*big.Int](v) },
		"iterable":  isIterable,
		"mapping":   is[*Dict],
		"none":      func(v Value) bool { return v == nil },
		"number":    isNumber,
		"sequence":  func(v Value) bool { return hasLength(v) && !strings.HasPrefix(typeName(v), "dict_") },
		"string":    func(v Value) bool { return is[string](v) || is[markup](v) },
		"true":      func(v Value) bool { return v == true },
		"undefined": isUndefined,
	} {
		all[name] = ofOne(func(_ *run, v Value) Value { return test(v) })
	}
	for _, spellings := range []string{"== eq equalto", "!= ne", "< lt lessthan", "<= le", "> gt greaterthan", ">= ge", "in"} {
		names := strings.Fields(spellings)
		holds := comparisons[names[0]]
		for _, name := range names {
			all[name] = takes(func(r *run, a []Value) Value { return holds(r, a[0], a[1]) }, "_ _")
		}
	}
	return all
}

func isIn(r *run, table map[string]builtin, name Value) bool {
	s, _ := r.hashKey(name).(string)
	return table[s] != nil
}

func dictMethods() map[string]builtin {
	viewOf := func(kind string, items func(*Dict) []Value) builtin {
		return ofOne(func(_ *run, v Value) Value { return &view{kind: kind, items: items(v.(*Dict))} })
	}
	get := func(r *run, a []Value) Value {
		d := a[0].(*Dict)
		if i := d.find(r, a[1]); i >= 0 {
			return d.values[i]
		}
		return a[2]
	}
	return map[string]builtin{
		"copy":   ofOne(identity),
		"get":    takes(get, "_ _ _", nil),
		"items":  viewOf("dict_items", (*Dict).pairs),
		"keys":   viewOf("dict_keys", func(d *Dict) []Value { return d.keys }),
		"values": viewOf("dict_values", func(d *Dict) []Value { return d.values }),
	}
}

func countItems(r *run, a []Value) Value {
	count := 0
	for _, item := range r.items(a[0]) {
		count += mustInt(r.equal(item, a[1]))
	}
	return count
}

func indexOfItem(r *run, a []Value) Value {
	items := r.items(a[0])
	start, count := span(len(items), a[2], a[3], 1)
	i := slices.IndexFunc(items[start:start+count], func(item Value) bool { return r.equal(item, a[1]) })
	if i < 0 {
		fail("the item is not in the %s", typeName(a[0]))
	}
	return start + i
}
