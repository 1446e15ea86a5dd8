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
	"strings"
	"sync"
	"time"

	"github.com/baton-serving/baton/internal/hf/jinja"
)

// The names under which a model with several templates keeps the two that are used.
const (
	DefaultName = "default"
	ToolUseName = "tool_use"
)

var (
	// ErrKwargs is wrapped by the errors that Request.Kwargs is to blame for. It starts their message.
	ErrKwargs = errors.New("chat_template_kwargs")
	// ErrUnusable is wrapped by the errors of a template that cannot be read or parsed. It starts their message.
	ErrUnusable = errors.New("the model's chat template cannot be used")
)

// Template is a model's compiled chat template. It is safe for concurrent use.
type Template struct {
	plain, withTools *compiled
	// defaults are the variables that a request may replace.
	defaults map[string]jinja.Value
}

// compiled is the template for chats with tools, or for those without.
type compiled struct {
	source   string
	template *jinja.Template // nil if err is set
	err      error
	dialect  func() dialect
}

// Source is the text of a template, or the reason why there is none.
type Source struct {
	Text string
	// Origin is where the text is kept, for messages.
	Origin string
	Err    error
}

// Request is what a template is rendered from.
type Request struct {
	Messages json.RawMessage // OpenAI's messages
	Tools    json.RawMessage // OpenAI's tools; may be empty
	Kwargs   json.RawMessage // an object of further variables; may be empty

	AddGenerationPrompt  bool      // open an assistant turn at the end
	ContinueFinalMessage bool      // end inside the last message instead
	Now                  time.Time // for strftime_now; the zero value is the present

	// Spent, unless nil, sums the time of all tries at one chat, which then share the limit.
	Spent *time.Duration
}

// New compiles a model's templates, by name. One that is unusable fails only the chats that need it.
// specialTokens are the variables that the tokenizer gives them, such as bos_token.
func New(sources map[string]Source, specialTokens map[string]string, defaults Kwargs) *Template {
	t := &Template{defaults: map[string]jinja.Value{"documents": nil}}
	for name, token := range specialTokens {
		t.defaults[name] = token
	}
	maps.Copy(t.defaults, defaults)

	plain, ok := sources[DefaultName]
	if !ok {
		plain.Err = fmt.Errorf("no template is named %q", DefaultName)
	}
	withTools, ok := sources[ToolUseName]
	if !ok {
		withTools = plain
	}
	t.plain, t.withTools = t.compile(plain, nil), t.compile(withTools, sampleTools())
	return t
}

// Compile is New for templates that must all be usable.
func Compile(texts, specialTokens map[string]string) (*Template, error) {
	sources := map[string]Source{}
	for name, text := range texts {
		sources[name] = Source{Text: text, Origin: name}
	}
	t := New(sources, specialTokens, nil)
	return t, t.Err()
}

func (t *Template) compile(source Source, sampleTools jinja.Value) *compiled {
	c := &compiled{source: source.Text}
	if err := source.Err; err != nil {
		c.err = fmt.Errorf("%w: %w", ErrUnusable, err)
	} else if c.template, err = jinja.Compile(source.Text); err != nil {
		c.err = fmt.Errorf("%w: %s: %w", ErrUnusable, source.Origin, err)
	}
	c.dialect = sync.OnceValue(func() dialect { return c.learnDialect(t.variables(Request{}, sampleTools, nil)) })
	return c
}

// Err says why some chats, or all, cannot be rendered.
func (t *Template) Err() error { return cmp.Or(t.plain.err, t.withTools.err) }

// Source returns the text of the template that a request with tools is rendered by.
func (t *Template) Source() string { return t.withTools.source }

// Render returns the prompt. An error means that the request is malformed, that the template
// refuses it, or that the template is unusable.
func (t *Template) Render(r Request) (string, error) {
	tools, err := parseTools(r.Tools)
	if err != nil {
		return "", err
	}
	c := t.plain
	if tools != nil {
		c = t.withTools
	}
	if c.err != nil {
		return "", c.err
	}
	kwargs, err := ParseKwargs(r.Kwargs)
	if err != nil {
		return "", fmt.Errorf("%w %w", ErrKwargs, err)
	}
	messages, err := c.dialect().parseMessages(r.Messages)
	if err != nil {
		return "", err
	}
	if r.ContinueFinalMessage {
		if r.AddGenerationPrompt {
			return "", errors.New("continue_final_message and add_generation_prompt cannot both be true")
		}
		markEnd(messages[len(messages)-1].(*jinja.Dict))
	}

	variables := t.variables(r, tools, kwargs)
	variables["messages"] = messages
	limits := limitsFor(len(r.Messages) + len(r.Tools) + len(r.Kwargs))
	limits.Spent = r.Spent
	prompt, err := c.template.Render(variables, limits)
	if err != nil {
		return "", fmt.Errorf("chat template: %w", err)
	}
	if r.ContinueFinalMessage {
		return cutAtEnd(prompt)
	}
	return prompt, nil
}

// variables returns all but the messages.
func (t *Template) variables(r Request, tools jinja.Value, kwargs Kwargs) map[string]jinja.Value {
	variables := maps.Clone(t.defaults)
	variables["strftime_now"] = jinja.Function(func(format string) (string, error) { return strftime(cmp.Or(r.Now, time.Now()), format) })
	variables["add_generation_prompt"] = r.AddGenerationPrompt
	maps.Copy(variables, kwargs)
	variables["tools"] = tools
	return variables
}

// limitsFor allows for an input of so many bytes.
func limitsFor(input int) jinja.Limits {
	return jinja.Limits{
		Text: min(4<<20+8*input, 16<<20+input*3/2),
		Time: min(2*time.Second+time.Duration(input)*time.Microsecond, 10*time.Second),
	}
}

// Kwargs are further variables for a template.
type Kwargs map[string]jinja.Value

// ParseKwargs reads a JSON object, which may be blank or null. An error lacks its subject.
func ParseKwargs(raw []byte) (Kwargs, error) {
	value, err := jinja.ParseJSON(raw)
	if err != nil {
		return nil, fmt.Errorf("is not valid JSON: %w", err)
	} else if value == nil {
		return nil, nil
	}
	object, ok := value.(*jinja.Dict)
	if !ok {
		return nil, errors.New("must be an object")
	}
	for _, name := range []string{"messages", "tools"} {
		if _, ok := object.Get(name); ok {
			return nil, fmt.Errorf("cannot set %q", name)
		}
	}
	return maps.Collect(object.All()), nil
}

// endMark follows the final message through the template. If its last character, a
// space, does not come out, the template trims messages.
const endMark = "BATON_END_OF_FINAL_MESSAGE "

func markEnd(message *jinja.Dict) {
	key := "content"
	if parts, ok := field(message, key).(jinja.List); ok {
		message, key = parts[len(parts)-1].(*jinja.Dict), "text"
	}
	text, _ := field(message, key).(string)
	message.Set(key, text+endMark)
}

func cutAtEnd(prompt string) (string, error) {
	i := strings.LastIndex(prompt, strings.TrimSpace(endMark))
	if i < 0 {
		return "", errors.New("continue_final_message: the chat template does not write the final message's content")
	}
	if strings.HasPrefix(prompt[i:], endMark) {
		return prompt[:i], nil
	}
	return strings.TrimRightFunc(prompt[:i], jinja.IsSpace), nil
}
