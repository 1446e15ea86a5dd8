//go:build compat

package compat

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// schema is the part of JSON Schema that the chart uses.
type schema struct {
	Ref                     string `json:"$ref"`
	Type                    any
	Pattern                 string
	Enum                    []any
	Minimum, Maximum        *int
	Items                   *schema
	Properties, Definitions map[string]schema
}

func (s schema) resolved(definitions map[string]schema) schema {
	if name, ok := strings.CutPrefix(s.Ref, "#/definitions/"); ok {
		return definitions[name]
	}
	return s
}

// settings returns arguments for --set-json that between them try every value.
func (s schema) settings(path string, definitions map[string]schema) (settings []string) {
	s = s.resolved(definitions)
	for _, key := range slices.Sorted(maps.Keys(s.Properties)) {
		settings = append(settings, s.Properties[key].settings(path+"."+key, definitions)...)
	}
	if len(s.Properties) == 0 {
		for _, sample := range s.samples(definitions) {
			settings = append(settings, path[1:]+"="+sample)
		}
	}
	return settings
}

// samples are in JSON: each choice, each bound, and something of each type.
func (s schema) samples(definitions map[string]schema) (samples []string) {
	s = s.resolved(definitions)
	for _, choice := range s.Enum {
		samples = append(samples, fmt.Sprintf("%q", choice))
	}
	for _, bound := range []*int{s.Minimum, s.Maximum} {
		if bound != nil {
			samples = append(samples, fmt.Sprint(*bound))
		}
	}
	walk("", s.Type, func(_ string, typ any) {
		switch typ {
		case "boolean":
			samples = append(samples, "true", "false")
		case "integer", "number":
			samples = append(samples, "3")
		case "string":
			texts := []string{"7s", "7%", "http://sample"}
			at := slices.IndexFunc(texts, regexp.MustCompile(s.Pattern).MatchString)
			samples = append(samples, strconv.Quote(texts[at]))
		case "array":
			for _, item := range s.Items.samples(definitions) {
				samples = append(samples, "["+item+"]")
			}
		case "object":
			samples = append(samples, s.sampleObject(definitions))
		}
	})
	return samples
}

func (s schema) sampleObject(definitions map[string]schema) string {
	if len(s.Properties) == 0 {
		return `{"name":"sample"}`
	}
	var members []string
	for _, key := range slices.Sorted(maps.Keys(s.Properties)) {
		members = append(members, fmt.Sprintf("%q:%s", key, s.Properties[key].samples(definitions)[0]))
	}
	return "{" + strings.Join(members, ",") + "}"
}
