package model

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"

	"github.com/baton-serving/baton/internal/hf/pyjson"
)

// maxCount bounds every size in a configuration, so that products of them cannot overflow.
const maxCount = 1 << 24

// keys reads one object of config.json. It keeps the first error and returns harmless
// values after it, so that a parser reads straight through and checks once.
type keys struct {
	path   string // of the object, with a final dot unless it is the root
	values map[string]any
	*reading
}

// reading is what the objects of one file share.
type reading struct {
	err error
	// log has each key whose value was asked for, in that order, and read has their paths.
	log  []keyValue
	read map[string]bool
}

type keyValue struct {
	key   string
	value any
}

func parseKeys(text []byte) (keys, error) {
	var root any
	if err := pyjson.Unmarshal(text, &root); err != nil {
		return keys{}, err
	}
	values, ok := root.(map[string]any)
	if !ok {
		return keys{}, errors.New("the file must hold a JSON object")
	}
	return keys{values: values, reading: &reading{read: map[string]bool{}}}, nil
}

// refuse records what is wrong with a key.
func (k keys) refuse(key, format string, args ...any) {
	if k.err != nil {
		return
	}
	shown := "missing"
	if value, ok := k.values[key]; ok {
		shown = pyjson.Show(value)
	}
	k.err = fmt.Errorf("%s%s is %.120s: %s", k.path, key, shown, fmt.Sprintf(format, args...))
}

// withDefaults fills in absent keys. A null stays: sliding_window: null means no window.
func (k keys) withDefaults(defaults map[string]any) keys {
	merged := map[string]any{}
	for key, value := range defaults {
		if whole, ok := value.(int); ok {
			value = float64(whole)
		}
		merged[key] = value
	}
	maps.Copy(merged, k.values)
	k.values = merged
	return k
}

func (k keys) get(key string) any {
	if !k.wasRead(key) {
		k.read[k.path+key] = true
		k.log = append(k.log, keyValue{k.path + key, k.values[key]})
	}
	return k.values[key]
}

func (k keys) wasRead(key string) bool { return k.read[k.path+key] }

// synonym picks the key that is present among some that mean the same, or else the first. They must not disagree.
func (k keys) synonym(names ...string) string {
	picked := names[0]
	for _, name := range names[1:] {
		if k.has(name) {
			k.only(picked, k.values[name], "a value other than that of "+name)
			picked = name
		}
	}
	return picked
}

// has reports that a key is present and not null.
func (k keys) has(key string) bool { return k.values[key] != nil }

// only refuses any value of key but null and the one given.
func (k keys) only(key string, allowed any, feature string) {
	if k.has(key) && !reflect.DeepEqual(k.values[key], allowed) {
		k.refuse(key, "%s is not supported", feature)
	}
}

// allowOnly refuses any key but the known ones.
func (k keys) allowOnly(reason string, known ...string) {
	for _, key := range slices.Sorted(maps.Keys(k.values)) {
		if k.has(key) && !slices.Contains(known, key) {
			k.refuse(key, "%s", reason)
		}
	}
}

// typed gives the zero value for a key that is absent or null.
func typed[T any](k keys, key, want string) T {
	value, ok := k.get(key).(T)
	if !ok && k.has(key) {
		k.refuse(key, "want %s", want)
	}
	return value
}

func (k keys) flag(key string) bool   { return typed[bool](k, key, "true or false") }
func (k keys) text(key string) string { return typed[string](k, key, "a string") }
func (k keys) list(key string) []any  { return typed[[]any](k, key, "a list") }

func (k keys) object(key string) keys {
	return keys{k.path + key + ".", typed[map[string]any](k, key, "an object"), k.reading}
}

func (k keys) positive(key string) float64 {
	value, _ := k.get(key).(float64)
	if value < math.SmallestNonzeroFloat32 || value > math.MaxFloat32 {
		k.refuse(key, "want a positive number")
		return 1
	}
	return value
}

func (k keys) positiveOr(key string, fallback float64) float64 {
	if !k.has(key) {
		return fallback
	}
	return k.positive(key)
}

func (k keys) between(key string, low, high int) int {
	value, ok := k.get(key).(float64)
	if !ok || value != math.Trunc(value) || value < float64(low) || value > float64(high) {
		k.refuse(key, "want a whole number from %d to %d", low, high)
		return low
	}
	return int(value)
}

func (k keys) count(key string) int { return k.between(key, 1, maxCount) }

func (k keys) countOr(key string, fallback int) int {
	if !k.has(key) {
		return fallback
	}
	return k.count(key)
}
