package api

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
)

const (
	// maxValues bounds the JSON values that a template is given. Each becomes an object of
	// some hundred bytes, so the limit on the body alone would allow gigabytes.
	maxValues = 500_000
	// maxObjects bounds those of them that cost the most. Each message is one.
	maxObjects = 200_000
	maxTools   = 1024
)

// Conversation is what a chat template renders. It stays JSON, as the client spelt it,
// because templates see the order of keys.
type Conversation struct {
	Messages, Tools, Kwargs                   json.RawMessage
	AddGenerationPrompt, ContinueFinalMessage bool
	// JoinsParts says that some message's content has several parts.
	JoinsParts bool

	// The hints reach a template that can use them, unless Kwargs sets the same variable.
	// Thinking turns reasoning on or off, and nil leaves that to the template.
	Thinking *bool
	// ReasoningEffort is empty, or one of ReasoningEfforts. "none" turns reasoning off.
	ReasoningEffort string
	// Verbosity is empty, "low", "medium" or "high".
	Verbosity string
}

// ReasoningEfforts lists the levels of effort, from the least to the most.
var ReasoningEfforts = []string{"none", "minimal", "low", "medium", "high", "xhigh", "max"}

// ToolUse says which calls an answer may hold.
type ToolUse struct {
	// Offered is empty when the answer is not to be searched for calls.
	Offered []Tool
	// Restricted says that the template shows the model more tools than are offered, as with
	// allowed_tools, so that only a grammar keeps it from calling the others.
	Restricted bool
	// Required says that the answer is nothing but calls.
	Required bool
	Parallel bool
	// Answered says that the conversation ends with a tool's result.
	Answered bool
}

// Tool is a function that the model may call.
type Tool struct {
	Name string
	// Parameters is the JSON Schema of the arguments, if the client gave one.
	Parameters json.RawMessage
	// Strict says that the arguments must fit Parameters even when the model chooses to call.
	Strict bool
}

func readConversation(f fields) Input {
	f.require("messages")
	c := &Conversation{Messages: json.RawMessage(f.array("messages"))}
	budget := &valueBudget{}
	for _, name := range []string{"messages", "tools", "chat_template_kwargs"} {
		budget.spend(f, name, scanValue(f.get(name)))
	}
	if c.Messages != nil {
		c.JoinsParts = checkMessages(f, value(c.Messages), budget)
	}
	if tools := f.array("tools"); !tools.isEmpty() {
		c.Tools = json.RawMessage(tools)
	}
	if len(f.object("chat_template_kwargs").values) > 0 {
		c.Kwargs = json.RawMessage(f.get("chat_template_kwargs"))
	}
	c.ContinueFinalMessage = f.boolean("continue_final_message", false)
	c.AddGenerationPrompt = f.boolean("add_generation_prompt", !c.ContinueFinalMessage)
	if c.ContinueFinalMessage && c.AddGenerationPrompt {
		f.invalid("continue_final_message", "and add_generation_prompt cannot both be true")
	}
	f.refuse("chat_template", "documents", "mm_processor_kwargs")
	return Input{Field: "messages", Conversation: c, AddSpecial: f.boolean("add_special_tokens", false)}
}

// valueBudget sums the parts of a conversation.
type valueBudget struct{ values, objects int }

func (b *valueBudget) spend(f fields, name string, part extent) {
	if b.values += part.values; b.values > maxValues {
		f.invalid(name, "brings the conversation to %d JSON values, and the limit is %d", b.values, maxValues)
	}
	if b.objects += part.objects; b.objects > maxObjects {
		f.invalid(name, "brings the conversation to %d JSON objects, and the limit is %d", b.objects, maxObjects)
	}
}

