package format

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/hf/chat"
)

// dialect is how a small template of this test writes an assistant's calls. In call, NAME and
// JSON stand for the name and the arguments, and ARGS for each argument written as member.
type dialect struct {
	format                                *Format
	open, call, member, separator, closer string
	// rules is what the template refuses.
	rules string
}

const (
	raw     = `{{ v if v is string else v|tojson }}`
	nineIDs = `{% for c in m.tool_calls or [] %}{% if c.id|length != 9 %}{{ raise_exception('id') }}{% endif %}{% endfor %}` +
		`{% if m.role == 'tool' and m.tool_call_id|length != 9 %}{{ raise_exception('id') }}{% endif %}` +
		`{% if m.role == 'assistant' and not m.content and not m.tool_calls %}{{ raise_exception('empty') }}{% endif %}`
	oneCall     = `{% if m.tool_calls and m.tool_calls|length > 1 %}{{ raise_exception('one call') }}{% endif %}`
	wordsOrIdea = `{% if m.tool_calls and m.content and m.thinking %}{{ raise_exception('not both') }}{% endif %}`
	gemmaMacro  = `{% macro g(v) %}{% if v is string %}<|"|>{{ v }}<|"|>{% elif v is mapping %}{{ '{' }}{% for k, x in v.items() %}` +
		`{{ ',' if not loop.first else '' }}{{ k }}:{{ g(x) }}{% endfor %}{{ '}' }}{% elif v is iterable %}[{% for x in v %}` +
		`{{ ',' if not loop.first else '' }}{{ g(x) }}{% endfor %}]{% else %}{{ v|tojson }}{% endif %}{% endmacro %}`
	callObject = `{"name": "NAME", "arguments": JSON}`
	pythonArgs = `{{ ', ' if not loop.first else '' }}{{ k }}={{ v|tojson if v is string else v }}`
)

func dsmlDialect(f *Format, prefix, section string) dialect {
	return dialect{
		format: f, open: "\n\n<" + prefix + section + ">\n", closer: "</" + prefix + section + ">",
		call:   "<" + prefix + "invoke name=\"NAME\">\nARGS</" + prefix + "invoke>\n",
		member: "<" + prefix + `parameter name="{{ k }}" string="{{ 'true' if v is string else 'false' }}">` + raw + "</" + prefix + "parameter>\n",
	}
}

