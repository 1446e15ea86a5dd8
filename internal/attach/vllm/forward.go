package vllm

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/baton-serving/baton/internal/attach/driver"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// lengthField is what limits the answer on each route that generates.
var lengthField = map[string]string{
	completionsPath: "max_tokens",
	chatPath:        "max_tokens",
	messagesPath:    "max_tokens",
	responsesPath:   "max_output_tokens",
}

// transferFields name hosts that the engine would connect to, and blocks that it would read.
var transferFields = []string{"kv_transfer_params", "ec_transfer_params"}

// forwarded is a client's request, with the attempt's terms in place of the client's.
type forwarded struct {
	driver.Request
	// fields is the request's body.
	fields driver.Fields
	id     string
}

func (e *engine) newForwarded(attempt *batonv1.Attempt) (*forwarded, error) {
	fields, err := driver.ParseFields(attempt.GetForward().GetBody())
	if err != nil {
		return nil, err
	}
	if err := constrain(fields, attempt.GetForward().GetConstraint()); err != nil {
		return nil, err
	}
	f := &forwarded{
		Request: driver.Request{Path: attempt.GetForward().GetPath(), Body: fields, Header: header(attempt)},
		fields:  fields,
		id:      attempt.GetId(),
	}
	f.dropTransferFields()
	e.setModel(fields, attempt.GetAdapter())
	delete(fields, "cache_salt")
	if s := salt(attempt); s != "" {
		fields.Set("cache_salt", s)
	}
	delete(fields, "priority")
	switch priority := e.priority(attempt); {
	case priority == 0:
	case f.Path == messagesPath: // it has no such field
		f.Header.Set("X-Vllm-Priority", strconv.FormatInt(priority, 10))
	default:
		fields.Set("priority", priority)
	}
	return f, nil
}

func (f *forwarded) dropTransferFields() {
	extra := f.fields.Object("vllm_xargs") // vLLM merges the two
	before := len(extra)
	for _, name := range transferFields {
		delete(f.fields, name)
		delete(extra, name)
	}
	if len(extra) < before {
		f.fields.Set("vllm_xargs", extra)
	}
}

// setModel replaces a name that only Baton knows.
func (e *engine) setModel(fields driver.Fields, adapter string) {
	var name string
	_ = json.Unmarshal(fields["model"], &name) // anything else is replaced
	switch {
	case adapter != "":
		fields.Set("model", adapter)
	case !slices.Contains(e.info.Aliases, name):
		fields.Set("model", e.info.Name)
	}
}

// splits reports whether the request is one sequence, whose prompt is the same on both engines.
func (f *forwarded) splits() bool {
	var prompts []json.RawMessage
	_ = json.Unmarshal(f.fields["prompt"], &prompts) // a text is one prompt
	batch := len(prompts) > 1 && bytes.ContainsAny(prompts[0], `"[`)
	switch {
	case lengthField[f.Path] == "":
		return false
	case batch, f.has("n", "1"), f.has("use_beam_search", "false"), f.has("prompt_embeds"):
		// The first sequence to read the blocks would free them under the others.
		return false
	case f.has("echo", "false"), f.has("prompt_logprobs"):
		// The decode engine would compute the prompt again.
		return false
	case f.has("truncate_prompt_tokens"), f.has("truncation", `"disabled"`):
		// Where the prompt is cut can depend on the length of the answer.
		return false
	case f.has("previous_response_id"), f.has("background", "false"):
		// They need what one engine has stored.
		return false
	}
	return true
}

// has reports whether a field is set, to a value other than the ordinary ones.
func (f *forwarded) has(name string, ordinary ...string) bool {
	value := string(f.fields[name])
	return value != "" && value != "null" && !slices.Contains(ordinary, value)
}

// split makes the request one of the two calls of a split attempt.
func (f *forwarded) split(params json.RawMessage) {
	f.fields["kv_transfer_params"] = params
	if f.Path == responsesPath && !f.has("request_id") { // this route ignores the header
		f.fields.Set("request_id", "resp_"+f.id)
	}
}

// prefillFor makes the request the first call.
func (f *forwarded) prefillFor(t *transfer) {
	f.split(t.params)
	for _, name := range []string{"stream", "stream_options", "min_tokens", "max_completion_tokens"} {
		delete(f.fields, name)
	}
	f.fields.Set(lengthField[f.Path], 1)
	if f.Path == responsesPath {
		f.fields.Set("store", false)
	}
	if t.mustNotStop {
		f.dropStops()
	}
}

func (f *forwarded) dropStops() {
	for _, name := range []string{"stop", "stop_token_ids", "stop_sequences"} {
		delete(f.fields, name)
	}
	if f.Path != messagesPath { // it has no such field
		f.fields.Set("ignore_eos", true)
	}
}

// forward generates on the forward path.
func (e *engine) forward(ctx context.Context, c *call) (batonv1.Result, error) {
	f, err := e.newForwarded(c.attempt)
	if err != nil {
		return 0, err
	}
	if c.params != nil {
		f.split(c.params)
	}
	return batonv1.Result_RESULT_REPLIED, e.client.Forward(ctx, driver.Forwarding{
		Request:   f.Request,
		HideUsage: (f.Path == completionsPath || f.Path == chatPath) && f.fields.AskForUsage(),
		Inspect:   c.inspect,
		Emit:      c.emit,
	})
}

// inspect finds the failures and the figures in a forwarded reply. It decodes only the few events
// that have either. Quotes in a text are escaped, so no text can pass for them.
func (c *call) inspect(data []byte) error {
	c.accepted = true
	switch {
	case bytes.HasPrefix(data, []byte(`{"error"`)):
		return driver.EventError(data)
	case bytes.Contains(data, []byte(`"finish_reason":"abort"`)):
		return errAborted
	case bytes.Contains(data, []byte(`"metrics"`)), bytes.Contains(data, []byte(`"prompt_tokens_details"`)):
		_ = json.Unmarshal(data, &c.figures) // they are optional
	}
	c.answered = true
	return nil
}
