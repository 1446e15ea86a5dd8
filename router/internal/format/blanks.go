package format

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/baton-serving/baton/internal/hf/chat"
)

// blank is an optional field of a tool that some templates cannot do without, and its empty value.
type blank struct {
	path  []string
	value string
}

// findBlanks asks the template which of those fields it needs.
func (m *Model) findBlanks() {
	takes := func(members string) bool {
		tools := `[{"type": "function", "function": {"name": "f", ` + members + `}}]`
		_, err := m.template.Render(chat.Request{Messages: sample(userTurn).Messages, Tools: json.RawMessage(tools)})
		return err == nil
	}
	const description, noArguments = `"description": "d"`, `{"type": "object", "properties": {}}`
	if !takes(description + `, "parameters": ` + noArguments) {
		return
	}
	if !takes(`"parameters": ` + noArguments) {
		m.blanks = append(m.blanks, blank{[]string{"function", "description"}, `""`})
	}
	if !takes(description) {
		m.blanks = append(m.blanks, blank{[]string{"function", "parameters"}, noArguments})
	}
	if !takes(description + `, "parameters": {"type": "object"}`) {
		m.blanks = append(m.blanks, blank{[]string{"function", "parameters", "properties"}, "{}"})
	}
}

func fillBlanks(tools json.RawMessage, blanks []blank) (filled json.RawMessage, changed bool) {
	var list []json.RawMessage
	if len(blanks) == 0 || json.Unmarshal(tools, &list) != nil {
		return nil, false
	}
	var spelt [][]byte
	for _, tool := range list {
		size := len(tool)
		for _, b := range blanks {
			tool = withDefault(tool, b.path, b.value)
		}
		spelt, changed = append(spelt, tool), changed || len(tool) > size
	}
	return slices.Concat([]byte("["), bytes.Join(spelt, []byte(",")), []byte("]")), changed
}

// withDefault sets a member that is missing or null. Templates see the order of keys, so it writes the
// member at the object's end: as in Python, a repeated key keeps its first place and takes its last value.
func withDefault(object []byte, path []string, value string) []byte {
	var members map[string]json.RawMessage
	if json.Unmarshal(object, &members) != nil || members == nil {
		return object
	}
	old := members[path[0]]
	member := []byte(old)
	if len(path) > 1 {
		member = withDefault(old, path[1:], value)
	} else if old == nil || string(old) == "null" {
		member = []byte(value)
	}
	if bytes.Equal(member, old) {
		return object
	}
	key := `"` + path[0] + `":`
	if len(members) > 0 {
		key = "," + key
	}
	return slices.Concat(object[:len(object)-1], []byte(key), member, []byte("}"))
}
