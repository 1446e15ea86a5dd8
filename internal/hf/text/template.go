package text

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/zeebo/xxh3"

	"github.com/baton-serving/baton/internal/hf/chat"
)

// template compiles the model's chat template, and returns it with its fingerprint.
func (f folder) template(config *tokenizerConfig) (*chat.Template, string, error) {
	defaults, err := chat.ParseKwargs(f[kwargsFile])
	if err != nil {
		return nil, "", fmt.Errorf("%s %w", kwargsFile, err)
	}
	sources := f.templateSources(config)
	if len(sources) == 0 {
		return nil, "none", nil
	}
	// Line endings and a last newline never reach a prompt, nor does a token that no template names.
	var all string
	for _, name := range []string{chat.DefaultName, chat.ToolUseName} {
		all += strings.TrimSuffix(strings.ReplaceAll(sources[name].Text, "\r\n", "\n"), "\n") + "\xff"
	}
	tokens := maps.Clone(config.namedTokens)
	maps.DeleteFunc(tokens, func(name, _ string) bool { return !strings.Contains(all, name) })
	fingerprint := xxh3.HashString128(fmt.Sprintf("%s%q%s", all, tokens, f[kwargsFile]))
	return chat.New(sources, config.namedTokens, defaults), fmt.Sprintf("%x", fingerprint.Bytes()), nil
}

// templateSources returns the templates by name, from the first place that has any:
// their own files, the tokenizer's config, or the file that processors once saved.
func (f folder) templateSources(config *tokenizerConfig) map[string]chat.Source {
	sources := map[string]chat.Source{}
	for name, file := range map[string]string{chat.DefaultName: templateFile, chat.ToolUseName: toolTemplateFile} {
		if f.has(file) {
			text, err := f.templateText(file)
			sources[name] = chat.Source{Text: text, Origin: file, Err: err}
		}
	}
	if len(sources) > 0 {
		return sources
	}

	raw, origin := config.template, tokenizerConfigFile+": chat_template"
	if isNull(raw) {
		var processor struct {
			Template json.RawMessage `json:"chat_template"`
		}
		if err := f.decode(templateJSONFile, &processor); err != nil {
			return map[string]chat.Source{chat.DefaultName: {Err: err}}
		}
		raw, origin = processor.Template, templateJSONFile+": chat_template"
	}
	texts, err := parseTemplates(raw)
	if err != nil {
		return map[string]chat.Source{chat.DefaultName: {Err: fmt.Errorf("%s %w", origin, err)}}
	}
	for name, text := range texts {
		sources[name] = chat.Source{Text: text, Origin: origin}
	}
	if _, ok := sources[chat.DefaultName]; !ok && len(texts) > 0 {
		names := slices.Sorted(maps.Keys(texts))
		sources[chat.DefaultName] = chat.Source{Err: fmt.Errorf("%s: none of %q is named %q", origin, names, chat.DefaultName)}
	}
	return sources
}

// takeProcessorTemplate lets a processor's config that has a template stand in for
// chat_template.json, which has the same key and which routers of every release read.
func (f folder) takeProcessorTemplate() {
	var processor struct {
		Template json.RawMessage `json:"chat_template"`
	}
	if !f.has(templateJSONFile) && f.decode(processorFile, &processor) == nil && !isNull(processor.Template) {
		f[templateJSONFile] = f[processorFile]
	}
	delete(f, processorFile)
}

func (f folder) templateText(file string) (string, error) {
	data, err := f.content(file)
	if err != nil {
		return "", err
	}
	// UTF-16 without its mark is valid UTF-8, with a zero beside each letter.
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 || len(bytes.TrimSpace(data)) == 0 {
		return "", fmt.Errorf("%s is blank or is not UTF-8 text", file)
	}
	return string(data), nil
}

func parseTemplates(raw json.RawMessage) (map[string]string, error) {
	sources := map[string]string{}
	var single string
	var list []struct{ Name, Template string }
	switch {
	case len(raw) == 0:
	case json.Unmarshal(raw, &single) == nil:
		if single != "" {
			sources[chat.DefaultName] = single
		}
	case json.Unmarshal(raw, &list) == nil:
		for _, entry := range list {
			sources[entry.Name] = entry.Template
		}
	case json.Unmarshal(raw, &sources) != nil:
		return nil, errors.New("must be a string or a list of named templates")
	}
	return sources, nil
}
