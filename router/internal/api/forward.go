package api

import (
	"math"
	"net/http"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// maxForwardBytes leaves room for the stand-in tokens in gRPC's largest message.
const maxForwardBytes = 2000 << 20

// Forward is a request that an attached engine gets as the client wrote it.
type Forward struct {
	Route
	Body []byte
	// LoRAPath is where SGLang's clients may name an adapter.
	LoRAPath string
	// Constraint is nil unless the body has one.
	Constraint *batonv1.Constraint

	fields fields
}

// Forget lets go of the body.
func (f *Forward) Forget() { *f = Forward{Route: f.Route} }

// ModelOf returns the model that a body names.
func ModelOf(body []byte) (string, error) {
	f := readFields(body)
	name, err := finish(f, new(f.text("model", maxNameBytes)))
	return or(name, ""), err
}

// ParseForward reads only what the router itself acts on, and leaves the rest for the engine to
// judge. N counts the sequences of all prompts.
func ParseForward(route Route, body []byte) (*Request, error) {
	if len(body) > maxForwardBytes {
		return nil, Errorf(http.StatusRequestEntityTooLarge, "body_too_large",
			"the request body has %d bytes, and the limit for one that is passed on to an engine is %d", len(body), maxForwardBytes)
	}
	f := readFields(body)
	if f.failed() {
		return nil, f.verdict.mistake
	}
	if err := CheckHandoff(f.source); err != nil {
		return nil, err
	}
	if route.Work == Generating && (route.Format == Chat || route.Format == Completion) {
		f = respell(route.Format, f)
	}
	r := &Request{Format: route.Format, N: 1, Forward: &Forward{Route: route, Body: f.source, fields: f}}
	if f.get("rid").isArray() { // one for each prompt of a batch
		delete(f.values, "rid")
	}
	r.readEnvelope(f)
	r.ReturnTimings = f.boolean("return_timings", false)
	if adapter := f.get("lora_path"); adapter.isString() {
		r.Forward.LoRAPath = adapter.text()
	}
	r.Forward.Constraint = forwardedConstraint(route, f)
	// Such a request would outlive its stream, and so be neither counted nor cancelled.
	f.refuse("background")
	if route.Format == Messages {
		// Unless it is refused, a client takes the thread for stored, and sends only its newest messages.
		f.refuse("thread")
	}
	if route.Work == Generating {
		r.readExtent(f, route)
	}
	return finish(f, r)
}

// readExtent reads how much is to be generated, as far as the values make sense.
func (r *Request) readExtent(f fields, route Route) {
	params := f
	if nested := f.get("sampling_params"); route.Format == Generate && nested.isObject() {
		params = f.open("sampling_params", nested)
	}
	r.DefaultMaxTokens = route.DefaultMaxTokens
	if most, ok := params.get(params.either("max_completion_tokens", "max_output_tokens", "max_new_tokens", "max_tokens")).int(); ok && most >= 0 {
		r.MaxTokens = new(min(most, math.MaxInt32))
	}
	if n, ok := params.get("n").int(); ok {
		r.N = min(max(1, n), math.MaxInt32)
	}
	if prompts := f.get(f.either("prompt", "text", "input_ids")); prompts.isArray() && !prompts.first().isNumber() {
		r.N *= max(1, prompts.count())
	}
	if r.N > maxSequences {
		params.invalid("n", "times the number of prompts is %d, and the limit is %d", r.N, maxSequences)
	}
}
