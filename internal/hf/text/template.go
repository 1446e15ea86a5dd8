package text

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"unicode/utf8"

	"github.com/zeebo/xxh3"

	"github.com/baton-serving/baton/internal/hf/chat"
)

// template compiles the model's chat template, and returns it with its fingerprint.
func (f folder) template(config *tokenizerConfig) (*chat.Template, string, error) {
	sources, origin, err := f.templateSources(config)
	if err != nil {
		return nil, "", err
	}
	if len(sources) == 0 {
		return nil, "none", nil
	}
	template, err := chat.Compile(sources, config.namedTokens)
	if err != nil {
		return nil, "", fmt.Errorf("%s: %w", origin, err)
	}
	// Line endings and a last newline never reach a prompt, nor does a token that no template names.
	var all string
	for _, name := range []string{chat.DefaultName, chat.ToolUseName} {
		all += strings.TrimSuffix(strings.ReplaceAll(sources[name], "\r\n", "\n"), "\n") + "\xff"
	}
	tokens := maps.Clone(config.namedTokens)
	maps.DeleteFunc(tokens, func(name, _ string) bool { return !strings.Contains(all, name) })
	return template, fmt.Sprintf("%x", xxh3.HashString128(fmt.Sprintf("%s%q", all, tokens)).Bytes()), nil
}

// templateSources returns the templates by name, from the first place that has any:
// their own files, the tokenizer's config, or the file that processors once saved.
func (f folder) templateSources(config *tokenizerConfig) (sources map[string]string, origin string, err error) {
	sources = map[string]string{}
	for name, file := range map[string]string{chat.DefaultName: templateFile, chat.ToolUseName: toolTemplateFile} {
		if !f.has(file) {
			continue
		}
		data, err := f.content(file)
		if err != nil {
			return nil, "", err
		}
		if sources[name] = string(data); !utf8.Valid(data) || strings.TrimSpace(sources[name]) == "" {
			return nil, "", fmt.Errorf("%s is blank or is not UTF-8 text", file)
		}
	}
	if len(sources) > 0 {
		return sources, templateFile, nil
	}

	raw, origin := config.template, tokenizerConfigFile+": chat_template"
	if len(raw) == 0 || string(raw) == "null" {
		var processor struct {
			Template json.RawMessage `json:"chat_template"`
		}
		if err := f.decode(templateJSONFile, &processor); err != nil {
			return nil, "", err
		}
		raw, origin = processor.Template, templateJSONFile+": chat_template"
	}
	if sources, err = parseTemplates(raw); err != nil {
		return nil, "", fmt.Errorf("%s %w", origin, err)
	}
	return sources, origin, nil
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
