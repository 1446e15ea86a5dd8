package format

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

type nowhere struct{ discard }

// BenchmarkParser parses answers of 8 KB and of ten times that, in tokens of four bytes. The
// rate is the same at both lengths if parsing is linear.
func BenchmarkParser(b *testing.B) {
	const (
		prose   = "High water is at two, and <b>low</b> water [see table] at eight. "
		jsonKey = `<tool_call>{"name": "tide", "arguments": {"port": `
		xmlKey  = "<tool_call>\n<function=tide>\n<parameter="
	)
	for _, test := range []struct{ name, dialect, start, repeated string }{
		{"text", "Hermes", "", prose},
		{"reasoning", "Hermes", "<think>", prose},
		{"json string", "Hermes", jsonKey + `"`, prose},
		{"xml string", "Qwen3-Coder", xmlKey + "port>\n", prose},
		{"python string", "pythonic", `[tide(port="`, prose},
		{"many calls", "Hermes", "", "<tool_call>" + oban + "</tool_call>\n"},
		{"spaces", "Hermes", "a", " "},
		{"half markers", "Hermes", "", "<tool_cal"},
		{"bare markers", "Hermes", "", "<tool_call>"},
		{"nested calls", "Hermes", "", `<tool_call>{"a": ["`},
		{"mixed quotes", "Hermes", "<think>", `<tool_call>{a: ["'", '[TOOL_CALLS][{a: ['`},
		{"markers in a string", "Hermes", jsonKey + `"`, "</tool_call>"},
		{"brackets", "Hermes", jsonKey, "["},
		{"unclosed values", "Qwen3-Coder", xmlKey, "other>\n[\"</parameter>\n<parameter="},
		{"values that span the rest", "Qwen3-Coder", xmlKey + "port>", `</parameter><parameter=other>[a',"x",'`},
		{"ids that span the rest", "Mistral Nemo", "[TOOL_CALLS][", `{"name": "tide", "arguments": {}, "id": [a',"x",'`},
		{"calls that span the rest", "Mistral Nemo", "[TOOL_CALLS][", `{"name": "tide", "id": [a',"x",'`},
		{"closers in a value", "Qwen3-Coder", xmlKey + "port>\n", "</parameter> \n"},
		{"unclosed headers", "gpt-oss", "", "<|channel|>"},
	} {
		for _, size := range []int{8_000, 80_000} {
			b.Run(fmt.Sprintf("%s/%d", test.name, size), func(b *testing.B) {
				benchmarkParser(b, expect(b, test.dialect, Request{Tools: tools}), test.start+strings.Repeat(test.repeated, size/len(test.repeated)))
			})
		}
	}
}

// BenchmarkNames offers the most tools with the longest names, and a tool with 20,000 parameters.
// The answers keep starting those names.
func BenchmarkNames(b *testing.B) {
	var offered []Tool
	for i := range 1023 {
		offered = append(offered, Tool{Name: fmt.Sprintf("%s%04d", strings.Repeat("a", 1020), i)})
	}
	schema := []byte(`{"properties": {"port": {}`)
	for i := range 20_000 {
		schema = fmt.Appendf(schema, `, "port%d": {}`, i)
	}
	offered = append(offered, Tool{Name: "tide", Parameters: append(schema, "}}"...)})
	b.Run("tools", func(b *testing.B) {
		benchmarkParser(b, expect(b, "pythonic", Request{Tools: offered}), "[tide(?,"+strings.Repeat("a", 2000))
	})
	b.Run("parameters", func(b *testing.B) {
		text := "<tool_call>\n<function=tide>\n<parameter=port>\n" + strings.Repeat("<parameter=ports", 500)
		benchmarkParser(b, expect(b, "Qwen3-Coder", Request{Tools: offered}), text)
	})
}

func benchmarkParser(b *testing.B, s *Syntax, answer string) {
	text := []byte(answer)
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		p := s.NewParser()
		for token := range slices.Chunk(text, 4) {
			p.Write(nowhere{}, p.Lead(nowhere{}, token))
		}
		p.End(nowhere{})
	}
}