var dialects = map[string]dialect{
	"Hermes":  {format: hermes, call: "<tool_call>\n" + callObject + "\n</tool_call>", separator: "\n"},
	"Llama 3": {format: llama3, call: `{"name": "NAME", "parameters": JSON}`, rules: oneCall},
	"Qwen3-Coder": {
		format: qwen3Coder, call: "<tool_call>\n<function=NAME>\nARGS</function>\n</tool_call>", separator: "\n",
		member: "<parameter={{ k }}>\n{{ v }}\n</parameter>\n",
	},
	"Seed-OSS": {
		format: seedOSS, call: "<seed:tool_call>\n<function=NAME>\nARGS</function>\n</seed:tool_call>", separator: "\n",
		member: "<parameter={{ k }}>{{ v }}</parameter>\n",
	},
	"Mistral Nemo": {
		format: mistralList, open: "[TOOL_CALLS][", call: `{"name": "NAME", "arguments": JSON, "id": "{{ c.id }}"}`, separator: ", ", closer: "]", rules: nineIDs,
	},
	"Mistral 7B":    {format: mistralSpacedList, open: "[TOOL_CALLS] [", call: callObject, separator: ", ", closer: "]", rules: nineIDs},
	"Mistral Small": {format: mistralCallID, call: "[TOOL_CALLS]NAME[CALL_ID]{{ c.id }}[ARGS]JSON", rules: nineIDs},
	"Devstral":      {format: mistralArgs, call: "[TOOL_CALLS]NAME[ARGS]JSON"},
	"GLM-4.5": {
		format: glm45, call: "\n<tool_call>NAME\nARGS</tool_call>", member: "<arg_key>{{ k }}</arg_key>\n<arg_value>" + raw + "</arg_value>\n",
	},
	"GLM-4.7":    {format: glm47, call: "<tool_call>NAMEARGS</tool_call>", member: "<arg_key>{{ k }}</arg_key><arg_value>" + raw + "</arg_value>"},
	"MiniMax-M1": {format: minimaxM1, open: "<tool_calls>\n", call: callObject + "\n", closer: "</tool_calls>"},
	"MiniMax-M2": {
		format: minimaxM2, open: "\n<minimax:tool_call>\n", call: "<invoke name=\"NAME\">\nARGS</invoke>\n", closer: "</minimax:tool_call>",
		member: `<parameter name="{{ k }}">` + raw + "</parameter>\n",
	},
	"DeepSeek V3": {
		format: deepseekV3, open: "<｜tool▁calls▁begin｜>", separator: "\n", closer: "<｜tool▁calls▁end｜>",
		call: "<｜tool▁call▁begin｜>function<｜tool▁sep｜>NAME\n{{ raise_exception('not text') if c.function.arguments is mapping else '```json\\n' + c.function.arguments }}\n```<｜tool▁call▁end｜>",
	},
	"DeepSeek V3.1": {
		format: deepseekV31, open: "<｜tool▁calls▁begin｜>", call: "<｜tool▁call▁begin｜>NAME<｜tool▁sep｜>JSON<｜tool▁call▁end｜>", closer: "<｜tool▁calls▁end｜>",
	},
	"DeepSeek V3.2": dsmlDialect(deepseekV32, "｜DSML｜", "function_calls"),
	"DeepSeek V4":   dsmlDialect(deepseekV4, "｜DSML｜", "tool_calls"),
	"DeepSeek V4.1": dsmlDialect(deepseekV41, "｜DSML｜ ", "calls"),
	"Kimi K2": {
		format: kimiK2, open: "<|tool_calls_section_begin|>", closer: "<|tool_calls_section_end|>",
		call: "<|tool_call_begin|>functions.NAME:{{ loop.index0 }}<|tool_call_argument_begin|>JSON<|tool_call_end|>",
	},
	"Gemma 4":  {format: gemma4, call: "<|tool_call>call:NAME{{ g(c.function.arguments) }}<tool_call|>"},
	"pythonic": {format: pythonic, open: "[", call: "NAME(ARGS)", member: pythonArgs, separator: ", ", closer: "]"},
	"LFM2":     {format: lfm2, open: "<|tool_call_start|>[", call: "NAME(ARGS)", member: pythonArgs, separator: ", ", closer: "]<|tool_call_end|>"},
	"OLMo 3":   {format: olmo3, open: "<function_calls>", call: "NAME(ARGS)", member: pythonArgs, separator: "\n", closer: "</function_calls>"},
	"gpt-oss": {
		format: harmony, call: " to=functions.NAME<|channel|>commentary json<|message|>JSON<|call|>", separator: "<|start|>assistant", rules: wordsOrIdea,
	},
	"Granite":  {format: granite, open: "<|tool_call|>[", call: callObject, separator: ", ", closer: "]"},
	"Jamba":    {format: jamba, open: "<tool_calls>[", call: callObject, separator: ",\n", closer: "]</tool_calls>"},
	"Nemotron": {format: nemotron, open: "<TOOLCALL>[", call: callObject, separator: ", ", closer: "]</TOOLCALL>"},
	"Phi-4":    {format: phi4Mini, open: "functools[", call: callObject, separator: ", ", closer: "]"},
	"xLAM":     {format: xlam, open: "[", call: callObject, separator: ", ", closer: "]"},
}

// answerStart is where these templates let an assistant's turn begin.
const answerStart = "§assistant"

