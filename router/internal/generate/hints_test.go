package generate

import (
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/hf/chat"
	"github.com/baton-serving/baton/internal/hf/text"
	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/fleet"
	"github.com/baton-serving/baton/router/internal/format"
)

func TestHintsReachTheTemplate(t *testing.T) {
	const (
		shows  = `{{ enable_thinking }}/{{ thinking }}/{{ reasoning_effort }}/{{ verbosity }}`
		choosy = `{% set e = reasoning_effort | default('unset') %}{% if e not in ['unset', 'low', 'high'] %}{{ raise_exception('no') }}{% endif %}` +
			`{{ e }}/{{ enable_thinking }}`
		hostile = `{% if enable_thinking is defined %}{{ raise_exception('no') }}{% endif %}plain`
	)
	for _, test := range []struct{ template, members, want string }{
		{shows, `"user":"u"`, "///"},
		{shows, `"reasoning_effort":"low","verbosity":"high"`, "True/True/low/high"},
		{shows, `"verbosity":"low"`, "///low"},
		{shows, `"reasoning_effort":"none"`, "False/False/none/"},
		{shows, `"reasoning_effort":"high","thinking":{"type":"disabled"}`, "False/False/none/"},
		{shows, `"reasoning_effort":"none","chat_template_kwargs":{"enable_thinking":true}`, "True/True//"},
		{shows, `"reasoning_effort":"low","chat_template_kwargs":{"reasoning_effort":"own"}`, "True/True/own/"},
		{shows, `"chat_template_kwargs":{"enable_thinking":false}`, "False///"},
		{choosy, `"reasoning_effort":"max"`, "high/True"},
		{choosy, `"reasoning_effort":"minimal"`, "low/True"},
		{choosy, `"reasoning_effort":"none"`, "low/False"},
		{hostile, `"reasoning_effort":"low"`, "plain"},
		{`<|channel|>{{ reasoning_effort }}`, `"reasoning_effort":"none"`, "<|channel|>low"},
		{`{{ reasoning_effort == 'no_think' }}`, `"think":false`, "True"},
		{`{{ reasoning_effort in ["low", "minimal"] }}`, `"reasoning_effort":"none"`, "True"},
		{`{{ thinking_mode == "disabled" }}`, `"reasoning_effort":"none"`, "True"},
		{`{{ raise_exception('own fault') }}`, `"reasoning_effort":"low"`, "own fault"},
	} {
		template, err := chat.Compile(map[string]string{chat.DefaultName: test.template}, nil)
		if err != nil {
			t.Fatal(err)
		}
		req, err := api.ParseChat([]byte(`{"messages":[{"role":"user","content":"a"}],` + test.members + `}`))
		if err != nil {
			t.Fatal(err)
		}
		c := req.Conversation
		got, err := renderWithHints(template, chat.Request{Messages: c.Messages, Kwargs: c.Kwargs}, c)
		if got != test.want && (err == nil || !strings.Contains(err.Error(), test.want)) {
			t.Errorf("%s with %s: got %q, %v, want %q", test.template, test.members, got, err, test.want)
		}
	}
}

type noTokens struct{}

func (noTokens) ID(string) (int32, bool) { return 0, false }
func (noTokens) IsSpecial(int32) bool    { return false }

// Hints, folding and mending each try the template again, which must not multiply its limit on time.
func TestAllTriesOfATemplateShareOneLimit(t *testing.T) {
	t.Parallel()
	template, err := chat.Compile(map[string]string{chat.DefaultName: `{% for i in range(10000) %}{% for j in range(100000 if verbosity else 1) %}{% endfor %}{% endfor %}`}, nil)
	if err != nil {
		t.Fatal(err)
	}
	req, err := api.ParseChat([]byte(`{"messages":[{"role":"user","content":"a"}],"verbosity":"low"}`))
	if err != nil {
		t.Fatal(err)
	}
	revision := &fleet.Revision{Text: &text.Model{Template: template}, Format: format.Detect(template, noTokens{}, format.Preference{})}
	if _, err := render(revision, req.Input); err == nil || !strings.Contains(err.Error(), "longer than 2s") {
		t.Errorf("got the error %v", err)
	}
}
