package api

import (
	"maps"
	"slices"
)

// plainOptions have one name, which engines read only at the top of a body.
var plainOptions = []string{
	"temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty", "logit_bias",
	"stop_token_ids", "ignore_eos", "skip_special_tokens", "max_completion_tokens", "logprobs", "chat_template_kwargs",
}

// respelling gathers what a forwarded body must say as well, since an engine ignores other
// servers' spellings without a word. The values are the engine's to judge.
type respelling struct {
	// top has the body's own members, and fields those of its groups of options too.
	top, added map[string]value
	fields
}

// respell returns the body of a chat or a completion with each option under the engines' name for it.
func respell(format Format, body fields) fields {
	r := respelling{top: body.values, added: map[string]value{}}
	r.fields = fields{values: maps.Clone(body.values), verdict: &verdict{}}.withGroups()
	r.sampling(format)
	if r.failed() { // two spellings disagree
		body.fail(r.verdict.mistake)
		return body
	}
	if format == Chat {
		r.chat()
	}
	if len(r.added) == 0 {
		return body
	}
	// Of two members with one name, the engines take the last.
	return readFields(slices.Concat(body.source[:len(body.source)-1], value(","), encodeMembers(r.added)[1:]))
}

// set adds a member that the body lacks.
func (r *respelling) set(name string, v value) {
	if v.isGiven() && !r.top[name].isGiven() {
		r.added[name] = v
	}
}

func (r *respelling) rename(names ...string) { r.set(names[0], r.get(r.spelling(names...))) }

func (r *respelling) sampling(format Format) {
	for _, name := range plainOptions {
		r.rename(name)
	}
	for _, names := range [][]string{choicesNames, repetitionNames, seedNames, minTokensNames, stopNames, keepStopNames} {
		r.rename(names...)
	}
	r.set(keepStopNames[1], r.get(r.spelling(keepStopNames...))) // the only name that SGLang reads

	limits := []string{"max_tokens", "max_new_tokens", "max_output_tokens"}
	for _, name := range []string{"n_predict", "num_predict"} {
		if most, _ := r.get(name).int(); most >= 0 { // or else there is no limit
			limits = append(limits, name)
		}
	}
	r.rename(limits...)
	if string(r.get("do_sample")) == "false" && !r.has("temperature") && !r.has("top_p") && !r.has("top_k") {
		r.set("temperature", value("0"))
	}

	name := r.spelling(topLogprobsNames...)
	switch top := r.get(name); {
	case !top.isGiven() || string(top) == "0":
	case format == Completion:
		r.set("logprobs", top)
	default:
		if r.set("top_logprobs", top); name != "top_logprobs" {
			r.added["logprobs"] = value("true")
		}
	}
	if usage := r.get("usage"); usage.isObject() && string(r.object("usage").get("include")) == "true" && string(r.top["stream"]) == "true" {
		r.set("stream_options", value(`{"include_usage":true}`))
	}
}

// chat passes over what it cannot read, since an engine may know more values.
func (r *respelling) chat() {
	if string(r.get("tool_choice")) == `"any"` {
		r.added["tool_choice"] = value(`"required"`)
	}
	var last value
	if messages := r.get("messages"); messages.isArray() {
		for _, last = range messages.elements() {
			continue
		}
	}
	if readContinuation(r.fields, r.open("", last)) && r.top["continue_final_message"] == nil {
		r.set("continue_final_message", value("true"))
		r.set("add_generation_prompt", value("false"))
	}

	flattenReasoning(r.fields)
	if effort := or(readEffort(r.fields).value, ""); slices.Contains(ReasoningEfforts, effort) {
		r.set("reasoning_effort", encode(effort))
	}
	var asked Request
	if asked.readReasoning(r.fields); asked.HideReasoning {
		r.set("include_reasoning", value("false"))
	}
	thinking, variables := readThinking(r.fields).value, r.object("chat_template_kwargs").values
	if thinking != nil && !r.failed() && variables["enable_thinking"] == nil && variables["thinking"] == nil {
		switches := map[string]value{"enable_thinking": encode(*thinking), "thinking": encode(*thinking)}
		maps.Copy(switches, variables)
		r.added["chat_template_kwargs"] = encodeMembers(switches)
	}
}

func encodeMembers(members map[string]value) value {
	object := value("{")
	for i, name := range slices.Sorted(maps.Keys(members)) {
		if i > 0 {
			object = append(object, ',')
		}
		object = append(append(append(object, encode(name)...), ':'), members[name]...)
	}
	return append(object, '}')
}
