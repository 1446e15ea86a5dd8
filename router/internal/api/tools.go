package api

import (
	"encoding/json"
	"slices"
)

const maxTools = 1024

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
	// Field is where the client put Parameters.
	Field string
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
	case choice.isObject() && string(f.object("tool_choice").get("type")) == `"allowed_tools"`:
		use.restrict(f.object("tool_choice"))
	case choice.isObject():
		name := readFunctionName(f.object("tool_choice"))
		at := slices.IndexFunc(use.Offered, func(tool Tool) bool { return tool.Name == name })
		if at < 0 {
			f.invalid("tool_choice", "names the function %q, which is not in tools", Clip(name))
			break
		}
		use = ToolUse{Offered: use.Offered[at : at+1], Required: true}
	case string(choice) == `"any"` || f.oneOf("tool_choice", "none", "auto", "required") == "required": // the first is Mistral's
		use.Required = true
		if len(use.Offered) == 0 {
			f.invalid("tool_choice", "is %s, but there are no tools", choice)
		}
	case choice.isString() && choice.text() == "none":
		use.Offered = nil
	}
	return use
}

// restrict reads allowed_tools, as a chat spells it or as a response does.
func (use *ToolUse) restrict(choice fields) {
	if choice.has("allowed_tools") {
		choice = choice.object("allowed_tools")
	}
	use.Required = choice.has("mode") && choice.oneOf("mode", "auto", "required") == "required"
	choice.require("tools")
	list := choice.array("tools")
	if choice.failed() {
		return
	}
	allowed := map[string]bool{}
	for _, tool := range use.Offered {
		allowed[tool.Name] = false
	}
	for i, element := range list.elements() {
		entry := choice.open(indexed("tools", i), element)
		name := entry.text("name", maxNameBytes)
		if name == "" {
			name = readFunctionName(entry)
		}
		if _, offered := allowed[name]; !offered {
			choice.invalid(indexed("tools", i), "names the function %q, which is not in tools", Clip(name))
			return
		}
		allowed[name] = true
	}
	shown := len(use.Offered)
	use.Offered = slices.DeleteFunc(use.Offered, func(tool Tool) bool { return !allowed[tool.Name] })
	use.Restricted = len(use.Offered) < shown
	if use.Required && len(use.Offered) == 0 {
		choice.invalid("tools", `must not be empty when mode is "required"`)
	}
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
		tools = append(tools, Tool{
			Name:       name,
			Parameters: json.RawMessage(function.get("parameters")),
			Strict:     function.boolean("strict", false) || entry.boolean("strict", false),
			Field:      function.path("parameters"),
		})
	}
	return tools
}