func checkMessages(f fields, messages value, budget *valueBudget) (joinsParts bool) {
	if messages.isEmpty() {
		f.invalid("messages", "must not be empty")
	}
	for i, element := range messages.elements() {
		if f.failed() {
			break
		}
		message := f.open(indexed("messages", i), element)
		message.require("role")
		role := message.oneOf("role", "system", "developer", "user", "assistant", "tool")
		if role != "assistant" {
			message.require("content")
		}
		checkContent(message)
		if content := message.get("content"); content.isArray() && content.count() > 1 {
			joinsParts = true
		}
		checkCalls(message, budget)
		message.refuse("audio", "function_call")
		message.leaveToEngine("reasoning", "tools", "task")
	}
	return joinsParts
}

func checkContent(message fields) {
	content := message.get("content")
	if content == nil || content.isString() {
		return
	}
	if !content.isArray() {
		message.mistyped("content", "a string or an array of text parts", content)
		return
	}
	for i, element := range content.elements() {
		if message.failed() {
			return
		}
		part := message.open(indexed("content", i), element)
		part.require("type")
		kind := part.text("type", maxNameBytes)
		if kind != "text" && kind != "refusal" {
			name := message.prefix + indexed("content", i)
			part.fail(Unsupported(name, fmt.Sprintf("%s: content of type %q", name, Clip(kind))))
		}
		if !part.get(kind).isString() {
			part.invalid(kind, "must be a string")
		}
	}
}

func checkCalls(message fields, budget *valueBudget) {
	calls := message.array("tool_calls")
	if calls == nil {
		return
	}
	for i, element := range calls.elements() {
		if message.failed() {
			return
		}
		call := message.open(indexed("tool_calls", i), element)
		readFunctionName(call)
		// Arguments come as a string, and the template gets them decoded.
		if function := call.object("function"); function.get("arguments").isString() {
			budget.spend(function, "arguments", scanValue(bytes.TrimSpace([]byte(function.get("arguments").text()))))
		}
	}
}

// readFunctionName reads the shape that tools, tool calls and a named tool_choice share.
func readFunctionName(f fields) string {
	if f.has("type") {
		f.oneOf("type", "function")
	}
	f.require("function")
	function := f.object("function")
	name := function.text("name", maxNameBytes)
	if name == "" {
		function.invalid("name", "is required")
	}
	return name
}

func readToolUse(f fields) ToolUse {
	use := ToolUse{Offered: readTools(f), Parallel: f.boolean("parallel_tool_calls", true)}
	use.Answered = len(use.Offered) > 0 && lastRole(f) == "tool"
	switch choice := f.get("tool_choice"); {
	case choice == nil:
	case choice.isObject():
		name := readFunctionName(f.object("tool_choice"))
		at := slices.IndexFunc(use.Offered, func(tool Tool) bool { return tool.Name == name })
		if at < 0 {
			f.invalid("tool_choice", "names the function %q, which is not in tools", Clip(name))
			break
		}
		use = ToolUse{Offered: use.Offered[at : at+1], Required: true}
	default:
		switch f.oneOf("tool_choice", "none", "auto", "required") {
		case "none":
			use.Offered = nil
		case "required":
			use.Required = true
			if len(use.Offered) == 0 {
				f.invalid("tool_choice", `is "required", but there are no tools`)
			}
		}
	}
	return use
}

func lastRole(f fields) string {
	if f.failed() {
		return ""
	}
	var last value
	for _, message := range f.array("messages").elements() {
		last = message
	}
	return f.open("messages", last).text("role", maxNameBytes)
}

func readTools(f fields) []Tool {
	list := f.array("tools")
	if list == nil {
		return nil
	}
	if count := list.count(); count > maxTools {
		f.invalid("tools", "has %d tools, and the limit is %d", count, maxTools)
		return nil
	}
	var tools []Tool
	for i, element := range list.elements() {
		entry := f.open(indexed("tools", i), element)
		name := readFunctionName(entry)
		function := entry.object("function")
		function.object("parameters")
		if !function.get("strict").isEmpty() {
			function.leaveToEngine("strict")
		}
		tools = append(tools, Tool{Name: name, Parameters: json.RawMessage(function.get("parameters")), Strict: function.boolean("strict", false)})
	}
	return tools
}
