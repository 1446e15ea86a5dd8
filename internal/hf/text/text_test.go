package text_test

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/baton-serving/baton/internal/hf/chat"
	"github.com/baton-serving/baton/internal/hf/text"
	"github.com/baton-serving/baton/internal/hf/text/texttest"
)

const hello = `[{"role": "user", "content": "Hi"}]`

// load loads a folder with the tiny tokenizer and the given files.
func load(t *testing.T, files map[string]string) (*text.Model, error) {
	t.Helper()
	dir := t.TempDir()
	write := func(name string, data []byte) {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, data, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	write("tokenizer.json", texttest.Files()["tokenizer.json"])
	for name, content := range files {
		write(name, []byte(content))
	}
	read, err := text.ReadFiles(dir)
	if err != nil {
		return nil, err
	}
	return text.Load(read)
}

func mustLoad(t *testing.T, files map[string]string) *text.Model {
	t.Helper()
	m, err := load(t, files)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestFoldersEqualTransformers(t *testing.T) {
	var folders []struct {
		Name, Visible string
		Files         map[string]json.RawMessage
		IDs           []int32
		WithTools     string `json:"with_tools"`
	}
	data, _ := os.ReadFile("testdata/folders.json")
	if err := json.Unmarshal(data, &folders); err != nil {
		t.Fatal(err)
	}
	for _, f := range folders {
		t.Run(f.Name, func(t *testing.T) {
			files := map[string]string{}
			for name, raw := range f.Files {
				var content string
				if json.Unmarshal(raw, &content) != nil {
					content = string(raw)
				}
				files[name] = content
			}
			m := mustLoad(t, files)
			prompt, err := m.Template.Render(chat.Request{Messages: []byte(hello)})
			if ids := m.Tokenizer.Encode(prompt, true); err != nil || !slices.Equal(ids, f.IDs) {
				t.Errorf("%q, %v: got %v, want %v", prompt, err, ids, f.IDs)
			}
			if got := m.Tokenizer.Decode(f.IDs, true); got != f.Visible {
				t.Errorf("without special tokens: got %q, want %q", got, f.Visible)
			}
			if got, err := m.Template.Render(chat.Request{Messages: []byte(hello), Tools: []byte("[{}]")}); got != f.WithTools {
				t.Errorf("with tools: got %q, %v; want %q", got, err, f.WithTools)
			}
		})
	}
}

// Workers pair only if they agree on it.
func TestTemplateFingerprintIsTheReleasedOne(t *testing.T) {
	m := mustLoad(t, map[string]string{"tokenizer_config.json": `{"chat_template": "a\n{{ eos_token }}", "eos_token": "<|im_end|>"}`})
	if want := "eff1f1bb828bb23bdadac8ced67c106e"; m.TemplateFingerprint != want {
		t.Errorf("got %s, and release 3e08e8c computes %s", m.TemplateFingerprint, want)
	}
}

func TestTemplateFingerprintIgnoresWhereItIsKept(t *testing.T) {
	fingerprint := func(files map[string]string) string { return mustLoad(t, files).TemplateFingerprint }
	want := fingerprint(map[string]string{"tokenizer_config.json": `{"chat_template": "a\n{{ eos_token }}"}`})
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("a\r\n{{ eos_token }}")
	for _, files := range []map[string]string{
		{"chat_template.jinja": "\uFEFFa\r\n{{ eos_token }}\r\n"},
		{"chat_template.jinja": utf16},
		{"processor_config.json": `{"patch_size": 14, "chat_template": "a\n{{ eos_token }}"}`},
		{"chat_template.json": `{"chat_template": "a\n{{ eos_token }}"}`, "tokenizer_config.json": `{"pad_token": "<|im_end|>"}`},
	} {
		if fingerprint(files) != want {
			t.Errorf("%q has another fingerprint", files)
		}
	}
	for _, files := range []map[string]string{
		{"chat_template.jinja": "b\n{{ eos_token }}"},
		{"chat_template.jinja": "a\n{{ eos_token }}", "tokenizer_config.json": `{"eos_token": "<|im_end|>"}`},
		nil,
	} {
		if fingerprint(files) == want {
			t.Errorf("%q has the same fingerprint", files)
		}
	}
}

func TestGenerationDefaults(t *testing.T) {
	m := mustLoad(t, map[string]string{
		"generation_config.json": `{"temperature": 0, "top_k": 20, "top_p": null, "eos_token_id": [9, 7], "max_time": Infinity}`,
		"config.json":            `{"eos_token_id": 8}`,
		"tokenizer_config.json":  `{"eos_token": "<|im_end|>"}`,
	})
	end, _ := m.Tokenizer.ID("<|im_end|>")
	g := m.Generation
	if *g.Temperature != 0 || *g.TopK != 20 || g.TopP != nil || !slices.Equal(g.EOS, []int32{7, 8, 9, end}) || m.Template != nil {
		t.Errorf("got %+v and template %v", g, m.Template)
	}
}

func TestEndTokensAreFoundWhereEachFamilyKeepsThem(t *testing.T) {
	harmony := `{"eos_token": "<|return|>", "additional_special_tokens": ["<|call|>"]}`
	firstAdded := int32(mustLoad(t, nil).Tokenizer.Size())
	for _, c := range []struct {
		file, content string
		want          []int32
	}{
		{"config.json", `{"text_config": {"eos_token_id": 8}}`, []int32{8}},
		{"config.json", `{"eos_token_id": null, "text_config": {"eos_token_id": [8, 9]}}`, []int32{8, 9}},
		{"config.json", `{"eos_token_id": 7, "text_config": {"eos_token_id": 2}}`, []int32{7}},
		{"tokenizer_config.json", harmony, []int32{firstAdded, firstAdded + 1}},
	} {
		if got := mustLoad(t, map[string]string{c.file: c.content}).Generation.EOS; !slices.Equal(got, c.want) {
			t.Errorf("%s gives %v, want %v", c.content, got, c.want)
		}
	}
}

func TestEveryFileIsReadAsPythonWritesIt(t *testing.T) {
	wholeNumber := regexp.MustCompile(`(": ?\d+)([,}])`)
	tokenizer := wholeNumber.ReplaceAllString(string(texttest.Files()["tokenizer.json"]), "$1.0$2")
	m := mustLoad(t, map[string]string{
		"tokenizer.json":          `{"unread": NaN,` + tokenizer[1:],
		"generation_config.json":  `{"top_k": 20.0, "eos_token_id": [9.0, 7], "length_penalty": NaN}`,
		"config.json":             `{"eos_token_id": 8.0, "time_step_limit": [0.0, Infinity]}`,
		"tokenizer_config.json":   `{"model_max_length": Infinity, "pad_token": NaN}`,
		"special_tokens_map.json": `{"unread": -Infinity}`,
	})
	if g := m.Generation; *g.TopK != 20 || !slices.Equal(g.EOS, []int32{7, 8, 9}) || m.TokenizerFingerprint != mustLoad(t, nil).TokenizerFingerprint {
		t.Errorf("got %+v, and the tokenizer %s", g, m.TokenizerFingerprint)
	}
}

func TestWhatAReleasedWorkerSendsStillLoads(t *testing.T) {
	files := texttest.Files()
	files["generation_config.json"] = []byte(`{"temperature": NaN}`)
	if m, err := text.Load(files); err != nil || m.Generation.Temperature != nil {
		t.Errorf("got %+v, %v; want no default", m, err)
	}
}

func TestBadFilesAreNamedWithTheKey(t *testing.T) {
	for _, c := range []struct{ file, content, want string }{
		{"tokenizer.json", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
		{"tokenizer.json", `{"model": {"vocab": `, "not valid JSON"},
		{"tokenizer.json", `{}`, "model.vocab"},
		{"tokenizer_config.json", "{\x00}\x00", "not valid JSON"},
		{"tokenizer_config.json", `{"split_special_tokens": true}`, "split_special_tokens"},
		{"generation_config.json", `{"temperature": "hot"}`, "temperature"},
		{"generation_config.json", `{"top_p": 7}`, "top_p"},
		{"generation_config.json", `{"temperature": NaN}`, "temperature must be a finite number of at least 0, not NaN"},
		{"generation_config.json", `{"temperature": {"__float__": "Infinity"}}`, "not Infinity"},
		{"generation_config.json", `{"temperature": 1e39}`, "temperature"},
		{"generation_config.json", `{"top_p": 1e-60}`, "top_p"},
		{"generation_config.json", `{"min_p": -Infinity}`, "min_p"},
		{"generation_config.json", `{"repetition_penalty": 1e999}`, "repetition_penalty"},
		{"generation_config.json", `{"top_k": 20.5}`, "top_k must be a whole number"},
		{"generation_config.json", `{"top_k": 4294967297}`, "top_k"},
		{"generation_config.json", `{"eos_token_id": [2, NaN]}`, "eos_token_id must be a token id or a list of them, not [2,NaN]"},
		{"config.json", `{"eos_token_id": "</s>"}`, "eos_token_id"},
		{"config.json", "{\"eos_token_id\": [\n  \"2\"\n]}", `not ["2"]`},
	} {
		_, err := load(t, map[string]string{c.file: c.content})
		if err == nil || !strings.Contains(err.Error(), c.file) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s of %q: got %v, want the file's name and %q", c.file, c.content, err, c.want)
		}
	}
}

func TestADamagedTemplateFailsChatsWithTheCause(t *testing.T) {
	for _, c := range []struct{ file, content, want string }{
		{"tokenizer_config.json", `{"chat_template": 5}`, "chat_template"},
		{"tokenizer_config.json", `{"chat_template": [{"name": "rag", "template": "x"}]}`, `"default"`},
		{"chat_template.jinja", "a\n\n{{ b", "line 3"},
		{"chat_template.jinja", "", "blank"},
		{"chat_template.jinja", "{\x00{\x00a\x00}\x00}\x00", "not UTF-8"},
		{"chat_template.jinja", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
		{"chat_template.json", `{"chat_template": `, "not valid JSON"},
	} {
		_, err := mustLoad(t, map[string]string{c.file: c.content}).Template.Render(chat.Request{Messages: []byte(hello)})
		if !errors.Is(err, chat.ErrUnusable) || !strings.Contains(err.Error(), c.file) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s of %q: got %v, want the file's name and %q", c.file, c.content, err, c.want)
		}
	}
}
