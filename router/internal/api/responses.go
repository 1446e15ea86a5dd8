package api

import (
	"encoding/json"
	"math"
)

// Response is what the reply to POST /v1/responses needs of its request, besides the answer.
type Response struct {
	// Settings is a JSON object of the fields that the reply repeats.
	Settings []byte
	// Namespaced has the tools that are in a namespace, by the name that the model knows.
	Namespaced map[string]NamespacedTool
	// Summary and Packed ask for the reasoning as a summary too, and as encrypted_content.
	Summary, Packed bool
}

// NamespacedTool is the client's name for a function.
type NamespacedTool struct{ Namespace, Name string }

func (n NamespacedTool) flat() string {
	if n.Namespace == "" {
		return n.Name
	}
	return n.Namespace + "__" + n.Name
}

// Size is in bytes, and is 0 for nil.
func (r *Response) Size() int {
	if r == nil {
		return 0
	}
	size := len(r.Settings)
	for name := range r.Namespaced {
		size += 2 * len(name)
	}
	return size
}

// responsesHints change nothing in an answer of Baton's.
var responsesHints = []string{"client_metadata", "max_tool_calls", "stream_options", "truncation"}

// ParseResponses reads the body of OpenAI's POST /v1/responses.
func ParseResponses(body []byte) (*Request, error) {
	f := readOptions(body)
	t, response := newTranslation(f, "input", "tools"), &Response{}
	f.refuseStored("send the whole conversation in input", "previous_response_id", "conversation", "prompt")
	f.refuseStored("wait for the reply, or stream it", "background")
	f.refuse("context_management", "messages")
	if instructions := f.text("instructions", math.MaxInt); instructions != "" {
		t.say("system", instructions)
	}
	t.readInput(f)
	response.Namespaced = t.readResponsesTools(f)
	t.readResponsesChoice(f)
	response.Packed = readInclude(f)
	reasoning, text := f.object("reasoning"), f.object("text")
	summary := reasoning.text(reasoning.either("summary", "generate_summary"), maxNameBytes)
	response.Summary = summary != "" && summary != "none"
	f.adopt("verbosity", text, "verbosity")
	adoptFormat(f, text, "format")
	f.object("metadata")

	r, err := t.read(f, "input", responsesHints...)
	if err != nil {
		return nil, err
	}
	r.Format, r.Response, response.Settings = Responses, response, spellSettings(f)
	return r, nil
}

func (t *translation) readResponsesTools(f fields) map[string]NamespacedTool {
	namespaced := map[string]NamespacedTool{}
	addFunction := func(namespace string, tool fields) {
		if tool.name("type") != "function" {
			tool.refuseType("a tool")
		}
		name := NamespacedTool{namespace, tool.name("name")}
		if t.addTool(tool, name.flat(), "parameters"); namespace != "" {
			namespaced[name.flat()] = name
		}
		if len(name.flat()) > maxNameBytes {
			tool.invalid("name", "is %d bytes long with its namespace, and the limit is %d", len(name.flat()), maxNameBytes)
		}
	}
	for tool := range f.objects("tools") {
		switch kind := tool.name("type"); {
		case kind == "namespace":
			namespace := tool.name("name")
			for inner := range tool.objects("tools") {
				addFunction(namespace, inner)
			}
		case kind == "web_search" && !tool.boolean("external_web_access", true):
			// Codex offers this by default. It searches only the server's own cache, and Baton has none.
		default:
			addFunction("", tool)
		}
	}
	return namespaced
}

func (t *translation) readResponsesChoice(f fields) {
	function := func(choice fields) chatTool {
		if choice.name("type") != "function" {
			choice.refuseType("a tool")
		}
		return namedTool(NamespacedTool{choice.text("namespace", maxNameBytes), choice.name("name")}.flat())
	}
	if !f.get("tool_choice").isObject() {
		return // a chat's words are the same
	}
	choice := f.object("tool_choice")
	if choice.name("type") != "allowed_tools" {
		t.toolChoice = function(choice)
		return
	}
	choice.require("tools")
	t.budget.spend(choice, "tools", scanValue(choice.get("tools")))
	allowed := []chatTool{}
	for tool := range choice.objects("tools") {
		allowed = append(allowed, function(tool))
	}
	t.toolChoice = map[string]any{"type": "allowed_tools", "mode": json.RawMessage(choice.get("mode")), "tools": allowed}
}

// readInclude reports whether the client wants encrypted_content. Most values are about hosted tools, and add nothing.
func readInclude(f fields) (packed bool) {
	include := f.array("include")
	if include == nil {
		return false
	}
	for _, element := range include.elements() {
		switch {
		case !element.isString():
			f.invalid("include", "must hold only strings, not %s", element.describe())
		case element.text() == "message.output_text.logprobs":
			f.fail(Unsupported("include", "include: message.output_text.logprobs"))
		case element.text() == "reasoning.encrypted_content":
			packed = true
		}
	}
	return packed
}

// repeatedFields are those of a request that its reply repeats, each with its default.
var repeatedFields = map[string]string{
	"instructions": "null", "max_output_tokens": "null", "metadata": "{}", "parallel_tool_calls": "true", "prompt_cache_key": "null",
	"reasoning": "null", "temperature": "null", "text": `{"format":{"type":"text"}}`, "tool_choice": `"auto"`, "tools": "[]", "top_p": "null",
}

func spellSettings(f fields) []byte {
	settings := map[string]json.RawMessage{}
	for name, otherwise := range repeatedFields {
		if settings[name] = json.RawMessage(f.get(name)); settings[name] == nil {
			settings[name] = json.RawMessage(otherwise)
		}
	}
	return encode(settings)
}
