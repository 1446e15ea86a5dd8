package format

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/baton-serving/baton/internal/hf/chat"
)

// Vocabulary is what a format needs of a tokenizer.
type Vocabulary interface {
	ID(token string) (int32, bool)
	IsSpecial(id int32) bool
}

// Model is how one model writes its answers, and what its template takes back. It never changes.
type Model struct {
	// Calls is nil if the template teaches no format that Baton knows.
	Calls *Format
	// Guessed says that the template only describes that format, and writes no call in it.
	Guessed bool
	// ShowsTools says that the model learns from its prompt which tools there are.
	ShowsTools bool
	// ForeignReasoning says that the template hints at reasoning in a form that Baton does not know.
	ForeignReasoning bool

	reasoning  *Reasoning
	template   *chat.Template
	vocabulary Vocabulary
	markers    *markers
	blanks     []blank
	mends      []mend
	// idsName says that the template writes a call's id in place of its name.
	idsName bool
	plain   *Model
}

// Detect finds a model's formats. It returns nil for a model that has no template.
func Detect(template *chat.Template, vocabulary Vocabulary, preferred Preference) *Model {
	if template == nil {
		return nil
	}
	m := &Model{template: template, vocabulary: vocabulary, reasoning: preferred.reasoning}
	m.findBlanks()
	m.findMends()
	m.findNamingIDs()
	m.findCalls(preferred.calls)
	m.findReasoning()
	m.markers = newMarkers(m.Calls, m.reasoning, vocabulary)

	plain := *m
	if plain.Calls = llama3; strings.Contains(template.Source(), "<tool_call>") {
		plain.Calls = hermes
	}
	if plain.reasoning == channels {
		plain.reasoning = nil
	}
	plain.markers = newMarkers(plain.Calls, plain.reasoning, vocabulary)
	m.plain, plain.plain = &plain, &plain
	return m
}

const (
	sampleQuestion = "BATON_QUESTION"
	sampleTool     = "baton_sample"
	sampleID       = "a1b2c3d4e"
	sampleTools    = `[{"type": "function", "function": {"name": "baton_sample", "description": "A sample", "parameters":
		{"type": "object", "properties": {"key": {"type": "string", "description": "A key"}}, "required": ["key"]}}}]`

	userTurn = `{"role": "user", "content": "` + sampleQuestion + `"}`
)

func sampleCall(id string) string {
	return `{"id": "` + id + `", "type": "function", "function": {"name": "baton_sample", "arguments": "{\"key\": \"value\"}"}}`
}

func callingTurn(calls ...string) string {
	return `{"role": "assistant", "content": "", "tool_calls": [` + strings.Join(calls, ",") + `]}`
}

func sample(turns ...string) chat.Request {
	return chat.Request{Messages: json.RawMessage("[" + strings.Join(turns, ",") + "]"), Tools: json.RawMessage(sampleTools)}
}

// findCalls has the template write a call, and sees which format reads it back.
func (m *Model) findCalls(named []*Format) {
	prompt, err := m.render(sample(userTurn))
	if source := m.template.Source(); err != nil && strings.Contains(source, "tools") {
		prompt = source // it may take other conversations than the sample
	}
	// A template that fails writes nothing, and so teaches nothing.
	withoutTools, _ := m.render(chat.Request{Messages: sample(userTurn).Messages})
	called, _ := m.render(sample(userTurn, callingTurn(sampleCall(sampleID))))
	answered, _ := m.render(sample(userTurn, `{"role": "assistant", "content": "Yes"}`))
	m.ShowsTools = prompt != "" && prompt != withoutTools || named != nil

	_, called, _ = strings.Cut(called, sampleQuestion)
	_, answered, _ = strings.Cut(answered, sampleQuestion)
	candidates := formats
	if named != nil {
		candidates, m.Calls = named, named[0]
	}
	fitting := slices.DeleteFunc(slices.Clone(candidates), func(f *Format) bool { return !m.readsBack(f, called, answered) })
	exact := slices.IndexFunc(fitting, func(f *Format) bool {
		return strings.Contains(called, f.open+f.before+strings.ReplaceAll(f.call.opening(sampleTool), anyID, sampleID))
	})
	switch {
	case named == nil && strings.Contains(prompt, phi4Opening):
		// vLLM's template for Phi-4-mini asks for this format, and writes earlier calls in another.
		m.Calls, m.Guessed = phi4Mini, true
	case len(fitting) > 0:
		m.Calls = fitting[max(0, exact)]
	case named == nil && m.ShowsTools && strings.Count(called, sampleTool) <= strings.Count(answered, sampleTool):
		m.Calls, m.Guessed = m.describedIn(prompt), true
	}
}

