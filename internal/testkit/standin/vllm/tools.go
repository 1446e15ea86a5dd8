package vllm

import (
	"encoding/json"
	"fmt"
	"slices"
)

// tool is an entry of "tools", and also the shape of a tool choice that names one.
type tool struct {
	Function struct {
		Name       string          `json:"name"`
		Parameters json.RawMessage `json:"parameters"`
	} `json:"function"`
}

// The tool choices. named stands for any object.
const (
	noTool       = "none"
	autoTool     = "auto"
	requiredTool = "required"
	namedTool    = "named"
)

// toolChoice is how a request lets the model use tools, and the one that the stand-in would call.
type toolChoice struct {
	mode string
	tool tool
}

func (r *chatRequest) toolChoice() (toolChoice, error) {
	if r.Tools != nil && len(r.Tools) == 0 {
		return toolChoice{}, badParameter("tools", nil, "`tools` must not be an empty array. Either provide at least one tool or omit the field entirely.")
	}
	tools := make([]tool, len(r.Tools))
	for i, raw := range r.Tools {
		if json.Unmarshal(raw, &tools[i]) != nil || tools[i].Function.Name == "" {
			return toolChoice{}, schemaError(fieldError{"missing", fmt.Sprintf("body.tools.%d.function.name", i), "Field required"})
		}
	}
	var mode string
	var named tool
	switch {
	case r.ToolChoice == nil && len(tools) > 0:
		return toolChoice{autoTool, tools[0]}, nil
	case r.ToolChoice == nil, json.Unmarshal(r.ToolChoice, &mode) == nil && mode == noTool:
		return toolChoice{mode: noTool}, nil
	case len(tools) == 0:
		return toolChoice{}, badParameter("tool_choice", nil, "When using `tool_choice`, `tools` must be set.")
	case mode == autoTool, mode == requiredTool:
		return toolChoice{mode, tools[0]}, nil
	case json.Unmarshal(r.ToolChoice, &named) != nil:
		return toolChoice{}, badParameter("tool_choice", nil, "Invalid value for `tool_choice`: %s!", r.ToolChoice)
	}
	index := slices.IndexFunc(tools, func(t tool) bool { return t.Function.Name == named.Function.Name })
	if index < 0 {
		return toolChoice{}, badParameter("tool_choice", nil, "The tool specified in `tool_choice` does not match any of the specified `tools`")
	}
	return toolChoice{namedTool, tools[index]}, nil
}

// checkToolFlags refuses a tool choice that the engine was not started for.
func (s *Server) checkToolFlags(choice toolChoice) error {
	switch {
	case choice.mode == autoTool && !s.config.EnableAutoToolChoice:
		return badRequest(`"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set`)
	case choice.mode == requiredTool && s.config.ToolCallParser == "":
		return badRequest(`tool_choice="required" requires --tool-call-parser to be set`)
	case choice.mode == namedTool && s.config.ToolCallParser == "":
		return badRequest(`tool_choice=function %q requires --tool-call-parser to be set`, choice.tool.Function.Name)
	}
	return nil
}

// calls reports whether the reply is a call. Left to itself, the model calls a tool unless one has just answered.
func (t toolChoice) calls(r *chatRequest) bool {
	if t.mode == autoTool {
		return r.StructuredOutputs == nil && string(r.Messages[len(r.Messages)-1]["role"]) != `"tool"`
	}
	return t.mode != noTool
}

// call is a delta as a tool call, whose arguments are the text.
func (t toolChoice) call(d delta) object {
	function := object{"arguments": d.text}
	if !d.first {
		return object{"function": function}
	}
	function["name"] = t.tool.Function.Name
	return object{"id": "chatcmpl-tool-" + randomID(), "type": "function", "function": function}
}
