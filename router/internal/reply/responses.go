package reply

import (
	"crypto/rand"
	"encoding/base64"
	"net/http"
	"slices"
	"strconv"

	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/output"
)

// The states of a response, and of its items.
const (
	inProgress = "in_progress"
	completed  = "completed"
	incomplete = "incomplete"
	failed     = "failed"
)

// response spells the objects of OpenAI's /v1/responses, where each block is an item.
type response struct {
	*Writer
	answer
	req    *api.Request
	header Header
	// itemSeed makes the items' ids unique, which the request's id need not be.
	itemSeed string
}

func newResponse(w *Writer, req *api.Request, header Header) *response {
	return &response{Writer: w, answer: answer{keeps: true}, req: req, header: header, itemSeed: rand.Text()}
}

func newResponsesWhole(req *api.Request, header Header) Whole { return newResponse(nil, req, header) }

func (r *response) Write(w *Writer, end Ending) {
	r.Writer = w
	r.object(r.status(), &end, nil)
}

// status is that of an answer that has ended.
func (r *response) status() string {
	if r.wasCut() {
		return incomplete
	}
	return completed
}

// object writes the response as it stands. End and failure are nil until there is one.
func (r *response) object(status string, end *Ending, failure *api.Error) {
	r.str(`{"id":`, "resp_"+r.header.ID)
	r.number(`,"object":"response","created_at":`, int(r.header.Created))
	r.str(`,"status":`, status)
	r.str(`,"model":`, r.header.Model)
	r.raw(`,"output":[`)
	for i := range r.each(len(r.blocks)) {
		r.item(r.blocks[i])
	}
	r.raw(`],"incomplete_details":`)
	if status == incomplete && r.finish == output.Length {
		r.raw(`{"reason":"max_output_tokens"}`)
	} else {
		r.raw("null")
	}
	r.failure(failure)
	if r.req.Offline {
		r.raw(`,"service_tier":"flex"`)
	}
	r.raw(`,"store":false,"background":false,"previous_response_id":null,"truncation":"disabled",`)
	settings := r.req.Response.Settings
	r.json(settings[1 : len(settings)-1])
	if end == nil {
		r.raw(`,"usage":null}`)
		return
	}
	r.usage(end.Usage)
	r.timings(end.Timings)
	r.raw("}")
}

// failure has one of the few codes that OpenAI's types allow.
func (r *response) failure(err *api.Error) {
	switch {
	case err == nil:
		r.raw(`,"error":null`)
		return
	case err.Status == http.StatusTooManyRequests:
		r.raw(`,"error":{"code":"rate_limit_exceeded"`)
	case err.Status < http.StatusInternalServerError:
		r.raw(`,"error":{"code":"invalid_prompt"`)
	default:
		r.raw(`,"error":{"code":"server_error"`)
	}
	r.str(`,"message":`, err.Message)
	r.raw("}")
}

func (r *response) usage(usage Usage) {
	r.number(`,"usage":{"input_tokens":`, usage.Prompt)
	r.number(`,"input_tokens_details":{"cache_write_tokens":0,"cached_tokens":`, usage.Cached)
	r.number(`},"output_tokens":`, usage.Completion)
	r.number(`,"output_tokens_details":{"reasoning_tokens":`, usage.Reasoning)
	r.number(`},"total_tokens":`, usage.Prompt+usage.Completion)
	r.raw("}")
}

var itemPrefixes = [...]string{textBlock: api.MessageItemPrefix, reasoningBlock: api.ReasoningItemPrefix, callBlock: "fc_"}

func (r *response) itemID(literal string, b *block) {
	r.raw(literal)
	r.raw(`"`)
	r.raw(itemPrefixes[b.kind])
	r.raw(r.itemSeed)
	r.pending = strconv.AppendInt(r.pending, int64(b.index), 10)
	r.raw(`"`)
}

// item writes a block that has ended, well or not.
func (r *response) item(b *block) {
	status := completed
	if b.kind == callBlock && !isObject(b.text) || b.kind != callBlock && b.cut {
		status = incomplete
	}
	r.itemHead(b, status)
	switch b.kind {
	case textBlock:
		r.part(`,"content":[`, b, b.text)
		r.raw("]")
	case reasoningBlock:
		r.part(`,"content":[`, b, b.text)
		r.raw(`],"summary":[`)
		if r.req.Response.Summary {
			r.summaryPart("", b.text)
		}
		r.raw("]")
		if r.req.Response.Packed {
			r.packed(b.text)
		}
	case callBlock:
		r.text(`,"arguments":`, b.text)
	}
	r.raw("}")
}

// itemHead writes an item up to what the model wrote in it.
func (r *response) itemHead(b *block, status string) {
	r.itemID(`{"id":`, b)
	r.str(`,"status":`, status)
	switch b.kind {
	case textBlock:
		r.raw(`,"type":"message","role":"assistant"`)
	case reasoningBlock:
		r.raw(`,"type":"reasoning"`)
	case callBlock:
		r.str(`,"type":"function_call","call_id":`, b.callID)
		r.functionName(b)
	}
}

func (r *response) functionName(b *block) {
	if tool, ok := r.req.Response.Namespaced[b.name]; ok {
		r.str(`,"namespace":`, tool.Namespace)
		r.str(`,"name":`, tool.Name)
	} else {
		r.str(`,"name":`, b.name)
	}
}

// part writes a literal, and the one part of a block of text or reasoning.
func (r *response) part(literal string, b *block, text []byte) {
	r.raw(literal)
	if b.kind == reasoningBlock {
		r.text(`{"type":"reasoning_text","text":`, text)
	} else {
		r.text(`{"type":"output_text","annotations":[],"logprobs":[],"text":`, text)
	}
	r.raw("}")
}

func (r *response) summaryPart(literal string, text []byte) {
	r.raw(literal)
	r.text(`{"type":"summary_text","text":`, text)
	r.raw("}")
}

func (r *response) packed(text []byte) {
	r.raw(`,"encrypted_content":"` + api.PackedPrefix)
	for piece := range slices.Chunk(text, 3<<10) { // a multiple of three needs no padding
		r.pending = base64.StdEncoding.AppendEncode(r.pending, piece)
		r.more()
	}
	r.raw(`"`)
}