// readsBack reports whether a format finds the sample's call in a turn. Answered is the same turn
// with words in place of the call.
func (m *Model) readsBack(f *Format, turn, answered string) bool {
	triggers := f.triggers()
	if f == harmony {
		triggers = headerStarts
	}
	syntax := &Syntax{Request: Request{Tools: []Tool{{Name: sampleTool}}}, Calls: f, markers: &markers{}}
	syntax.keepTools()
	for start := range len(turn) {
		opens := slices.ContainsFunc(triggers, func(trigger string) bool { return strings.HasPrefix(turn[start:], trigger) })
		if f.bare && strings.HasPrefix(turn[start:], cmp.Or(f.open, "{")) {
			opens = strings.HasPrefix(withoutSpace(answered), withoutSpace(turn[:start]))
		}
		if !opens {
			continue
		}
		var found argumentsSink
		r := reader{Parser: &Parser{Syntax: syntax, sink: &found}}
		r.scanner = scanner{buffer: []byte(turn[start:]), mark: unmarked, ended: true}
		if f == harmony {
			r.readHeader()
		} else {
			r.readAny([]*Format{f})
		}
		if withoutSpace(string(found.json)) == `{"key":"value"}` {
			return true
		}
	}
	return false
}

func withoutSpace(text string) string { return strings.Join(strings.Fields(text), "") }

type argumentsSink struct {
	discard
	json []byte
}

func (a *argumentsSink) Arguments(json []byte) { a.json = append(a.json, json...) }

// describedIn returns the format that a prompt tells the model to use, or nil.
func (m *Model) describedIn(prompt string) *Format {
	_, hasLFM2Marker := m.vocabulary.ID("<|tool_call_start|>")
	has := func(text string) bool { return strings.Contains(prompt, text) }
	switch {
	case has("<tool_call>") && has("<function=") && has("<parameter="):
		return qwen3Coder
	case has("<tool_call>") && has("<arg_key>"):
		return glm45
	case has("<tool_call>") && !has("<function="):
		return hermes
	case has("<|tool_call|>"):
		return granite
	case has("<|tool_list_start|>") || hasLFM2Marker:
		return lfm2
	case has(`{"name": function name, "parameters"`):
		return llama3
	}
	return nil
}

var (
	templateTag = regexp.MustCompile(`<[^<>\s'"]{1,40}>|\[/?[A-Z_]{1,40}\]|◁[^▷]{1,40}▷`)
	// answerPart finds the tags that divide an answer, and toolPart those of them that belong to tools.
	answerPart   = regexp.MustCompile(`(?i)think|thought|reason|reflect|channel|analysis|inner|answer|response`)
	toolPart     = regexp.MustCompile(`(?i)tool|function`)
	reasoningUse = regexp.MustCompile(`(?i)think|thought|reasoning`)
)

// findReasoning goes by the template's source, since many templates write no earlier reasoning.
func (m *Model) findReasoning() {
	source := m.template.Source()
	switch {
	case m.Calls == harmony:
		m.reasoning = channels
	case m.reasoning == nil:
		m.reasoning = shownIn(source)
		m.ForeignReasoning = hintsAtOtherReasoning(source, m.reasoning)
	}
	if m.reasoning == channels && m.ShowsTools {
		m.Calls = harmony
	}
}

func shownIn(source string) *Reasoning {
	if strings.Contains(source, "<|channel|>") && strings.Contains(source, headerEnd) {
		return channels
	}
	for _, r := range reasonings {
		if strings.Contains(source, r.open) || strings.Contains(source, r.close) {
			return r
		}
	}
	return nil
}

func hintsAtOtherReasoning(source string, known *Reasoning) bool {
	if known != nil && known != think {
		return false
	}
	isForeign := func(tag string) bool {
		return tag != think.open && tag != think.close && answerPart.MatchString(tag) && !toolPart.MatchString(tag)
	}
	return slices.ContainsFunc(templateTag.FindAllString(source, -1), isForeign) || known == nil && reasoningUse.MatchString(source)
}
