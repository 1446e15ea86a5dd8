package attach

import (
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

func TestASidecarsTemplateFlagsHold(t *testing.T) {
	t.Parallel()
	const (
		template = "{{ mood }}{% for m in messages %}:{{ m.content }}{% endfor %}"
		warning  = "give the engine the same flags"
	)
	for name, c := range map[string]struct {
		// The templates in the engine's folder and in the sidecar's.
		engines, sidecars string
		flags             []string
		want              string
		warns             bool
	}{
		"the engine has that template": {template, "other", []string{"--chat-template=" + template}, ":Hi", false},
		"the engine has another":       {"other", "other", []string{"--chat-template=" + template}, ":Hi", true},
		"the engine lacks the default": {template, template, []string{`--default-chat-template-kwargs={"mood": "glad"}`}, "glad:Hi", true},
		// Defaults are no reason to use a template that the engine does not.
		"the engine has another and no default": {"its own", template, []string{`--default-chat-template-kwargs={"mood": "glad"}`}, "its own", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster, folder := harness.New(t), harness.Model(t, nil)
			harness.WriteFile(t, cluster.Model, "chat_template.jinja", c.engines)
			harness.WriteFile(t, folder, "chat_template.jinja", c.sidecars)
			r := cluster.Router()
			sidecar := cluster.Attach(cluster.Standin("vllm").URL, append(c.flags, "--model="+folder)...)
			if got := r.Rendered(harness.JSON{"messages": []harness.JSON{{"role": "user", "content": "Hi"}}}); got != c.want {
				t.Errorf("the prompt is %q, want %q", got, c.want)
			}
			if strings.Contains(sidecar.Output(), warning) != c.warns {
				t.Errorf("the sidecar says:\n%s", sidecar.Output())
			}
		})
	}
}
