package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

func TestUpPassesOnATemplateAndItsDefaults(t *testing.T) {
	t.Parallel()
	file := harness.WriteFile(t, t.TempDir(), "own.jinja", "{{ greeting }} {{ name }}: {{ messages[0].content }}\r\n")
	r := up(t, []string{`BATON_DEFAULT_CHAT_TEMPLATE_KWARGS={"greeting": "Hail", "name": "Ada"}`}, "--chat-template", file)
	chat := harness.JSON{"messages": []harness.JSON{{"role": "user", "content": "Hi"}}, "max_tokens": 2}
	r.Call(http.MethodPost, "/v1/chat/completions", chat, &struct{}{})
	if got := r.Rendered(chat); got != "Hail Ada: Hi" {
		t.Errorf("the prompt is %q", got)
	}
	chat["chat_template_kwargs"] = harness.JSON{"name": "Bo"}
	if got := r.Rendered(chat); got != "Hail Bo: Hi" {
		t.Errorf("with the request's own name, the prompt is %q", got)
	}
}

func TestABrokenTemplateFailsOnlyChats(t *testing.T) {
	t.Parallel()
	for template, cause := range map[string]string{"a\n{% if %}": "chat_template.jinja: line 2", "": "chat_template.jinja is blank"} {
		c := harness.New(t)
		harness.WriteFile(t, c.Model, "chat_template.jinja", template)
		r, w := c.Router(), c.Decode()
		r.Complete(harness.Completion(harness.Prompt(1, 10), 2))
		_, err := r.Do(t.Context(), http.MethodPost, "/v1/chat/completions", harness.JSON{"messages": []harness.JSON{{"role": "user", "content": "Hi"}}})
		if err == nil || !strings.Contains(err.Error(), "status 400") || !strings.Contains(err.Error(), cause) {
			t.Errorf("a chat got %v, want %s", err, cause)
		}
		if !strings.Contains(w.Output(), cause) {
			t.Errorf("the worker does not warn:\n%s", w.Output())
		}
	}
}
