package format

import (
	"fmt"
	"strings"
	"testing"
)

// Each reference reads its target anew, so the limit has to count what is in the target.
func TestTypingGivesUpOnALargeSchemaThatIsReferredToOften(t *testing.T) {
	list := func(item string, n int) string { return "[" + strings.Repeat(item+",", n-1) + item + "]" }
	for _, target := range []string{
		`{"enum": ` + list("true", 20_000) + `}`,
		`{"type": ` + list(`"boolean"`, 20_000) + `}`,
		`{"type": "boolean", "$ref": "#` + strings.Repeat("/a", 10_000) + `"}`,
	} {
		for references, want := range map[int]kinds{10: kindBoolean, 100: anyKind} {
			schema := `{"$defs": {"e": ` + target + `}, "properties": {"a": {"anyOf": ` + list(`{"$ref": "#/$defs/e"}`, references) + `}}}`
			if got := propertiesOf([]byte(schema)).kinds["a"]; got != want {
				t.Errorf("%d references to %.30s: got the kinds %b, want %b", references, target, got, want)
			}
		}
	}
}

func TestTheLongestNameThatFitsIsCalled(t *testing.T) {
	long := strings.Repeat("t", 4*maxGap)
	names := []string{"tide.table", "tide", long + "s", "tide/x", "tides", "tide", "é", long}
	var offered []Tool
	var examples []example
	for _, name := range names {
		offered = append(offered, Tool{Name: name})
		examples = append(examples, example{name, "[TOOL_CALLS]" + name + "[ARGS]{}", fmt.Sprintf("||%s({})", name)})
	}
	for _, name := range []string{"tid", "tide.", "tidey", long[1:], long + "t"} {
		text := "[TOOL_CALLS]" + name + "[ARGS]{}"
		examples = append(examples, example{name, text, "|" + text})
	}
	check(t, expect(t, "Hermes", Request{Tools: offered}), examples)
}
