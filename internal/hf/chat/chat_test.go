package chat

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"
	"time"
)

var testTokens = map[string]string{"bos_token": "<|endoftext|>", "eos_token": "<|im_end|>"}

// referenceRequest is a request as tools/textref writes it.
type referenceRequest struct {
	Messages, Tools, Kwargs json.RawMessage
	Generate                bool `json:"add_generation_prompt"`
	Continue                bool `json:"continue_final_message"`
}

func (r referenceRequest) request() Request {
	return Request{Messages: r.Messages, Tools: r.Tools, Kwargs: r.Kwargs, AddGenerationPrompt: r.Generate, ContinueFinalMessage: r.Continue}
}

func mustCompile(t testing.TB, source string) *Template {
	t.Helper()
	template, err := Compile(map[string]string{DefaultName: source}, testTokens)
	if err != nil {
		t.Fatalf("%q: %v", source, err)
	}
	return template
}

func readFile(t testing.TB, name string) string {
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestEqualsTransformers(t *testing.T) {
	var cases []struct {
		referenceRequest
		File   string
		Prompt *string // nil if the template refuses
	}
	if err := json.Unmarshal([]byte(readFile(t, "prompts.json")), &cases); err != nil {
		t.Fatal(err)
	}
	for i, c := range cases {
		got, err := mustCompile(t, readFile(t, c.File)).Render(c.request())
		if c.Prompt == nil {
			if err == nil || !strings.Contains(err.Error(), "must come first") {
				t.Errorf("case %d: got %v, want the template's own message", i, err)
			}
		} else if err != nil || got != *c.Prompt {
			t.Errorf("case %d: %v\n got %q\nwant %q", i, err, got, *c.Prompt)
		}
	}
}

func TestSpellingsOfOneRequestRenderAlike(t *testing.T) {
	const call = `{"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": `
	for _, name := range []string{"chatml.jinja", "headers.jinja"} {
		template := mustCompile(t, readFile(t, name))
		for _, spellings := range [][]string{
			{`{"role": "user", "content": "a\nb"}`, `{"content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}], "role": "user"}`},
			{`{"role": "system", "content": "é"}`, `{"role": "developer", "content": "\u00e9", "name": null}`},
			{`{"role": "assistant", "content": ""}`, `{"role": "assistant", "content": null, "tool_calls": null}`, `{"role": "assistant", "tool_calls": []}`},
			{`{"role": "assistant", "reasoning_content": "x"}`, `{"role": "assistant", "reasoning": "x"}`, `{"role": "assistant", "reasoning_content": "", "reasoning": "x"}`},
			{call + `{"z": 1.50, "a": [2]}}}]}`, call + `"{\"z\":15e-1,\"a\":[2]}"}}]}`},
			{call + `{}}}]}`, call + `""}}]}`, call + `null}}]}`},
		} {
			want, _ := template.Render(Request{Messages: []byte("[" + spellings[0] + "]")})
			for _, message := range spellings[1:] {
				got, err := template.Render(Request{Messages: []byte("[" + message + "]"), Tools: []byte("[]"), Kwargs: []byte("null")})
				if err != nil || got != want {
					t.Errorf("%s, %s: %v\n got %q\nwant %q", name, message, err, got, want)
				}
			}
		}
	}
}

func TestATemplateGetsTheSpellingsThatItUnderstands(t *testing.T) {
	const (
		parts = `[{"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "refusal", "refusal": "b"}, "c"]}]`
		calls = `[{"role": "assistant", "content": null, "tool_calls": [{"function": {"name": "f"}}]}]`
		loop  = `{% for part in m.content %}<{{ part.text }}>{% endfor %}`
	)
	for _, c := range []struct{ name, body, messages, want string }{
		{"reads parts", `{% if m.content is string %}{{ m.content }}{% else %}` + loop + `{% endif %}`, parts, "<a><b><c>"},
		{"would print the list", `{{ m.content }}`, parts, "a\nb\nc"},
		{"would fail", `{{ m.content + "." }}`, parts, "a\nb\nc."},
		{"would drop it", `{{ m.content if m.content is string }}`, parts, "a\nb\nc"},
		{"reads another role's parts", `{% if m.role == "tool" %}` + loop + `{% else %}{{ m.content }}{% endif %}`, parts, "a\nb\nc"},
		{"tells no content from empty", `{{ "text" if m.content is defined else "none" }}`, calls, "none"},
		{"needs content", `{{ m.content + "." }}`, calls, "."},
	} {
		template := mustCompile(t, "{% for m in messages %}"+c.body+"{% endfor %}")
		if got, err := template.Render(Request{Messages: []byte(c.messages)}); err != nil || got != c.want {
			t.Errorf("%s: got %q and %v, want %q", c.name, got, err, c.want)
		}
	}
}

func TestAnUnusableTemplateFailsOnlyItsOwnChats(t *testing.T) {
	plain := Request{Messages: []byte(`[{"role": "user"}]`)}
	withTools := Request{Messages: plain.Messages, Tools: []byte(`[{}]`)}
	good, bad := Source{Text: "fine"}, Source{Text: "\n{% if %}", Origin: "bad.jinja"}
	for _, c := range []struct {
		sources       map[string]Source
		served, fails Request
		cause         string
	}{
		{map[string]Source{DefaultName: good, ToolUseName: bad}, plain, withTools, "bad.jinja: line 2"},
		{map[string]Source{DefaultName: bad, ToolUseName: good}, withTools, plain, "bad.jinja: line 2"},
		{map[string]Source{ToolUseName: good}, withTools, plain, `is named "default"`},
	} {
		template := New(c.sources, nil, nil)
		if got, err := template.Render(c.served); got != "fine" {
			t.Errorf("%v: got %q and %v", c.sources, got, err)
		}
		if _, err := template.Render(c.fails); !errors.Is(err, ErrUnusable) || !strings.Contains(err.Error(), c.cause) || template.Err() == nil {
			t.Errorf("%v: got %v, want %s", c.sources, err, c.cause)
		}
	}
}

func TestARequestsKwargsReplaceTheDefaultsOneByOne(t *testing.T) {
	template := New(map[string]Source{DefaultName: {Text: "{{ a }} {{ b }} {{ eos_token }}"}}, testTokens, Kwargs{"a": 1, "b": 2, "eos_token": "."})
	for kwargs, want := range map[string]string{`{"b": null}`: "1 None .", "": "1 2 .", `{"eos_token": "!"}`: "1 2 !"} {
		if got, err := template.Render(Request{Messages: []byte(`[{"role": "user"}]`), Kwargs: []byte(kwargs)}); err != nil || got != want {
			t.Errorf("%s: got %q and %v, want %q", kwargs, got, err, want)
		}
	}
}

func TestBadRequestsNameTheField(t *testing.T) {
	hello := []byte(`[{"role": "user", "content": "Hi"}]`)
	template := mustCompile(t, readFile(t, "chatml.jinja"))
	for want, request := range map[string]Request{
		"at least one message":     {Messages: []byte(`[]`)},
		"messages[0] must":         {Messages: []byte(`["Hi"]`)},
		"messages[0].role":         {Messages: []byte(`[{"content": "Hi"}]`)},
		"messages[0].content must": {Messages: []byte(`[{"role": "user", "content": 5}]`)},
		"messages[0].content[0]":   {Messages: []byte(`[{"role": "user", "content": [{"type": "image_url"}]}]`)},
		"tool_calls[0].function":   {Messages: []byte(`[{"role": "assistant", "tool_calls": [1]}]`)},
		"tools: nested deeper":     {Messages: hello, Tools: []byte(strings.Repeat("[", 500))},
		"tools must be an array":   {Messages: hello, Tools: []byte(`{}`)},
		`cannot set "messages"`:    {Messages: hello, Kwargs: []byte(`{"messages": []}`)},
		"kwargs must be an object": {Messages: hello, Kwargs: []byte(`[]`)},
		"cannot both be true":      {Messages: hello, AddGenerationPrompt: true, ContinueFinalMessage: true},
	} {
		if _, err := template.Render(request); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestStrftimeNow(t *testing.T) {
	got, err := mustCompile(t, `{{ strftime_now("Day 1: %d %b %Y, %-d %B, 100%% %c|%U %W %V %u %k %-H %f") }}`).Render(Request{
		Messages: []byte(`[{"role": "user"}]`), Now: time.Date(2025, 3, 7, 0, 0, 0, 0, time.UTC),
	})
	if want := "Day 1: 07 Mar 2025, 7 March, 100% Fri Mar  7 00:00:00 2025|09 09 10 5  0 0 000000"; err != nil || got != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestBrokenTemplatesAreRefused(t *testing.T) {
	for _, source := range []string{"a\n{{ 'b }}", "{% if a %}", "{% raw %}a", "{% import 'x' as y %}", "{{ a b }}"} {
		if _, err := Compile(map[string]string{DefaultName: source}, nil); err == nil {
			t.Errorf("%q compiled", source)
		}
	}
}

// FuzzToJSON checks that whatever a client sends as a tool reaches the prompt as JSON.
func FuzzToJSON(f *testing.F) {
	f.Add(`{"b": [1.0, "<\u0001>", null], "a": 18446744073709551616}`)
	template := mustCompile(f, "{{ tools | tojson(indent=2) }}")
	f.Fuzz(func(t *testing.T, tool string) {
		got, err := template.Render(Request{Messages: []byte(`[{"role": "user"}]`), Tools: []byte("[" + tool + "]")})
		if err == nil && !json.Valid([]byte(strings.ReplaceAll(got, "Infinity", "0"))) {
			t.Errorf("%q became %q", tool, got)
		}
	})
}
