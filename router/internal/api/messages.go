package api

import (
	"math"
	"slices"
	"strings"
)

// messagesHints change nothing in an answer of Baton's.
var messagesHints = []string{"cache_control", "context_management", "diagnostics", "inference_geo", "speed"}

// ParseMessages reads the body of Anthropic's POST /v1/messages.
func ParseMessages(body []byte) (*Request, error) {
	f := readOptions(body)
	f.require("max_tokens")
	return readMessages(f)
}

// ParseCountTokens reads the body of POST /v1/messages/count_tokens.
func ParseCountTokens(body []byte) (*Tokenize, error) {
	r, err := readMessages(readOptions(body))
	if err != nil {
		return nil, err
	}
	return &Tokenize{Model: r.Model, Input: r.Input, Ignored: r.Ignored}, nil
}

func readMessages(f fields) (*Request, error) {
	t := newTranslation(f, "system", "messages", "tools")
	f.refuseStored("send the whole conversation in messages", "container", "thread", "resumption")
	f.refuse("mcp_servers", "compaction")
	t.readSystem(f)
	for tool := range f.objects("tools") {
		t.readMessagesTool(tool)
	}
	t.readTurns(f)
	t.tools = slices.DeleteFunc(t.tools, func(tool chatTool) bool { return t.removed[tool.Function.Name] })
	t.readMessagesChoice(f)
	config := f.object("output_config")
	f.adopt("reasoning_effort", config, "effort")
	adoptFormat(f, config, "format")
	adoptFormat(f, f, "output_format") // where the beta had it

	r, err := t.read(f, "messages", append([]string{"system"}, messagesHints...)...)
	if err != nil {
		return nil, err
	}
	// Clients must give a limit, and so give one far beyond many a model's context.
	r.Format, r.MaxTokens, r.DefaultMaxTokens = Messages, nil, or(r.MaxTokens, math.MaxInt32)
	return r, nil
}

// billingHeader starts a block in which Claude Code tells Anthropic its version. It is not
// meant for the model, and whenever it changed, no cached prefix would match.
const billingHeader = "x-anthropic-billing-header:"

func (t *translation) readSystem(f fields) {
	for _, text := range f.parts("system", readTextBlock) {
		if text != "" && (!strings.HasPrefix(text, billingHeader) || strings.Contains(text, "\n")) {
			t.say("system", text)
		}
	}
}

func (t *translation) readTurns(f fields) {
	f.require("messages")
	if f.array("messages").isEmpty() {
		f.invalid("messages", "must not be empty")
	}
	for message := range f.objects("messages") {
		message.require("role")
		role := message.oneOf("role", "user", "assistant", "system")
		if role != "system" { // which may only change a setting
			message.require("content")
		}
		switch content := message.get("content"); {
		case content.isString():
			t.say(role, content.text())
		case content.isArray() && content.isEmpty() && role == "user":
			t.say(role)
		case content.isArray():
			for block := range message.objects("content") {
				t.readBlock(role, block)
			}
		case content != nil:
			message.mistyped("content", "a string or an array of blocks", content)
		}
	}
	t.readPrefill(f)
}

// readPrefill has the answer go on from a last message of the assistant's.
func (t *translation) readPrefill(f fields) {
	switch last := t.last(); {
	case f.failed() || last == nil || last.role != "assistant":
	case last.calls != nil:
		f.invalid("messages", "ends with a tool_use block, which needs its tool_result in a message after it")
	case strings.Join(last.text, "") == "" && last.reasoning == nil:
		t.turns = t.turns[:len(t.turns)-1]
	default:
		f.values["continue_final_message"] = value("true")
	}
}

// blockRoles has the blocks that only one role may hold.
var blockRoles = map[string]string{"thinking": "assistant", "redacted_thinking": "assistant", "tool_use": "assistant", "tool_result": "user"}

func (t *translation) readBlock(role string, block fields) {
	kind := block.name("type")
	if only, ok := blockRoles[kind]; ok && role != only {
		block.invalid("type", "is %q, which belongs in a message of the %s", kind, only)
	}
	switch kind {
	case "thinking": // Its signature is not checked, so that a conversation may move between servers.
		if thinking := block.prose("thinking"); thinking != "" {
			t.think(thinking)
		}
	case "redacted_thinking": // Only Anthropic can read it.
	case "tool_use":
		block.require("input")
		block.object("input")
		t.call(block.name("id"), block.name("name"), string(block.get("input")))
	case "tool_result":
		text := block.parts("content", readTextBlock)
		if block.boolean("is_error", false) { // for which templates have no variable
			text = []string{"Error: " + strings.Join(text, "\n")}
		}
		t.answer(block.name("tool_use_id"), text)
	case "tool_addition", "tool_removal":
		t.readToolChange(block, kind == "tool_removal")
	default:
		t.say(role, readTextBlock(block))
	}
}

func readTextBlock(block fields) string {
	switch block.name("type") {
	case "text":
		return block.prose("text")
	case "tool_reference": // The model has been shown every tool, deferred or not.
		return "The tool " + block.name("tool_name") + " is available."
	}
	block.refuseType("content")
	return ""
}

func (t *translation) readMessagesTool(tool fields) {
	if tool.has("type") && tool.name("type") != "custom" {
		tool.refuseType("a tool")
	}
	tool.require("input_schema")
	t.addTool(tool, tool.name("name"), "input_schema")
}

// readToolChange changes the tools for the whole conversation, since a template shows them only once.
func (t *translation) readToolChange(block fields, removes bool) {
	block.require("tool")
	switch tool := block.object("tool"); {
	case block.failed():
	case tool.name("type") == "tool_reference":
		t.removed[tool.name("name")] = removes
	case tool.name("type") == "tool_definition" && !removes:
		tool.require("definition")
		t.readMessagesTool(tool.object("definition"))
	default:
		tool.refuseType("a tool")
	}
}

func (t *translation) readMessagesChoice(f fields) {
	choice := f.object("tool_choice")
	if f.failed() || !f.has("tool_choice") {
		return
	}
	switch kind := choice.oneOf("type", "auto", "any", "tool", "none"); kind {
	case "tool":
		t.toolChoice = namedTool(choice.name("name"))
	case "any":
		t.toolChoice = "required"
		if len(t.tools) == 0 {
			choice.invalid("type", `is "any", but there are no tools`)
		}
	default:
		t.toolChoice = kind
	}
	if choice.boolean("disable_parallel_tool_use", false) {
		f.values["parallel_tool_calls"] = value("false")
	}
}
