package agents

import (
	"slices"

	"github.com/baton-serving/baton/internal/testkit/scripted"
)

// A dialect is one way for a model to write its reasoning and its calls.
type dialect struct {
	name string
	// model has no replies.
	model        scripted.Model
	think, close string
	// call spells a call with one string argument, whose value is cut into two pieces.
	call func(tool, key, start, end string) []string
}

var hermes = dialect{
	name: "hermes", think: "<think>", close: "</think>",
	model: scripted.Model{
		Template: chatML(`<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>`),
		Tags:    []string{"<think>", "</think>", "<tool_call>", "</tool_call>"},
		Special: []string{"<|im_start|>", "<|im_end|>"},
	},
	call: func(tool, key, start, end string) []string {
		return []string{"<tool_call>", "\n" + `{"name": "` + tool + `", `, `"arguments": {"` + key + `": "` + start, end + `"}}` + "\n", "</tool_call>"}
	},
}

var qwenXML = dialect{
	name: "qwen-xml", think: "<think>", close: "</think>",
	model: scripted.Model{
		Template: chatML(`<tool_call>
<function={{ call.function.name }}>
{% for key, value in call.function.arguments | items %}<parameter={{ key }}>
{{ value if value is string else value | tojson }}
</parameter>
{% endfor %}</function>
</tool_call>`),
		Tags:    hermes.model.Tags,
		Special: hermes.model.Special,
	},
	call: func(tool, key, start, end string) []string {
		return []string{"<tool_call>", "\n<function=" + tool + ">\n", "<parameter=" + key + ">\n" + start, end + "\n</parameter>\n", "</function>\n", "</tool_call>"}
	},
}

var glm = dialect{
	name: "glm", think: "<think>", close: "</think>",
	model: scripted.Model{
		Template: chatML(`<tool_call>{{ call.function.name }}
{% for key, value in call.function.arguments | items %}<arg_key>{{ key }}</arg_key>
<arg_value>{{ value if value is string else value | tojson }}</arg_value>
{% endfor %}</tool_call>`),
		Tags:    slices.Concat(hermes.model.Tags, []string{"<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"}),
		Special: hermes.model.Special,
	},
	call: func(tool, key, start, end string) []string {
		return []string{"<tool_call>", tool + "\n", "<arg_key>", key, "</arg_key>", "<arg_value>", start, end, "</arg_value>", "</tool_call>"}
	},
}

// Mistral's templates refuse a call whose id is not nine letters or digits.
var mistral = dialect{
	name: "mistral", think: "[THINK]", close: "[/THINK]",
	model: scripted.Model{
		Template: `<s>{% if tools %}[AVAILABLE_TOOLS]{{ tools | tojson }}[/AVAILABLE_TOOLS]{% endif %}
{%- for message in messages %}
	{%- if message.role == "assistant" %}
		{%- if message.reasoning_content %}[THINK]{{ message.reasoning_content }}[/THINK]{% endif %}
		{{- message.content or "" }}
		{%- for call in message.tool_calls or [] %}
			{%- if call.id | length != 9 %}{{ raise_exception("a call's id must have 9 characters") }}{% endif -%}
			[TOOL_CALLS]{{ call.function.name }}[ARGS]{{ call.function.arguments | tojson }}
		{%- endfor %}</s>
	{%- elif message.role == "tool" %}[TOOL_RESULTS]{{ message.content }}[/TOOL_RESULTS]
	{%- else %}[INST]{{ message.content }}[/INST]
	{%- endif %}
{%- endfor %}`,
		Special: []string{"[INST]", "[/INST]", "[THINK]", "[/THINK]", "[TOOL_CALLS]", "[ARGS]"},
	},
	call: func(tool, key, start, end string) []string {
		return []string{"[TOOL_CALLS]", tool, "[ARGS]", `{"` + key + `": "` + start, end + `"}`}
	},
}

var dialects = []dialect{hermes, qwenXML, glm, mistral}

// chatML is a template that shows reasoning in <think> tags, and writes each call in the given way.
func chatML(call string) string {
	return `{% if tools %}<|im_start|>system
You have these tools: {{ tools | tojson }}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}
{{- message.content or "" }}
{%- for call in message.tool_calls or [] %}` + call + `{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% if enable_thinking is false %}<think></think>{% endif %}
{%- endif %}`
}

// says gives the dialect's model some replies.
func (d dialect) says(replies ...scripted.Reply) scripted.Model {
	model := d.model
	model.Replies = replies
	return model
}

// The results of the two tools, and the model's last word.
const (
	tideResult  = "14:05"
	clockResult = "09:35"
	finalAnswer = "High water is in 4½ hours."
)

// tideLoop is a model that asks for the tide, then for the time, and then answers. It takes each
// step only if the result of the one before is in its prompt.
func (d dialect) tideLoop() scripted.Model {
	return d.says(
		scripted.Reply{Pieces: slices.Concat(
			[]string{d.think, "The table ", "will know.", d.close, "Let me ", "look."}, d.call("tide", "port", "Ob", "an"))},
		scripted.Reply{Cue: tideResult, Pieces: slices.Concat(
			[]string{d.think, "Now I need", " the time.", d.close}, d.call("clock", "zone", "Europe/", "London"))},
		scripted.Reply{Cue: clockResult, Pieces: []string{"High water", " is in 4½", " hours."}},
	)
}
