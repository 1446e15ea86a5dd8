package generate

import (
	"strings"

	"github.com/baton-serving/baton/internal/hf/chat"
	"github.com/baton-serving/baton/router/internal/api"
)

// renderOrFold renders a conversation as it is if the template can show all of it, and otherwise folded.
func renderOrFold(template *chat.Template, request chat.Request, c *api.Conversation) (string, error) {
	prompt, err := renderWithHints(template, request, c)
	if c.Folded == nil || err == nil && strings.Contains(prompt, c.Folded.LateSystem) {
		return prompt, err
	}
	request.Messages = c.Folded.Messages()
	return renderWithHints(template, request, c)
}
