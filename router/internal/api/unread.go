package api

import (
	"slices"
	"strings"
)

// harmlessFields change nothing in an engine's answer.
var harmlessFields = []string{
	"user", "metadata", "store", "safety_identifier", "prompt_cache_retention", "prompt_cache_options",
	"reasoning.summary", "reasoning.generate_summary", "reasoning.context", "thinking.display",
	"stream_interval", "custom_labels", "log_metrics", "no_logs", "conversation_id", "return_timings",
}

// noteUnread leaves to an engine the fields of the object that no reader has asked for. It cannot
// be known which of them matter, since each release of an engine brings more.
func (f fields) noteUnread() {
	for name, v := range f.values {
		// Other options may be on by default, so that false asks for something.
		asksNothing := v.isEmpty() && (string(v) != "false" || strings.HasPrefix(name, "return_"))
		if !f.asked[name] && !asksNothing && !slices.Contains(harmlessFields, name) {
			f.leaveToEngine(name)
		}
	}
}

// leaveToEngine notes each of the fields that is given. Baton ignores them, and an engine may not.
func (f fields) leaveToEngine(names ...string) {
	for _, name := range names {
		if f.values[name] != nil && (f.verdict.ignored == "" || f.path(name) < f.verdict.ignored) {
			f.verdict.ignored = f.path(name)
		}
	}
}
