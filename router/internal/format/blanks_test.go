package format

import (
	"encoding/json"
	"testing"

	"github.com/baton-serving/baton/internal/hf/chat"
)

func TestAToolGetsOnlyTheOptionalFieldsThatItsTemplateNeeds(t *testing.T) {
	const (
		described = `{{ '' + t.function.description }}`
		typed     = `{{ '' * t.function.parameters.items()|list|length }}`
		listed    = `{{ '' * t.function.parameters.properties.items()|list|length }}`
	)
	for _, test := range []struct{ needs, given, want string }{
		{"", `{"name": "f"}`, `{"name": "f"}`},
		{described, `{"name": "f"}`, `{"name": "f", "description": ""}`},
		{described, `{"name": "f", "description": null, "strict": true}`, `{"name": "f", "description": "", "strict": true}`},
		{typed, `{"name": "f"}`, `{"name": "f", "parameters": {"type": "object", "properties": {}}}`},
		{typed, `{"name": "f", "parameters": {}}`, `{"name": "f", "parameters": {}}`},
		{listed, `{"name": "f", "parameters": { }}`, `{"name": "f", "parameters": {"properties": {}}}`},
		{described + listed, `{"name": "<é>"}`, `{"name": "<é>", "description": "", "parameters": {"type": "object", "properties": {}}}`},
	} {
		m := modelOf(t, `{% for t in tools or [] %}`+test.needs+`{{ t.function|tojson }}{% endfor %}`)
		tools := json.RawMessage(`[{"type": "function", "function": ` + test.given + `}]`)
		if got, err := m.render(chat.Request{Messages: sample(userTurn).Messages, Tools: tools}); err != nil || got != test.want {
			t.Errorf("%s gives %s, want %s: %v", test.given, got, test.want, err)
		}
	}
}
