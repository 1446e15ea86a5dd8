package format

import (
	"crypto/rand"
	"fmt"
)

// anyID stands in a layout for an id that the model makes up.
const anyID = "\x00"

const phi4Opening = "functools["

var (
	withArguments  = envelope{key: "arguments"}
	withParameters = envelope{key: "parameters"}
	pythonCall     = named{arguments: keywords{}}

	hermes = &Format{name: "hermes", before: "<tool_call>\n", call: withArguments, after: "\n</tool_call>", separator: "\n"}
	llama3 = &Format{name: "llama3", bare: true, call: withParameters, separator: "; ", marked: pythonTag}

	qwenFunction = named{head: "<function=", tail: ">\n", arguments: elements{
		beforeKey: "<parameter=", afterKey: ">\n", afterValue: "\n</parameter>\n",
	}}
	qwen3Coder = &Format{name: "qwen3_coder", before: "<tool_call>\n", call: qwenFunction, after: "</function>\n</tool_call>", separator: "\n"}
	seedOSS    = &Format{
		name: "seed_oss", before: "<seed:tool_call>\n", after: "</function>\n</seed:tool_call>", separator: "\n",
		call: named{head: "<function=", tail: ">\n", arguments: elements{beforeKey: "<parameter=", afterKey: ">", afterValue: "</parameter>\n"}},
	}

	mistralList       = &Format{name: "mistral", open: "[TOOL_CALLS][", call: withArguments, separator: ", ", close: "]", newID: mistralID}
	mistralSpacedList = &Format{name: "mistral", open: "[TOOL_CALLS] [", call: withArguments, separator: ", ", close: "]", newID: mistralID}
	mistralArgs       = &Format{name: "mistral", before: "[TOOL_CALLS]", call: named{tail: "[ARGS]", arguments: object{}}, newID: mistralID}
	mistralCallID     = &Format{
		name: "mistral", before: "[TOOL_CALLS]", newID: mistralID,
		call: named{tail: "[CALL_ID]" + anyID + "[ARGS]", id: "[a-zA-Z0-9]{9}", arguments: object{}},
	}

	glm45 = &Format{
		name: "glm45", before: "<tool_call>", after: "</tool_call>", separator: "\n",
		call: named{tail: "\n", arguments: elements{beforeKey: "<arg_key>", afterKey: "</arg_key>\n<arg_value>", afterValue: "</arg_value>\n"}},
	}
	glm47 = &Format{
		name: "glm47", before: "<tool_call>", after: "</tool_call>",
		call: named{arguments: elements{beforeKey: "<arg_key>", afterKey: "</arg_key><arg_value>", afterValue: "</arg_value>"}},
	}

	minimaxM1 = &Format{name: "minimax_m1", open: "<tool_calls>\n", call: withArguments, separator: "\n", close: "\n</tool_calls>"}
	minimaxM2 = &Format{
		name: "minimax_m2", open: "<minimax:tool_call>\n", after: "</invoke>\n", close: "</minimax:tool_call>",
		call: named{head: `<invoke name="`, tail: "\">\n", arguments: elements{beforeKey: `<parameter name="`, afterKey: `">`, afterValue: "</parameter>\n"}},
	}

	deepseekV3 = &Format{
		name: "deepseek_v3", open: "<｜tool▁calls▁begin｜>", before: "<｜tool▁call▁begin｜>",
		call:  named{head: "function<｜tool▁sep｜>", tail: "\n```json\n", arguments: object{}},
		after: "\n```<｜tool▁call▁end｜>", separator: "\n", close: "<｜tool▁calls▁end｜>",
	}
	deepseekV31 = &Format{
		name: "deepseek_v31", open: "<｜tool▁calls▁begin｜>", before: "<｜tool▁call▁begin｜>",
		call:  named{tail: "<｜tool▁sep｜>", arguments: object{}},
		after: "<｜tool▁call▁end｜>", close: "<｜tool▁calls▁end｜>",
	}
	deepseekV32 = dsml("deepseek_v32", "｜DSML｜", "function_calls")
	deepseekV4  = dsml("deepseek_v4", "｜DSML｜", "tool_calls")
	deepseekV41 = dsml("deepseek_v41", "｜DSML｜ ", "calls")

	kimiK2 = &Format{
		name: "kimi_k2", open: "<|tool_calls_section_begin|>", before: "<|tool_call_begin|>",
		call:  named{head: "functions.", tail: ":" + anyID + "<|tool_call_argument_begin|>", id: "[0-9]{1,5}", arguments: object{}},
		after: "<|tool_call_end|>", close: "<|tool_calls_section_end|>", newID: kimiID,
	}

	gemma4 = &Format{name: "gemma4", before: "<|tool_call>", call: named{head: "call:", arguments: object{gemma: true}}, after: "<tool_call|>"}

	pythonic = &Format{name: "pythonic", bare: true, open: "[", call: pythonCall, separator: ", ", close: "]", marked: pythonStart}
	lfm2     = &Format{name: "lfm2", open: "<|tool_call_start|>[", call: pythonCall, separator: ", ", close: "]<|tool_call_end|>"}
	olmo3    = &Format{name: "olmo3", open: "<function_calls>", call: pythonCall, separator: "\n", close: "</function_calls>"}

	// A Harmony header may have its parts in any order, so readHeader parses it.
	harmony = &Format{
		name: "harmony", before: "<|channel|>commentary ", after: "<|call|>",
		call: named{head: "to=functions.", tail: " <|constrain|>json<|message|>", arguments: object{}},
	}

	granite  = &Format{name: "granite", open: "<|tool_call|>[", call: withArguments, separator: ", ", close: "]"}
	jamba    = &Format{name: "jamba", open: "<tool_calls>[", call: withArguments, separator: ", ", close: "]</tool_calls>"}
	nemotron = &Format{name: "nemotron", open: "<TOOLCALL>[", call: withArguments, separator: ", ", close: "]</TOOLCALL>"}
	phi4Mini = &Format{name: "phi4_mini_json", bare: true, open: phi4Opening, call: withArguments, separator: ", ", close: "]", marked: taggedPhi4}
	xlam     = &Format{name: "xlam", bare: true, open: "[", call: withArguments, separator: ", ", close: "]", marked: taggedList}
)

