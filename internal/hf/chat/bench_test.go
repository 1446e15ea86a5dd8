package chat

import (
	"strings"
	"testing"
)

func BenchmarkRender(b *testing.B) {
	const tool = `{"type": "function", "function": {"name": "read", "description": "Reads a file.", "parameters": {"type": "object",
		"properties": {"path": {"type": "string", "description": "Where it is"}, "lines": {"type": "integer"}}, "required": ["path"]}}}`
	question := `{"role": "user", "content": "` + strings.Repeat("Some words. ", 40) + `"}`
	step := `, {"role": "assistant", "content": "", "reasoning_content": "I should look.", "tool_calls": [{"id": "123456789", "type": "function",
		"function": {"name": "read", "arguments": "{\"path\": \"a.go\"}"}}]}, {"role": "tool", "content": "` + strings.Repeat(`A line.\n`, 100) + `"}`
	template := mustCompile(b, readFile(b, "chatml.jinja"))
	for name, request := range map[string]Request{
		"question": {Messages: []byte("[" + question + "]")},
		"agent":    {Messages: []byte("[" + question + strings.Repeat(step, 50) + "]"), Tools: []byte("[" + strings.Repeat(tool+",", 19) + tool + "]")},
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := template.Render(request); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
