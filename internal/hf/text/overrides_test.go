package text_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/hf/chat"
	"github.com/baton-serving/baton/internal/hf/text"
	"github.com/baton-serving/baton/internal/hf/text/texttest"
)

func overridden(t *testing.T, o text.Overrides) (m *text.Model, digest string) {
	t.Helper()
	files := texttest.Files()
	files["additional_chat_templates/tool_use.jinja"] = []byte("the model's own")
	files, err := o.Apply(files)
	if err == nil {
		m, err = text.Load(files)
	}
	if err != nil {
		t.Fatal(err)
	}
	return m, text.Digest(files)
}

func saved(t *testing.T, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestOverridesReplaceEveryTemplate(t *testing.T) {
	const template = "{{ a }}\n{{ messages[0].role }}"
	fingerprints := map[string]bool{}
	for _, o := range []text.Overrides{
		{Template: template, Kwargs: `{"a": {"z": 1, "y": "<"}, "b": 2}`},
		{Template: saved(t, "{t}.jinja", "\uFEFF{{ a }}\r\n{{ messages[0].role }}\r\n"), Kwargs: `{"b":2,"a":{"z":1,"y":"<"}}`},
	} {
		m, _ := overridden(t, o)
		for _, tools := range []string{"", "[{}]"} {
			if got, err := m.Template.Render(chat.Request{Messages: []byte(hello), Tools: []byte(tools)}); got != "{'z': 1, 'y': '<'}\nuser" {
				t.Errorf("%v: got %q and %v", o, got, err)
			}
		}
		fingerprints[m.TemplateFingerprint] = true
	}
	if len(fingerprints) != 1 {
		t.Errorf("two spellings of the same overrides have the fingerprints %v", fingerprints)
	}
}

func TestOnlyRealOverridesChangeTheFingerprintAndTheDigest(t *testing.T) {
	plain, plainDigest := overridden(t, text.Overrides{})
	for o, changes := range map[text.Overrides]bool{{Kwargs: "{ }"}: false, {Kwargs: `{"a": 1}`}: true, {Template: "{{ 1 }}"}: true} {
		if m, digest := overridden(t, o); (m.TemplateFingerprint != plain.TemplateFingerprint) != changes || (digest != plainDigest) != changes {
			t.Errorf("%v: the fingerprint is %s, and the digest %s", o, m.TemplateFingerprint, digest)
		}
	}
}

func TestBadOverridesNameTheFlag(t *testing.T) {
	for want, o := range map[string]text.Overrides{
		"--chat-template: stat chatml: no such file": {Template: "chatml"},
		"must be a plain file":                       {Template: t.TempDir()},
		"is JSON":                                    {Template: saved(t, "t.json", `{"chat_template": "{{ 1 }}"}`)},
		"at most 4 MiB":                              {Template: saved(t, "weights", strings.Repeat("a", 5<<20))},
		`--default-chat-template-kwargs cannot set "messages"`: {Kwargs: `{"messages": []}`},
		"--default-chat-template-kwargs is not valid JSON":     {Kwargs: `{"a": True}`},
	} {
		if err := o.Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