// formats are those that a template may teach. Where two read the same text, the one with
// more white space comes first.
var formats = []*Format{
	hermes, qwen3Coder, seedOSS, mistralSpacedList, mistralList, mistralArgs, mistralCallID, glm45, glm47, minimaxM1, minimaxM2,
	deepseekV3, deepseekV31, deepseekV32, deepseekV4, deepseekV41, kimiK2, gemma4, lfm2, olmo3, granite, jamba, nemotron,
	harmony, llama3, pythonic, xlam, phi4Mini,
}

// Models write these although no template teaches them.
var (
	untagged     = &Format{bare: true, call: withArguments, separator: "\n"}
	fenced       = &Format{bare: true, open: "```json\n", call: withArguments, separator: "\n", close: "\n```"}
	taggedList   = &Format{open: "<tool_call>[", call: withArguments, separator: ", ", close: "]</tool_call>"}
	taggedPhi4   = &Format{open: "<|tool_call|>[", call: withArguments, separator: ", ", close: "]<|/tool_call|>"}
	untaggedQwen = &Format{call: qwenFunction, after: "</function>"}
	pythonTag    = &Format{open: "<|python_tag|>", call: withParameters, separator: "; "}
	pythonStart  = &Format{open: "<|python_start|>[", call: pythonCall, separator: ", ", close: "]<|python_end|>"}

	readable = append([]*Format{untagged, fenced, taggedList, taggedPhi4, untaggedQwen, pythonTag, pythonStart}, formats...)
)

func dsml(name, prefix, section string) *Format {
	return &Format{
		name: name, open: "<" + prefix + section + ">\n", after: "</" + prefix + "invoke>\n", close: "</" + prefix + section + ">",
		call: named{head: "<" + prefix + `invoke name="`, tail: "\">\n", arguments: elements{
			beforeKey: "<" + prefix + `parameter name="`, afterKey: `" string="true">`, afterJSONKey: `" string="false">`,
			afterValue: "</" + prefix + "parameter>\n",
		}},
	}
}

// mistralIDLength is the only length that Mistral's templates take.
const mistralIDLength = 9

func mistralID(string, int) string { return rand.Text()[:mistralIDLength] }

// kimiID is how the model itself names a call. Its template writes the id in place of the name.
func kimiID(tool string, number int) string { return fmt.Sprintf("functions.%s:%d", tool, number) }

var (
	think        = &Reasoning{open: "<think>", close: "</think>"}
	impliedThink = &Reasoning{open: "<think>", close: "</think>", implied: true}
	mistralThink = &Reasoning{open: "[THINK]", close: "[/THINK]"}
	seedThink    = &Reasoning{open: "<seed:think>", close: "</seed:think>"}
	minimaxThink = &Reasoning{open: "<mm:think>", close: "</mm:think>"}
	kimiThink    = &Reasoning{open: "◁think▷", close: "◁/think▷"}
	gemmaThought = &Reasoning{open: "<|channel>thought", close: "<channel|>"}
	channels     = &Reasoning{open: "<|channel|>analysis<|message|>", close: "<|end|><|start|>assistant", answer: "<|channel|>final<|message|>"}
)

// reasonings are those that a template shows by a pair of markers.
var reasonings = []*Reasoning{gemmaThought, seedThink, minimaxThink, kimiThink, mistralThink, think}
