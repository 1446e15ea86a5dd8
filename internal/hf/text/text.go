// Package text reads everything that a model's folder says about text: the tokenizer,
// the chat template and the generation defaults. A worker reads the files, and a router
// that is sent them loads the same things.
package text

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/baton-serving/baton/internal/bom"
	"github.com/baton-serving/baton/internal/hf/chat"
	"github.com/baton-serving/baton/internal/hf/pyjson"
	"github.com/baton-serving/baton/internal/hf/tokenizer"
)

const (
	tokenizerFile       = "tokenizer.json"
	tokenizerConfigFile = "tokenizer_config.json"
	specialTokensFile   = "special_tokens_map.json"
	templateFile        = "chat_template.jinja"
	toolTemplateFile    = "additional_chat_templates/" + chat.ToolUseName + ".jinja"
	templateJSONFile    = "chat_template.json"
	processorFile       = "processor_config.json"
	generationFile      = "generation_config.json"
	configFile          = "config.json"
	// kwargsFile is in no folder. It carries Overrides.Kwargs from a worker to the routers.
	kwargsFile = "default_chat_template_kwargs.json"
)

// FileNames lists the files that ReadFiles looks for. Only tokenizer.json must exist.
func FileNames() []string { return append(sentFiles(), processorFile) }

// sentFiles are those that Load reads, in every release.
func sentFiles() []string {
	return []string{
		tokenizerFile, tokenizerConfigFile, specialTokensFile,
		templateFile, toolTemplateFile, templateJSONFile, generationFile, configFile,
	}
}

// Model is the text side of a model.
type Model struct {
	Tokenizer  *tokenizer.Tokenizer
	Template   *chat.Template // nil if the model has none
	Generation Generation

	// The fingerprints are equal for folders that differ only in how they were saved.
	TokenizerFingerprint, TemplateFingerprint string
}

// ReadFiles returns the files of dir that Load reads. JSON is put in the standard form, which
// routers of every release read.
func ReadFiles(dir string) (map[string][]byte, error) {
	files := map[string][]byte{}
	for _, name := range FileNames() {
		path := filepath.Join(dir, name)
		// A dangling link is a damaged cache, not an absent file.
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		if filepath.Ext(name) == ".json" {
			data = pyjson.Standard(data)
		}
		files[name] = data
	}
	if _, ok := files[tokenizerFile]; !ok {
		return nil, fmt.Errorf("%s has no %s; loading and saving the tokenizer with transformers makes one", dir, tokenizerFile)
	}
	folder(files).takeProcessorTemplate()
	return files, nil
}

// Digest names what ReadFiles returned, byte for byte.
func Digest(files map[string][]byte) string {
	hash := sha256.New()
	for _, name := range sentFiles() {
		fmt.Fprintln(hash, name, len(files[name]))
		hash.Write(files[name])
	}
	hash.Write(files[kwargsFile])
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

// Load parses what ReadFiles returned. An error names the file and the key at fault.
// A damaged chat template is no error here: see chat.Template.Err.
func Load(files map[string][]byte) (*Model, error) {
	f := folder(files)
	config, err := f.tokenizerConfig()
	if err != nil {
		return nil, err
	}
	data, err := f.content(tokenizerFile)
	if err != nil {
		return nil, err
	}
	data = pyjson.Standard(data)
	m := &Model{}
	if m.Tokenizer, err = tokenizer.Load(data, config.extraTokens...); err != nil {
		return nil, fmt.Errorf("%s: %w", tokenizerFile, pyjson.Describe(err, data))
	}
	m.TokenizerFingerprint = m.Tokenizer.Fingerprint()
	if m.Template, m.TemplateFingerprint, err = f.template(config); err != nil {
		return nil, err
	}
	if m.Generation, err = f.generation(m.Tokenizer, config.namedTokens["eos_token"]); err != nil {
		return nil, err
	}
	return m, nil
}

func isNull(raw json.RawMessage) bool { return len(raw) == 0 || string(raw) == "null" }

type folder map[string][]byte

func (f folder) has(name string) bool {
	_, ok := f[name]
	return ok
}

// content returns a file as UTF-8.
func (f folder) content(name string) ([]byte, error) {
	data, ok := f[name]
	switch {
	case !ok:
		return nil, fmt.Errorf("%s is missing", name)
	case bytes.HasPrefix(data, []byte("version https://git-lfs")):
		return nil, fmt.Errorf("%s is a Git LFS pointer: run git lfs pull in the model's folder", name)
	}
	return bom.Decode(data), nil
}

// decode parses a JSON file into v, which it leaves alone if the file is absent.
func (f folder) decode(name string, v any) error {
	if !f.has(name) {
		return nil
	}
	data, err := f.content(name)
	if err != nil {
		return err
	}
	// Only a worker of the first release sends a bare NaN, and it has taken that for null.
	if err := pyjson.Unmarshal(pyjson.WithNulls(data), v); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}
