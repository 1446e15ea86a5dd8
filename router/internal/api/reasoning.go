package api

import (
	"math"
	"slices"
)

// ReasoningEfforts lists the levels of effort, from the least to the most.
var ReasoningEfforts = []string{"none", "minimal", "low", "medium", "high", "xhigh", "max"}

// budgetNames are vLLM's, llama.cpp's, Qwen's, SGLang's, Anthropic's and OpenRouter's.
var budgetNames = []string{
	"thinking_token_budget", "reasoning_budget_tokens", "thinking_budget_tokens", "reasoning_budget",
	"thinking_budget", "max_thinking_tokens", "thinking.budget_tokens", "reasoning.max_tokens",
}

func flattenReasoning(f fields) {
	f.flatten("reasoning")
	f.flatten("thinking")
}

// readHints reads what a request asks of the chat template.
func (c *Conversation) readHints(f fields) {
	flattenReasoning(f)
	effort := readEffort(f)
	c.ReasoningEffort = or(effort.value, "")

	thinking := readThinking(f)
	if c.ReasoningEffort == "none" && or(thinking.value, false) {
		f.fail(Invalid(effort.path, `%s is "none", but %s turns reasoning on`, effort.path, thinking.path))
	}
	c.Thinking = thinking.value

	if f.get("verbosity").isGiven() {
		c.Verbosity = f.oneOf("verbosity", "low", "medium", "high")
	}
}

func readEffort(f fields) (effort setting[string]) {
	for _, name := range []string{"reasoning_effort", "reasoning.effort", "reasoning.reasoning_effort", "thinking.effort", "think"} {
		switch v := f.get(name); {
		case !v.isGiven() || string(v) == `"default"`:
		case name == "think" && !v.isString(): // Ollama's is a level or a switch
		case string(v) == `"off"`:
			effort.set(f, name, "none")
		case string(v) == `"ultra"`:
			effort.set(f, name, "max")
		default:
			effort.set(f, name, f.oneOf(name, ReasoningEfforts...))
		}
	}
	return effort
}

func readThinking(f fields) (thinking setting[bool]) {
	for _, name := range []string{"enable_thinking", "thinking", "reasoning", "reasoning.enabled", "reasoning.enable", "think"} {
		if v := f.get(name); v.isGiven() && (name != "think" || !v.isString()) {
			thinking.set(f, name, f.boolean(name, false))
		}
	}
	if f.has("thinking.type") {
		thinking.set(f, "thinking.type", f.oneOf("thinking.type", "enabled", "adaptive", "between_tools", "disabled") != "disabled")
	}
	return thinking
}

// readReasoning reads how long a chat's reasoning may be, and where it goes in the reply.
func (r *Request) readReasoning(f fields) {
	name := f.spelling(budgetNames...)
	if budget := f.integer(name, -1, math.MaxInt32); or(budget, -1) >= 0 {
		r.ReasoningBudget, r.ReasoningBudgetField = budget, f.path(name)
	}

	var hidden, apart setting[bool]
	if f.has("include_reasoning") {
		hidden.set(f, "include_reasoning", !f.boolean("include_reasoning", true))
	}
	if f.has("reasoning.exclude") {
		hidden.set(f, "reasoning.exclude", f.boolean("reasoning.exclude", false))
	}
	if f.has("separate_reasoning") {
		apart.set(f, "separate_reasoning", f.boolean("separate_reasoning", true))
	}
	if f.has("reasoning_format") { // llama.cpp's values, and then Groq's
		format := f.oneOf("reasoning_format", "auto", "deepseek", "none", "parsed", "raw", "hidden")
		apart.set(f, "reasoning_format", !slices.Contains([]string{"none", "raw"}, format))
		if format == "hidden" {
			hidden.set(f, "reasoning_format", true)
		}
	}
	r.HideReasoning, r.SplitReasoning = or(hidden.value, false), or(apart.value, true)
	if r.HideReasoning && !r.SplitReasoning {
		f.fail(Invalid(hidden.path, "%s leaves the reasoning out, but %s leaves it in the content", hidden.path, apart.path))
	}
}

// refuseBudget is for a prompt, in which nothing tells Baton where the reasoning is.
func refuseBudget(f fields) {
	flattenReasoning(f)
	for _, name := range budgetNames {
		if v := f.get(name); v != nil && string(v) != "-1" {
			f.fail(Unsupported(f.path(name), f.path(name)+" outside a chat"))
		}
	}
}
