package reply

import (
	"cmp"
	"crypto/rand"
	"fmt"

	"github.com/baton-serving/baton/internal/hf/tokenizer"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/output"
)

type openAI struct {
	req       *api.Request
	tokenizer *tokenizer.Tokenizer
	// identity is how a reply or a chunk starts. Head adds what source says, up to the first choice.
	identity, head []byte
	source         *output.Source
	// versions has an entry for each choice of a stream.
	versions []output.Versions
}

func newOpenAI(req *api.Request, header Header, t *tokenizer.Tokenizer) *openAI {
	prefix, object := "cmpl-", "text_completion"
	if req.Format == api.Chat {
		prefix, object = "chatcmpl-", "chat.completion"
		if req.Stream {
			object += ".chunk"
		}
	}
	identity := fmt.Appendf(nil, `{"id":%s,"object":%q,"created":%d,"model":%s`,
		appendString(nil, []byte(prefix+header.ID)), object, header.Created, appendString(nil, []byte(header.Model)))
	if req.Offline {
		identity = append(identity, `,"service_tier":"flex"`...)
	}
	return &openAI{req: req, tokenizer: t, identity: identity}
}

// appendHead names the source, or if that is nil the one before.
func (o *openAI) appendHead(dst []byte, source *output.Source) []byte {
	if o.head == nil || source != nil && source != o.source {
		o.source = source
		o.head = append(appendFingerprint(append(o.head[:0], o.identity...), source), `,"choices":[`...)
	}
	return append(dst, o.head...)
}

func (o *openAI) AppendChunk(dst []byte, d *output.Delta, timings *adminapi.Timings) []byte {
	if o.req.Format == api.Chat && o.req.Logprobs && d.Prompt != nil {
		// The openai package's stream helper counts twice the logprobs of a choice's first chunk.
		rest := *d
		rest.Prompt = nil
		return o.AppendChunk(o.appendEvent(dst, &output.Delta{Index: d.Index, Prompt: d.Prompt, Source: d.Source}, nil), &rest, timings)
	}
	for len(o.versions) <= d.Index {
		o.versions = append(o.versions, nil)
	}
	o.versions[d.Index] = o.versions[d.Index].Add(d.Source, len(d.Tokens))
	showsTokens := len(d.Tokens) > 0 && (o.req.Logprobs || o.req.ReturnTokenIDs)
	if len(d.Text)+len(d.Reasoning)+len(d.Calls) == 0 && d.Prompt == nil && d.Finish == "" && !showsTokens {
		return dst
	}
	return o.appendEvent(dst, d, timings)
}

func (o *openAI) appendEvent(dst []byte, d *output.Delta, timings *adminapi.Timings) []byte {
	dst = o.appendHead(append(dst, "data: "...), d.Source)
	dst = append(o.appendChoice(dst, d), ']')
	if o.req.IncludeUsage {
		dst = append(dst, `,"usage":null`...)
	}
	return append(appendTimings(dst, timings), "}\n\n"...)
}

func (o *openAI) AppendUsage(dst []byte, usage Usage, timings *adminapi.Timings) []byte {
	return append(o.AppendWhole(append(dst, "data: "...), nil, usage, timings), "\n\n"...)
}

func (o *openAI) AppendWhole(dst []byte, choices []output.Delta, usage Usage, timings *adminapi.Timings) []byte {
	var source *output.Source
	for i := range choices {
		source = cmp.Or(choices[i].Source, source)
	}
	dst = o.appendHead(dst, source)
	for i := range choices {
		dst = o.appendChoice(comma(dst), &choices[i])
	}
	dst = appendField(dst, `],"usage":{"prompt_tokens":`, usage.Prompt)
	dst = appendField(dst, `,"completion_tokens":`, usage.Completion)
	dst = appendField(dst, `,"total_tokens":`, usage.Prompt+usage.Completion)
	dst = appendField(dst, `,"prompt_tokens_details":{"cached_tokens":`, usage.Cached)
	return append(appendTimings(append(dst, "}}"...), timings), '}')
}

func (o *openAI) appendChoice(dst []byte, d *output.Delta) []byte {
	dst = appendField(dst, `{"index":`, d.Index)
	switch {
	case o.req.Format == api.Completion:
		dst = appendString(append(dst, `,"text":`...), d.Text)
	case o.req.Stream:
		dst = o.appendMessage(append(dst, `,"delta":`...), d)
	default:
		dst = o.appendMessage(append(dst, `,"message":`...), d)
	}
	dst = append(dst, `,"logprobs":`...)
	switch {
	case !o.req.Logprobs:
		dst = append(dst, "null"...)
	case o.req.Format == api.Chat:
		dst = o.appendChatLogprobs(dst, d)
	default:
		dst = o.appendCompletionLogprobs(dst, d)
	}
	if o.req.ReturnTokenIDs {
		dst = appendInts(append(dst, `,"token_ids":`...), d.Tokens)
		if d.Prompt != nil {
			dst = appendInts(append(dst, `,"prompt_token_ids":`...), d.Prompt.Tokens)
		}
	}
	if d.Finish == "" {
		return append(dst, `,"finish_reason":null}`...)
	}
	versions := d.Versions
	if o.req.Stream {
		versions = o.versions[d.Index]
	}
	if versions.Updated() {
		dst = appendVersions(dst, d.Source, versions)
	}
	return append(append(append(dst, `,"finish_reason":"`...), d.Finish...), `"}`...)
}

func (o *openAI) appendMessage(dst []byte, d *output.Delta) []byte {
	dst = append(dst, '{')
	if d.Prompt != nil {
		dst = append(dst, `"role":"assistant"`...)
	}
	switch {
	case len(d.Text) == 0 && len(d.Calls) > 0 && d.Prompt != nil:
		dst = append(dst, `,"content":null`...)
	case len(d.Text) > 0 || d.Prompt != nil:
		dst = appendString(append(comma(dst), `"content":`...), d.Text)
	}
	if len(d.Reasoning) > 0 {
		dst = appendString(append(comma(dst), `"reasoning_content":`...), d.Reasoning)
	}
	if len(d.Calls) > 0 {
		dst = append(comma(dst), `"tool_calls":[`...)
		for _, call := range d.Calls {
			dst = o.appendCall(comma(dst), call)
		}
		dst = append(dst, ']')
	}
	return append(dst, '}')
}

func (o *openAI) appendCall(dst []byte, call output.Call) []byte {
	dst = append(dst, '{')
	if o.req.Stream {
		dst = append(appendField(dst, `"index":`, call.Index), ',')
	}
	if call.Name == "" {
		dst = append(dst, `"function":{`...)
	} else {
		dst = fmt.Appendf(dst, `"id":"call_%s","type":"function","function":{"name":`, rand.Text())
		dst = append(appendString(dst, []byte(call.Name)), ',')
	}
	return append(appendString(append(dst, `"arguments":`...), call.Arguments), "}}"...)
}
