package api

import (
	"bytes"
	"encoding/base64"
	"math"
	"slices"
	"strings"
)

// How the ids of a response's items start.
const (
	ReasoningItemPrefix = "rs_"
	MessageItemPrefix   = "msg_"
)

// PackedPrefix starts the encrypted_content of Baton's reasoning items. The reasoning follows in
// base64. It is no secret, but some clients send back only this field.
const PackedPrefix = "baton:"

// readInput reads the items of a request to /v1/responses.
func (t *translation) readInput(f fields) {
	f.require("input")
	switch input := f.get("input"); {
	case input.isString():
		t.say("user", input.text())
		return
	case !input.isArray():
		f.mistyped("input", "a string or an array of items", input)
	case input.isEmpty():
		f.invalid("input", "must not be empty")
	}
	// Vercel's SDK sends references in place of what the assistant thought and said before a
	// call. The call is what matters, so these are passed over, and no others are.
	var refusal *Error
	endTurn := func() {
		if last := t.last(); refusal != nil && (last == nil || last.calls == nil) {
			f.fail(refusal)
		}
		refusal = nil
	}
	for item := range f.objects("input") {
		switch kind := itemType(item); kind {
		case "item_reference":
			refusal = referenceRefusal(item)
			if id := item.name("id"); !strings.HasPrefix(id, ReasoningItemPrefix) && !strings.HasPrefix(id, MessageItemPrefix) {
				f.fail(refusal)
			}
		case "reasoning":
			t.think(readReasoningItem(item)...)
		case "function_call":
			t.readFunctionCall(item)
		case "function_call_output":
			endTurn()
			item.require("output")
			t.answer(item.name("call_id"), item.parts("output", readTextPart))
		case "message":
			item.require("role")
			role := item.oneOf("role", "user", "assistant", "system", "developer")
			if role != "assistant" {
				endTurn()
			}
			t.readMessageItem(role, item)
		default:
			item.refuseType("an item")
		}
	}
	endTurn()
}

// itemType knows the two types that may be left out.
func itemType(item fields) string {
	switch {
	case item.has("type"):
		return item.name("type")
	case item.has("id") && !item.has("role") && !item.has("content"):
		return "item_reference"
	}
	return "message"
}

func referenceRefusal(item fields) *Error {
	return notStored(item.ownPath(), item.ownPath()+": item_reference", "send the item itself, as SDKs do with store set to false")
}

func (t *translation) readMessageItem(role string, item fields) {
	item.require("content")
	switch text := item.parts("content", readTextPart); role {
	case "user":
		t.turns = append(t.turns, turn{role: role, text: text})
	case "developer":
		t.say("system", text...)
	default:
		t.say(role, text...)
	}
}

func (t *translation) readFunctionCall(item fields) {
	arguments := item.prose("arguments")
	t.budget.spend(item, "arguments", scanValue(bytes.TrimSpace([]byte(arguments))))
	name := NamespacedTool{item.text("namespace", maxNameBytes), item.name("name")}
	t.call(item.name("call_id"), name.flat(), arguments)
}

// readReasoningItem returns the fullest form of the reasoning that Baton can read.
func readReasoningItem(item fields) []string {
	content, summary := item.parts("content", readTextPart), item.parts("summary", readTextPart)
	if len(content) > 0 {
		return content
	}
	if packed, ours := strings.CutPrefix(item.text("encrypted_content", math.MaxInt), PackedPrefix); ours {
		text, err := base64.StdEncoding.DecodeString(packed)
		if err != nil {
			item.invalid("encrypted_content", "is not as Baton wrote it")
		}
		return []string{string(text)}
	}
	return summary
}

var textParts = []string{"input_text", "output_text", "reasoning_text", "summary_text", "text"}

func readTextPart(part fields) string {
	switch kind := part.name("type"); {
	case slices.Contains(textParts, kind):
		return part.prose("text")
	case kind == "refusal":
		return part.prose("refusal")
	}
	part.refuseType("content")
	return ""
}
