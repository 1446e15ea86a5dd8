//go:build linux && integration

package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/baton-serving/baton/e2e/harness"
)

func withTokenizer(key string, value harness.JSON) func(*testing.T, string) {
	return func(t *testing.T, dir string) {
		harness.EditJSON(t, filepath.Join(dir, "tokenizer.json"), func(file harness.JSON) { file[key] = value })
	}
}

func withTemplate(source string) func(*testing.T, string) {
	return func(t *testing.T, dir string) { harness.WriteFile(t, dir, "chat_template.jinja", source) }
}

func listOf(n int, item string) string { return "[" + strings.Repeat(item+",", n-1) + item + "]" }

// Large replies need faster workers than real ones: see router/internal/streambench.
func TestNoBodyTakesTheRoutersMemory(t *testing.T) {
	const (
		chat, completions = "/v1/chat/completions", "/v1/completions"
		user              = `{"role":"user","content":"`
		hello             = `{"max_tokens":1,"messages":[` + user + `a"}],`
	)
	served, refused := []int{200}, []int{400}
	objects := `{"messages":[{"role":"user","extra":` + listOf(199_000, `{"a":0}`) + `,"content":"`
	nested := strings.Repeat("[", 100) + listOf(400_000, "0") + strings.Repeat("]", 100)
	regexpSplit := withTokenizer("pre_tokenizer", harness.JSON{"type": "Sequence", "pretokenizers": []harness.JSON{
		{"type": "Split", "behavior": "Isolated", "pattern": harness.JSON{"Regex": ` ?\p{L}+|\s+|.`}},
		{"type": "ByteLevel", "add_prefix_space": false, "use_regex": false},
	}})
	nfkc := withTokenizer("normalizer", harness.JSON{"type": "NFKC"})
	for _, g := range []greed{
		{name: "padding", path: completions, statuses: served, body: filled(`{"prompt":"a","user":"`, "x", `"}`)},
		{name: "token ids", path: completions, statuses: refused, body: filled(`{"prompt":[`, "1,", `1]}`)},
		{name: "text", path: completions, statuses: refused, body: filled(`{"echo":true,"prompt":"\n`, "a b", `"}`)},
		{name: "tokenize", path: "/tokenize", statuses: served, body: filled(`{"prompt":"\n`, " the", `"}`)},
		{name: "tokenize too many", path: "/tokenize", statuses: refused, body: filled(`{"prompt":"`, "1", `"}`)},
		{name: "tokenize by regexp", path: "/tokenize", statuses: served, model: regexpSplit, body: filled(`{"prompt":"\n`, " the", `"}`)},
		{name: "text that normalization expands", path: "/tokenize", statuses: refused, model: nfkc, body: filled(`{"prompt":"`, "\ufdfa", `"}`)},
		{name: "combining marks", path: "/tokenize", statuses: refused, model: nfkc, body: filled(`{"prompt":"a`, "\u0301", `"}`)},
		{name: "detokenize", path: "/detokenize", statuses: served, body: filled(`{"tokens":[`, "9,", `1]}`)},
		{name: "one message", path: chat, statuses: refused, body: filled(`{"messages":[`+user+`\n`, "é ", `"}]}`)},
		{name: "objects and text", path: "/tokenize", statuses: served, body: filled(objects+`\n`, " the", `"}]}`)},
		{name: "a message that is split", path: chat, statuses: refused, body: filled(`{"messages":[`+user, "</think>", `"}]}`),
			model: withTemplate(`{{ messages[0].content.split('</think>')[-1] }}`)},
		{name: "a tool", path: chat, statuses: refused, body: filled(hello+`"tools":[{"function":{"name":"f","description":"\n`, "é", `"}}]}`),
			model: withTemplate(`{{ 'tools' + tools|tojson(ensure_ascii=true) }}`)},
		{name: "indentation", path: chat, statuses: refused, model: withTemplate(`{{ a|tojson(indent=8) }}`),
			body: func() string { return hello + `"chat_template_kwargs":{"a":` + nested + `}}` }},
		{name: "a schema", path: chat, statuses: refused,
			body: filled(hello+`"response_format":{"type":"json_schema","json_schema":{"schema":{"const":"`, "<", `"}}}}`)},

		{name: "many large bodies", path: completions, copies: 16, statuses: []int{200, 429}, body: filled(`{"prompt":"a","user":"`, "x", `"}`)},
		{name: "many large conversations", path: chat, copies: 6, statuses: []int{400, 429}, body: filled(objects+`\n`, " the", `"}]}`)},
		{name: "many large batches in the queue", path: completions, copies: 12, paused: true, waits: 30 * time.Second, statuses: []int{429, hungUp},
			body: func() string {
				return `{"echo":true,"prompt":` + listOf(2048, `"`+strings.Repeat(" the", 4000)+`"`) + `}`
			}},
		{name: "a full queue of long prompts", path: completions, copies: 1000, paused: true, waits: 20 * time.Second, statuses: []int{429, hungUp},
			body: spelt(harness.Completion(harness.Prompt(1, 100_000), 1))},
		{name: "a full queue of stop strings", path: completions, copies: 200, paused: true, waits: 10 * time.Second, statuses: []int{429, hungUp},
			body: spelt(harness.JSON{"prompt": "a", "n": 128, "stop": slices.Repeat([]string{strings.Repeat("x", 16<<10)}, 64)})},
	} {
		t.Run(g.name, g.check)
	}
}
