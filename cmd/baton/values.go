package main

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"

	"github.com/alecthomas/kong"
)

// size is a flag for which 0 is a mistake, and must not quietly select the default.
type size int

// sizeSuffixes are vLLM's: 32k is 32,000, and 32K is 32,768.
var sizeSuffixes = map[string]float64{"k": 1e3, "m": 1e6, "K": 1 << 10, "M": 1 << 20}

func (s *size) UnmarshalText(text []byte) error {
	n, err := strconv.Atoi(string(text))
	for suffix, unit := range sizeSuffixes {
		if digits, ok := strings.CutSuffix(string(text), suffix); ok {
			if count, parseErr := strconv.ParseFloat(digits, 64); parseErr == nil && math.Abs(count*unit) < 1<<53 {
				n, err = int(math.Round(count*unit)), nil
			}
		}
	}
	if err != nil || n < 1 {
		return fmt.Errorf("must be a whole number of at least 1, got %q", text)
	}
	*s = size(n)
	return nil
}

// list is a flag that may be repeated. Each value is a list with commas or, as for vLLM, in JSON.
type list []string

func (l *list) Decode(ctx *kong.DecodeContext) error {
	var text string
	if err := ctx.Scan.PopValueInto("list", &text); err != nil {
		return err
	}
	items := strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	if strings.HasPrefix(strings.TrimSpace(text), "[") && json.Unmarshal([]byte(text), &items) != nil {
		return fmt.Errorf(`%s is not a JSON list of strings: quote it for the shell, as in '["a", "b"]', or write a,b`, text)
	}
	*l = append(*l, items...)
	return nil
}

// object is a flag that holds a JSON object. If it is repeated, the objects are merged.
type object string

func (o *object) Decode(ctx *kong.DecodeContext) error {
	var text string
	if err := ctx.Scan.PopValueInto("JSON", &text); err != nil {
		return err
	}
	if members(json.RawMessage(text)) == nil {
		return fmt.Errorf(`%.80s is not a JSON object: quote it for the shell, as in '{"key": 1}'`, text)
	}
	*o = object(mergeJSON(json.RawMessage(*o), json.RawMessage(text)))
	return nil
}

// members is nil for anything but an object.
func members(value json.RawMessage) (all map[string]json.RawMessage) {
	_ = json.Unmarshal(value, &all)
	return all
}

func mergeJSON(older, newer json.RawMessage) json.RawMessage {
	merged, changes := members(older), members(newer)
	if merged == nil || changes == nil {
		return newer
	}
	for key, change := range changes {
		merged[key] = mergeJSON(merged[key], change)
	}
	encoded, _ := json.Marshal(merged) // it came from JSON
	return encoded
}
