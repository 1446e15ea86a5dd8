package generate

import (
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/hf/chat"
	"github.com/baton-serving/baton/router/internal/api"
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
