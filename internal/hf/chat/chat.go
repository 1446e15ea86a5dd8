// Package chat renders a model's Jinja chat template to the text that transformers'
// apply_chat_template gives. Messages and tools stay raw JSON until they get here,
// because the order of their keys and the spelling of their numbers reach the prompt.
package chat

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"
)

// The names under which a model with several templates keeps the two that are used.
const (
	DefaultName = "default"
	ToolUseName = "tool_use"
)

// ErrKwargs is wrapped by the errors that Request.Kwargs is to blame for. It starts their message.
var ErrKwargs = errors.New("chat_template_kwargs")

// Template is a model's compiled chat template. It is safe for concurrent use.
type Template struct {
	plain, withTools *compiled
	globals          map[string]jinja.Value
}

type compiled struct {
	source string
	*jinja.Template
}

// Request is what a template is rendered from.
type Request struct {
	Messages json.RawMessage // OpenAI's messages
	Tools    json.RawMessage // OpenAI's tools; may be empty
	Kwargs   json.RawMessage // an object of further variables; may be empty

	AddGenerationPrompt  bool      // open an assistant turn at the end
	ContinueFinalMessage bool      // end inside the last message instead
	Now                  time.Time // for strftime_now; the zero value is the present
}

// Compile compiles a model's templates, by name. specialTokens are the variables that
// the tokenizer gives them, such as bos_token.
func Compile(sources, specialTokens map[string]string) (*Template, error) {
	if _, ok := sources[DefaultName]; !ok {
		return nil, fmt.Errorf("none of the templates %q is named %q", slices.Sorted(maps.Keys(sources)), DefaultName)
	}
	t := &Template{globals: map[string]jinja.Value{}}
	var err error
	if t.plain, err = compile(sources[DefaultName]); err != nil {
		return nil, err
	}
	t.withTools = t.plain
	if source, ok := sources[ToolUseName]; ok {
		if t.withTools, err = compile(source); err != nil {
			return nil, fmt.Errorf("template %q: %w", ToolUseName, err)
		}
	}
	for name, token := range specialTokens {
		t.globals[name] = jinja.NewString(token)
	}
	return t, nil
}

func compile(source string) (c *compiled, err error) {
	defer recoverAs(&err)
	rewritten, err := rewrite(source)
	if err != nil {
		return nil, err
	}
	template, err := jinja.Compile(rewritten)
	if err != nil {
		return nil, err
	}
	return &compiled{source, template}, nil
}

// recoverAs turns a panic into an error: the engine panics on some values of the wrong type.
func recoverAs(err *error) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("chat template: %v", r)
	}
}

// Source returns the text of the template that a request with tools is rendered by.
func (t *Template) Source() string { return t.withTools.source }

// Render returns the prompt. An error means that the request is malformed, or that the
// template refuses it.
func (t *Template) Render(r Request) (prompt string, err error) {
	defer recoverAs(&err)
	tools, err := parseTools(r.Tools)
	if err != nil {
		return "", err
	}
	template := t.plain
	if !tools.IsNone() {
		template = t.withTools
	}
	messages, err := parseMessages(r.Messages, template.source)
	if err != nil {
		return "", err
	}
	if r.ContinueFinalMessage {
		if r.AddGenerationPrompt {
			return "", errors.New("continue_final_message and add_generation_prompt cannot both be true")
		}
		markEnd(messages)
	}

	vars := pythonFilters(newMeter(len(r.Messages) + len(r.Tools) + len(r.Kwargs)))
	maps.Copy(vars, t.globals)
	vars["documents"] = jinja.None()
	vars["add_generation_prompt"] = jinja.NewBool(r.AddGenerationPrompt)
	vars["strftime_now"] = strftimeNow(cmp.Or(r.Now, time.Now()))
	if err := addKwargs(vars, r.Kwargs); err != nil {
		return "", err
	}
	vars["messages"], vars["tools"] = messages, tools
	if prompt, err = template.RenderValues(vars); err != nil {
		return "", fmt.Errorf("chat template: %w", err)
	}
	if r.ContinueFinalMessage {
		return cutAtEnd(prompt)
	}
	return prompt, nil
}

func addKwargs(vars map[string]jinja.Value, raw json.RawMessage) error {
	kwargs, err := parseJSON(raw)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrKwargs, err)
	}
	if kwargs.IsNone() {
		return nil
	}
	if !kwargs.IsDict() {
		return fmt.Errorf("%w must be an object", ErrKwargs)
	}
	for _, name := range kwargs.AsDict().Keys {
		if name == "messages" || name == "tools" || vars[name].IsCallable() {
			return fmt.Errorf("%w cannot set %q", ErrKwargs, name)
		}
		vars[name] = kwargs.AsDict().Data[name]
	}
	return nil
}

// endMark follows the final message through the template. If its last character, a
// space, does not come out, the template trims messages.
const endMark = "BATON_END_OF_FINAL_MESSAGE "

func markEnd(messages jinja.Value) {
	items := messages.AsList().Items
	last := items[len(items)-1].AsDict()
	last.Set("content", jinja.NewString(last.Data["content"].AsString()+endMark))
}

func cutAtEnd(prompt string) (string, error) {
	i := strings.LastIndex(prompt, strings.TrimSpace(endMark))
	if i < 0 {
		return "", errors.New("continue_final_message: the chat template does not write the final message's content")
	}
	if strings.HasPrefix(prompt[i:], endMark) {
		return prompt[:i], nil
	}
	return strings.TrimRightFunc(prompt[:i], isPythonSpace), nil
}
