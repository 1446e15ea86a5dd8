package api

import (
	"bytes"
	"encoding/json"
	"fmt"
)

const (
	// maxValues bounds the JSON values that a template is given. Each becomes an object of
	// some hundred bytes, so the limit on the body alone would allow gigabytes.
	maxValues = 500_000
	// maxObjects bounds those of them that cost the most. Each message is one.
	maxObjects = 200_000
)

// Conversation is what a chat template renders. It stays JSON, as the client spelt it,
// because templates see the order of keys.
type Conversation struct {
	Messages, Tools, Kwargs                   json.RawMessage
	AddGenerationPrompt, ContinueFinalMessage bool
	// JoinsParts says that some message's content has several parts.
	JoinsParts bool
	// Folded, unless nil, is for a template that cannot take Messages.
	Folded *Folded

	// The hints reach a template that can use them, unless Kwargs sets the same variable.
	// Thinking turns reasoning on or off, and nil leaves that to the template.
	Thinking *bool
	// ReasoningEffort is empty, or one of ReasoningEfforts. "none" turns reasoning off.
	ReasoningEffort string
	// Verbosity is empty, "low", "medium" or "high".
	Verbosity string
}

func readConversation(f fields) Input {
	f.require("messages")
	c := &Conversation{Messages: json.RawMessage(f.array("messages"))}
	budget := &valueBudget{}
	for _, name := range []string{"messages", "tools", "chat_template_kwargs"} {
		budget.spend(f, name, scanValue(f.get(name)))
	}
	var last fields
	if c.Messages != nil {
		last = c.checkMessages(f, budget)
	}
	if tools := f.array("tools"); !tools.isEmpty() {
		c.Tools = json.RawMessage(tools)
	}
	if len(f.object("chat_template_kwargs").values) > 0 {
		c.Kwargs = json.RawMessage(f.get("chat_template_kwargs"))
	}
	c.readHints(f)
	c.ContinueFinalMessage = readContinuation(f, last)
	c.AddGenerationPrompt = f.boolean("add_generation_prompt", !c.ContinueFinalMessage)
	if c.ContinueFinalMessage && c.AddGenerationPrompt {
		f.invalid("continue_final_message", "and add_generation_prompt cannot both be true")
	}
	f.refuse("chat_template", "documents", "mm_processor_kwargs")
	return Input{Field: "messages", Conversation: c, AddSpecial: f.boolean("add_special_tokens", false)}
}

// readContinuation also reads the marks that DeepSeek's, Mistral's and Kimi's APIs put on the message itself.
func readContinuation(f, last fields) bool {
	var continues setting[bool]
	if f.has("continue_final_message") {
		continues.set(f, "continue_final_message", f.boolean("continue_final_message", false))
	}
	for _, name := range []string{"prefix", "partial"} {
		if string(last.get(name)) == "true" {
			continues.set(last, name, true)
		}
	}
	return or(continues.value, false)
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

func (c *Conversation) checkMessages(f fields, budget *valueBudget) (last fields) {
	messages := value(c.Messages)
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
			c.JoinsParts = true
		}
		checkCalls(message, budget)
		message.refuse("audio", "function_call", "images")
		message.leaveToEngine("tools", "task")
		last = message
	}
	return last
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
		kind := partKind(part)
		if kind != "text" && kind != "refusal" {
			name := message.path(indexed("content", i))
			part.fail(Unsupported(name, fmt.Sprintf("%s: content of type %q", name, Clip(kind))))
		}
		if !part.get(kind).isString() {
			part.invalid(kind, "must be a string")
		}
	}
}

// partKind also knows media by their keys alone, as vLLM and Qwen's clients write them.
func partKind(part fields) string {
	if !part.has("type") {
		for _, key := range []string{"image_url", "image", "video_url", "video", "audio_url", "input_audio", "audio"} {
			if part.has(key) {
				return key
			}
		}
	}
	part.require("type")
	return part.text("type", maxNameBytes)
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