func (d dialect) source() string {
	// Jinja drops a newline that follows a block.
	literal := func(text string) string { return "{{ '' }}" + text }
	members := "{% for k, v in c.function.arguments.items() %}" + literal(d.member) + "{% endfor %}{{ '' }}"
	call := strings.NewReplacer("[ARGS]", "[ARGS]", "NAME", "{{ c.function.name }}", "JSON", "{{ c.function.arguments|tojson }}", "ARGS", members).Replace(d.call)
	source := "{% if tools %}{{ tools|tojson }}{% endif %}{% for m in messages %}" + d.rules + "§{{ m.role }}{{ m.content }}" +
		"{% if m.tool_calls %}" + literal(d.open) + "{% for c in m.tool_calls %}{% if not loop.first %}" + literal(d.separator) + "{% endif %}" +
		literal(call) + "{% endfor %}" + literal(d.closer) + "{% endif %}{% endfor %}{% if add_generation_prompt %}" + answerStart + "{% endif %}"
	switch d.format {
	case gemma4:
		return gemmaMacro + source + "{# <channel|> #}"
	case harmony:
		return source
	}
	return source + "{# <think> #}"
}

// vocabulary has a special token for each of its texts.
type vocabulary []string

func (v vocabulary) ID(token string) (int32, bool) {
	at := slices.Index(v, token)
	return int32(at + 1), at >= 0
}

func (v vocabulary) IsSpecial(int32) bool { return true }

func modelOf(t testing.TB, source string, tokens ...string) *Model {
	t.Helper()
	template, err := chat.Compile(map[string]string{chat.DefaultName: source}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return Detect(template, vocabulary(tokens), Preference{})
}

func dialectNames() []string { return slices.Sorted(maps.Keys(dialects)) }

// eachDialect runs a test on a model of each format, or of two under the race detector.
func eachDialect(t *testing.T, test func(t *testing.T, d dialect, m *Model)) {
	for name, d := range dialects {
		if testing.Short() && d.format != hermes && d.format != qwen3Coder {
			continue
		}
		t.Run(name, func(t *testing.T) { test(t, d, modelOf(t, d.source())) })
	}
}

const tideSchema = `{"type": "object", "properties": {
	"port": {"type": "string"}, "days": {"type": "integer"}, "metric": {"type": "boolean"}, "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
	"marks": {"type": "array", "items": {"type": "string"}}, "place": {"$ref": "#/$defs/place"}},
	"$defs": {"place": {"type": "object", "properties": {"depth": {"type": "number"}}}}}`

var tools = []Tool{{Name: "tide", Parameters: json.RawMessage(tideSchema)}, {Name: "tide.table"}, {Name: "clock"}}

// answer is a Sink that keeps everything.
type answer struct {
	reasoning, text string
	calls           []parsedCall
	// whole is what End returned.
	whole bool
}

type parsedCall struct{ id, name, arguments string }

func (a *answer) Reasoning(text []byte) { a.reasoning += string(text) }
func (a *answer) Text(text []byte)      { a.text += string(text) }
func (a *answer) Arguments(json []byte) { a.calls[len(a.calls)-1].arguments += string(json) }

func (a *answer) Call(index int, id, name string) {
	if index != len(a.calls) {
		panic(fmt.Sprintf("call %d has the index %d", len(a.calls), index))
	}
	a.calls = append(a.calls, parsedCall{id: id, name: name})
}

// String is reasoning|text|call(arguments)|…, and ends in "!" if there are calls and not all are whole.
func (a *answer) String() string {
	result := a.reasoning + "|" + a.text
	for _, call := range a.calls {
		result += fmt.Sprintf("|%s(%s)", call.name, call.arguments)
	}
	if len(a.calls) > 0 && !a.whole {
		result += "!"
	}
	return result
}

// parse feeds the pieces to a parser as a decoder does.
func parse(s *Syntax, pieces ...string) *answer {
	a, p := &answer{}, s.NewParser()
	if p == nil {
		return &answer{text: strings.Join(pieces, "")}
	}
	defer p.Close()
	for _, piece := range pieces {
		p.Write(a, p.Lead(a, []byte(piece)))
	}
	a.whole = p.End(a)
	return a
}
