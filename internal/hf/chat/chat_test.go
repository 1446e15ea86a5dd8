package chat

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"
)

func mustCompile(t testing.TB, source string) *Template {
	t.Helper()
	tokens := map[string]string{"bos_token": "<|endoftext|>", "eos_token": "<|im_end|>"}
	template, err := Compile(map[string]string{DefaultName: source}, tokens)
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
		Source, File            string
		Messages, Tools, Kwargs json.RawMessage
		Generate                bool    `json:"add_generation_prompt"`
		Continue                bool    `json:"continue_final_message"`
		Prompt                  *string // nil if the template refuses
	}
	if err := json.Unmarshal([]byte(readFile(t, "prompts.json")), &cases); err != nil {
		t.Fatal(err)
	}
	for i, c := range cases {
		if c.File != "" {
			c.Source = readFile(t, c.File)
		}
		got, err := mustCompile(t, c.Source).Render(Request{
			Messages: c.Messages, Tools: c.Tools, Kwargs: c.Kwargs, AddGenerationPrompt: c.Generate, ContinueFinalMessage: c.Continue,
		})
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
			{`{"role": "assistant", "reasoning_content": "x"}`, `{"role": "assistant", "reasoning": "x"}`},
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

func TestBadRequestsNameTheField(t *testing.T) {
	hello := []byte(`[{"role": "user", "content": "Hi"}]`)
	template := mustCompile(t, readFile(t, "chatml.jinja"))
	for want, request := range map[string]Request{
		"at least one message":       {Messages: []byte(`[]`)},
		"messages[0] must":           {Messages: []byte(`["Hi"]`)},
		"messages[0].role":           {Messages: []byte(`[{"content": "Hi"}]`)},
		"messages[0].content must":   {Messages: []byte(`[{"role": "user", "content": 5}]`)},
		"messages[0].content[0]":     {Messages: []byte(`[{"role": "user", "content": [{"type": "image_url"}]}]`)},
		"tool_calls[0].function":     {Messages: []byte(`[{"role": "assistant", "tool_calls": [1]}]`)},
		"tools: nested deeper":       {Messages: hello, Tools: []byte(strings.Repeat("[", 500))},
		"tools must be an array":     {Messages: hello, Tools: []byte(`{}`)},
		`cannot set "messages"`:      {Messages: hello, Kwargs: []byte(`{"messages": []}`)},
		`cannot set "python_string"`: {Messages: hello, Kwargs: []byte(`{"python_string": 1}`)},
		"cannot both be true":        {Messages: hello, AddGenerationPrompt: true, ContinueFinalMessage: true},
	} {
		if _, err := template.Render(request); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestStrftimeNow(t *testing.T) {
	got, err := mustCompile(t, `{{ strftime_now("Day 1: %d %b %Y, %-d %B, 100%%") }}`).Render(Request{
		Messages: []byte(`[{"role": "user"}]`), Now: time.Date(2025, 3, 7, 0, 0, 0, 0, time.UTC),
	})
	if want := "Day 1: 07 Mar 2025, 7 March, 100%"; err != nil || got != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestBrokenTemplatesAreRefused(t *testing.T) {
	for _, source := range []string{"a\n{{ 'b }}", "{% if a %}", "{% raw %}", "{% import 'x' as y %}", "{{ a b }}"} {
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
