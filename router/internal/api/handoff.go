package api

import (
	"slices"
	"strings"
)

// CheckHandoff refuses a body that speaks of the handoff between engines. Such fields make an
// engine connect to the hosts that they name, or read another request's KV. Every key counts,
// whatever its depth, except in what only the model reads. A parser must have
// accepted the body.
func CheckHandoff(body []byte) error {
	for name, member := range trimBody(body).members() {
		if string(member) == "null" { // as typed clients send for every field that they know
			continue
		}
		if !isHandoffField(name) {
			name = handoffFieldIn(name, member)
		}
		if name != "" {
			refusal := Invalid(Clip(name), "%s must not be sent: Baton pairs the engines itself", Clip(name))
			refusal.Code = unsupportedCode
			return refusal
		}
	}
	return nil
}

// contentFields hold the client's own data and schemas, whose keys may be anything.
var contentFields = []string{
	"messages", "input", "prompt", "system", "text", "documents", "tools", "functions", "metadata",
	"response_format", "output_config", "output_format", "structured_outputs", "guided_json", "chat_template_kwargs",
}

func handoffFieldIn(parent string, member value) string {
	if slices.Contains(contentFields, parent) {
		return ""
	}
	for key := range member.keys() {
		if isHandoffField(key) {
			return key
		}
	}
	return ""
}

func isHandoffField(name string) bool {
	switch name = strings.ToLower(name); name {
	case "encoder_urls", "encoder_handoff", "http_worker_ipc", "decode_tp_size", "kv_hints":
		return true
	}
	return strings.HasSuffix(name, "_transfer_params") || strings.HasPrefix(name, "bootstrap_") || strings.HasPrefix(name, "disagg_")
}
