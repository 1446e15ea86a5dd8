package metrics

import (
	"maps"
	"slices"
	"strings"
)

// side is the kind of process that serves a family. Each fact has one side, so that a sum
// over all the pages of a cluster counts it once.
type side string

const (
	routerSide side = "router"
	workerSide side = "worker"
)

// dialect is another server's metric names, as a table over the native ones.
type dialect struct {
	name, prefix string
	rules        []rule
}

func dialects() []dialect { return []dialect{sglang(), vllm(), vllmOmni()} }

// rule makes series of one dialect family from the series of one native family. Rules may
// share a name, and series that end up with equal labels are added together.
type rule struct {
	side   side
	name   string
	source selector
	// copied maps a label to the native label whose value it takes; fixed gives the others.
	copied, fixed map[string]string
	// custom keeps the callers' own labels.
	custom bool
	// unit is the size of the dialect's unit in native ones.
	unit float64
	// bounds are in the dialect's unit. With follows, an operator's bucket rule replaces them.
	bounds  []float64
	follows bool
	// derive replaces the source's value, as formula says in words.
	derive  func(facts) float64
	formula string
	// kind is set where it differs from the source's.
	kind kind
	// labelsFrom gives labels whose values are facts.
	labelsFrom map[string]func(facts) string
}

// facts sums the native series that a selector matches.
type facts func(selector string) float64

// selector is written "family label=a|b label=c".
type selector struct {
	text, family string
	where        map[string]string
}

func parseSelector(text string) selector {
	family, where, _ := strings.Cut(text, " ")
	return selector{text, family, pairs(where)}
}

func (s selector) matches(labels map[string]string) bool {
	for name, values := range s.where {
		if !slices.Contains(strings.Split(values, "|"), labels[name]) {
			return false
		}
	}
	return true
}

// pairs reads "a=1 b=2".
func pairs(text string) map[string]string {
	out := map[string]string{}
	for pair := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(pair, "=")
		out[name] = value
	}
	return out
}

func merged(a, b map[string]string) map[string]string {
	out := map[string]string{}
	maps.Copy(out, a)
	maps.Copy(out, b)
	return out
}

// on starts a template: the side and the labels that a group of rules share.
func on(s side) rule { return rule{side: s, unit: 1} }

func (r rule) of(name, source string) rule { r.name, r.source = name, parseSelector(source); return r }
func (r rule) by(labels string) rule       { r.copied = merged(r.copied, pairs(labels)); return r }
func (r rule) with(labels string) rule     { r.fixed = merged(r.fixed, pairs(labels)); return r }
func (r rule) in(unit float64) rule        { r.unit = unit; return r }
func (r rule) buckets(b ...float64) rule   { r.bounds = b; return r }
func (r rule) following() rule             { r.follows = true; return r }
func (r rule) withCustom() rule            { r.custom = true; return r }
func (r rule) as(k kind) rule              { r.kind = k; return r }

func (r rule) derived(formula string, derive func(facts) float64) rule {
	r.formula, r.derive = formula, derive
	return r
}

func (r rule) labelled(name string, value func(facts) string) rule {
	from := map[string]func(facts) string{name: value}
	maps.Copy(from, r.labelsFrom)
	r.labelsFrom = from
	return r
}

// quotient derives one sum over another.
func (r rule) quotient(part, whole string) rule {
	return r.derived(promQL(part)+" / "+promQL(whole), func(f facts) float64 { return ratio(f(part), f(whole)) })
}

// promQL spells a selector for readers.
func promQL(selector string) string {
	family, where, ok := strings.Cut(selector, " ")
	if !ok {
		return family
	}
	return family + "{" + strings.ReplaceAll(where, " ", ",") + "}"
}

// dialectBounds lists, in native units, the bounds that dialects need of a native histogram.
func dialectBounds(family string) []float64 {
	var bounds []float64
	for _, d := range dialects() {
		for _, r := range d.rules {
			if r.source.family == family {
				for _, bound := range r.bounds {
					bounds = append(bounds, bound*r.unit)
				}
			}
		}
	}
	return bounds
}

const (
	millisecond = 1e-3
	percent     = 1e-2
	mebibyte    = 1 << 20
	gibibyte    = 1 << 30
)
