package tenant

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
)

const (
	fileVersion  = 1
	maxNameBytes = 128

	minWeight, maxWeight = 0.001, 1_000_000
	// maxWhole keeps every whole number exact as a float64.
	maxWhole = 1_000_000_000_000_000
)

// team is an entry of the tenants file.
type team struct {
	name     string
	keys     []string
	settings Settings
}

// parseTeams reads a tenants file. Each error names a line, and none quotes a key.
func parseTeams(file []byte) ([]team, error) {
	root, err := readDocument(file)
	if err != nil {
		return nil, err
	}
	// The version comes first, since a newer file is likely to have fields that are unknown here.
	if err := checkVersion(root); err != nil {
		return nil, err
	}
	top, err := readFields(root, "the file", "version", "tenants")
	if err != nil {
		return nil, err
	}
	list := top["tenants"]
	if list == nil || list.Kind != yaml.SequenceNode {
		return nil, mistake(cmp.Or(list, root), `the file needs "tenants", a list of teams that each start with "- name:"`)
	}
	seen := firstLines{names: map[string]int{}, keys: map[string]int{}}
	var teams []team
	for _, entry := range list.Content {
		t, err := seen.readTeam(resolve(entry))
		if err != nil {
			return nil, err
		}
		teams = append(teams, t)
	}
	return teams, nil
}

func checkVersion(root *yaml.Node) error {
	for name, value := range fields(root) {
		if name.Value != "version" {
			continue
		}
		version, ok := number(value)
		if ok && version > fileVersion {
			return mistake(value, "the file has version %v, and this release reads only version %d", version, fileVersion)
		} else if version != fileVersion {
			return mistake(value, "version must be the number %d", fileVersion)
		}
		return nil
	}
	return mistake(root, `the file needs the fields "version: %d" and "tenants"`, fileVersion)
}

// firstLines says where each name and each key has been seen.
type firstLines struct{ names, keys map[string]int }

func (seen firstLines) readTeam(entry *yaml.Node) (team, error) {
	given, err := readFields(entry, "a team", "name", "keys", "weight", "max_concurrent", "tokens_per_minute", "best_priority")
	if err != nil {
		return team{}, err
	}
	for _, required := range []string{"name", "keys"} {
		if given[required] == nil {
			return team{}, mistake(entry, "this team has no %q", required)
		}
	}
	name, nameErr := seen.readName(given["name"])
	keys, keysErr := seen.readKeys(given["keys"])
	settings, settingsErr := readSettings(given)
	return team{name, keys, settings}, errors.Join(nameErr, keysErr, settingsErr)
}

func (seen firstLines) readName(node *yaml.Node) (string, error) {
	name := text(node)
	switch {
	case strings.TrimSpace(name) == "":
		return "", mistake(node, "name must be text that is not blank")
	case len(name) > maxNameBytes || strings.ContainsFunc(name, unicode.IsControl):
		return "", mistake(node, "name must be one line of at most %d bytes, with no control characters", maxNameBytes)
	case seen.names[name] > 0:
		return "", mistake(node, "the name %q is already used on line %d", name, seen.names[name])
	}
	seen.names[name] = node.Line
	return name, nil
}

func (seen firstLines) readKeys(list *yaml.Node) ([]string, error) {
	if list.Kind != yaml.SequenceNode {
		return nil, mistake(list, `keys must be a list, such as ["first-key", "second-key"]`)
	}
	var keys []string
	for _, node := range list.Content {
		key := strings.TrimSpace(text(resolve(node)))
		switch {
		case key == "":
			return nil, mistake(node, "a key must be text that is not blank; put it in quotes if it has punctuation")
		case strings.ContainsFunc(key, func(c rune) bool { return unicode.IsSpace(c) || !unicode.IsGraphic(c) }):
			return nil, mistake(node, "a key cannot have spaces or invisible characters; give each key its own entry")
		case strings.ContainsAny(key, "“”‘’"):
			return nil, mistake(node, "a key is in curly quotes; use straight ones")
		case seen.keys[key] > 0:
			return nil, mistake(node, "this key is already on line %d, and a key belongs to one team", seen.keys[key])
		}
		seen.keys[key] = node.Line
		keys = append(keys, key)
	}
	return keys, nil
}

func readSettings(given map[string]*yaml.Node) (Settings, error) {
	var errs []error
	whole := func(field string, least float64, rule string) int64 {
		node := given[field]
		if node == nil {
			return 0
		}
		value, ok := number(node)
		// "100.000" is a hundred thousand to some people. Helm writes large numbers as 1.5e+06.
		ambiguous := strings.Contains(node.Value, ".") && !strings.ContainsAny(node.Value, "eE")
		if !ok || ambiguous || value != math.Trunc(value) || value < least || value > maxWhole {
			errs = append(errs, mistake(node, "%s must be a whole number %s", field, rule))
		}
		return int64(value)
	}
	const limit = "from 1 to 1e15, such as 60000; leave it out for no limit"
	settings := Settings{
		Weight:          1,
		MaxConcurrent:   int(whole("max_concurrent", 1, limit)),
		TokensPerMinute: int(whole("tokens_per_minute", 1, limit)),
		BestPriority:    whole("best_priority", -maxWhole, "from -1e15 to 1e15"),
	}
	if node := given["weight"]; node != nil {
		settings.Weight, _ = number(node)
		if settings.Weight < minWeight || settings.Weight > maxWeight {
			errs = append(errs, mistake(node, "weight must be a number from %v to %d", minWeight, maxWeight))
		}
	}
	return settings, errors.Join(errs...)
}

func mistake(at *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %s", at.Line, fmt.Sprintf(format, args...))
}
