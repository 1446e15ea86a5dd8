package metrics

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
)

// Description is a family as the reference lists it.
type Description struct {
	Name, Type string
	// Labels are sorted, and leave out the callers' own.
	Labels []string
	// Condition says when the family is served; empty means always.
	Condition string
}

func nativeFamilies() []family {
	return slices.Concat(sharedFamilies(), routerFamilies(nil), workerFamilies())
}

// Catalog lists every family that Baton can serve, native and in the dialects.
func Catalog() []Description {
	var all []Description
	for _, f := range nativeFamilies() {
		all = append(all, Description{f.name, string(f.kind), slices.Sorted(slices.Values(f.labels)), f.only})
	}
	for _, d := range dialects() {
		for _, rules := range d.byFamily() {
			all = append(all, d.describe(rules[0]))
		}
	}
	return all
}

func (d dialect) byFamily() [][]rule {
	groups := map[string][]rule{}
	for _, r := range d.rules {
		groups[r.name] = append(groups[r.name], r)
	}
	return slices.SortedFunc(maps.Values(groups), func(a, b []rule) int { return cmp.Compare(a[0].name, b[0].name) })
}

func (d dialect) describe(r rule) Description {
	var source family
	for _, f := range nativeFamilies() {
		if f.name == r.source.family {
			source = f
		}
	}
	labels := slices.AppendSeq(slices.Collect(maps.Keys(merged(r.copied, r.fixed))), maps.Keys(r.labelsFrom))
	slices.Sort(labels)
	return Description{d.prefix + r.name, string(cmp.Or(r.kind, source.kind, counter)), labels, source.only}
}

const referenceIntroduction = `# Metrics

<!-- Generated from internal/observe/metrics by "make generate". -->

Routers and workers serve these at ` + "`/metrics`" + `, beside the Go runtime's and the process's usual families.
[Observability](observability.md) explains the stages, the flags and the dashboards. A released name or label never changes.
`

// WriteReference writes docs/metrics.md.
func WriteReference(w io.Writer) {
	fmt.Fprint(w, referenceIntroduction)
	writeNative(w, "On every process", sharedFamilies())
	writeNative(w, "On routers", routerFamilies(nil))
	writeNative(w, "On workers", workerFamilies())
	for _, d := range dialects() {
		fmt.Fprintf(w, "\n## `/metrics/%s`\n\nA family is served when its source is.\n\n| Name | Type | Labels | On | Source |\n|---|---|---|---|---|\n", d.name)
		for _, rules := range d.byFamily() {
			var sides, sources []string
			for _, r := range rules {
				sides = append(sides, string(r.side))
				sources = append(sources, strings.ReplaceAll("`"+cmp.Or(r.formula, promQL(r.source.text))+"`", "|", `\|`))
			}
			if len(rules) > 4 {
				sources = sources[:0]
				for _, r := range rules {
					sources = append(sources, "`"+r.source.family+"`")
				}
			}
			f := d.describe(rules[0])
			fmt.Fprintf(w, "| `%s` | %s | %s | %s | %s |\n", f.Name, f.Type, strings.Join(f.Labels, ", "),
				strings.Join(slices.Compact(sides), ", "), strings.Join(slices.Compact(sources), ", "))
		}
	}
}

func writeNative(w io.Writer, title string, families []family) {
	fmt.Fprintf(w, "\n## %s\n\n| Name | Type | Labels | Meaning |\n|---|---|---|---|\n", title)
	for _, f := range families {
		help := f.help
		if f.only != "" {
			help += " Only when " + f.only + "."
		}
		fmt.Fprintf(w, "| `%s` | %s | %s | %s |\n", f.name, f.kind, strings.Join(f.labels, ", "), help)
	}
}
