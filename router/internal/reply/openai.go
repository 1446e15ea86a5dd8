package reply

import (
	"bytes"
	"cmp"
	"crypto/rand"

	"github.com/baton-serving/baton/internal/hf/tokenizer"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/output"
)

type openAI struct {
	*Writer
	req       *api.Request
	header    Header
	tokenizer *tokenizer.Tokenizer
	// head is a reply or a chunk from source, up to the first of its choices.
	head   []byte
	source *output.Source
	// streamed has the versions of each choice of a stream.
	streamed []output.Versions
}

func newOpenAI(w *Writer, req *api.Request, header Header, t *tokenizer.Tokenizer) *openAI {
	return &openAI{Writer: w, req: req, header: header, tokenizer: t}
}

// writeHead names the source, or if that is nil the one before.
func (o *openAI) writeHead(source *output.Source) {
	if o.head == nil || source != nil && source != o.source {
		o.source, o.head = source, o.spellHead(source)
	}
	o.pending = append(o.pending, o.head...)
}

func (o *openAI) spellHead(source *output.Source) []byte {
	prefix, object := "cmpl-", "text_completion"
	if o.req.Format == api.Chat {
		prefix, object = "chatcmpl-", "chat.completion"
		if o.req.Stream {
			object += ".chunk"
		}
	}
	var spelt bytes.Buffer
	head := NewWriter(&spelt)
	head.text(`{"id":`, []byte(prefix+o.header.ID))
	head.text(`,"object":`, []byte(object))
	head.number(`,"created":`, int(o.header.Created))
	head.text(`,"model":`, []byte(o.header.Model))
	if o.req.Offline {
		head.raw(`,"service_tier":"flex"`)
	}
	head.fingerprint(source)
	head.raw(`,"choices":[`)
	_ = head.Flush() // a buffer takes everything
	return spelt.Bytes()
}

func (o *openAI) Items(d *output.Delta) int {
	if d.Prompt != nil && (o.req.Echo || o.req.ReturnTokenIDs) {
		return itemsOf(d) + promptItems(d.Prompt)
	}
	return itemsOf(d)
}

func (o *openAI) LateChunk(d *output.Delta) { o.Chunk(d, nil) }

func (o *openAI) Chunk(d *output.Delta, timings *adminapi.Timings) {
	for len(o.streamed) <= d.Index {
		o.streamed = append(o.streamed, nil)
	}
	o.streamed[d.Index] = o.streamed[d.Index].Add(d.Source, len(d.Tokens))
	if o.req.Format == api.Chat && o.req.Logprobs && d.Prompt != nil {
		// The openai package's stream helper counts twice the logprobs of a choice's first chunk.
		o.event(&output.Delta{Index: d.Index, Prompt: d.Prompt, Source: d.Source}, nil)
		rest := *d
		rest.Prompt, d = nil, &rest
	}
	showsTokens := len(d.Tokens) > 0 && (o.req.Logprobs || o.req.ReturnTokenIDs)
	if len(d.Text)+len(d.Reasoning)+len(d.Calls) > 0 || d.Prompt != nil || d.Finish != "" || showsTokens {
		o.event(d, timings)
	}
}

func (o *openAI) event(d *output.Delta, timings *adminapi.Timings) {
	o.raw("data: ")
	o.writeHead(d.Source)
	o.choice(d, o.streamed[d.Index])
	o.raw("]")
	if o.req.IncludeUsage {
		o.raw(`,"usage":null`)
	}
	o.timings(timings)
	o.raw("}\n\n")
	o.more()
}

func (o *openAI) Usage(usage Usage, timings *adminapi.Timings) {
	o.raw("data: ")
	o.Whole(nil, usage, timings)
	o.raw("\n\n")
}

func (o *openAI) Whole(choices []output.Delta, usage Usage, timings *adminapi.Timings) {
	var source *output.Source
	for i := range choices {
		source = cmp.Or(choices[i].Source, source)
	}
	o.writeHead(source)
	for i := range o.each(len(choices)) {
		o.choice(&choices[i], choices[i].Versions)
	}
	o.number(`],"usage":{"prompt_tokens":`, usage.Prompt)
	o.number(`,"completion_tokens":`, usage.Completion)
	o.number(`,"total_tokens":`, usage.Prompt+usage.Completion)
	o.number(`,"prompt_tokens_details":{"cached_tokens":`, usage.Cached)
	o.raw("}}")
	o.timings(timings)
	o.raw("}")
}

func (o *openAI) choice(d *output.Delta, versions output.Versions) {
	o.number(`{"index":`, d.Index)
	switch {
	case o.req.Format == api.Completion:
		o.completionText(d)
	case o.req.Stream:
		o.message(`,"delta":{`, d)
	default:
		o.message(`,"message":{`, d)
	}
	o.raw(`,"logprobs":`)
	switch {
	case !o.req.Logprobs:
		o.raw("null")
	case o.req.Format == api.Chat:
		o.chatLogprobs(d)
	default:
		o.completionLogprobs(d)
	}
	if o.req.ReturnTokenIDs {
		writeNumbers(o.Writer, `,"token_ids":`, d.Tokens)
		if d.Prompt != nil {
			writeNumbers(o.Writer, `,"prompt_token_ids":`, d.Prompt.Tokens)
		}
	}
	if d.Finish == "" {
		o.raw(`,"finish_reason":null}`)
		return
	}
	// SGLang puts these in the reply's metadata, where OpenAI's types allow only strings.
	if versions.Updated() {
		o.versions(d.Source, versions)
	}
	o.text(`,"finish_reason":`, []byte(d.Finish))
	o.raw("}")
}

func (o *openAI) completionText(d *output.Delta) {
	o.raw(`,"text":"`)
	switch {
	case !o.req.Echo || d.Prompt == nil:
	case d.Prompt.Text != "":
		o.escapeString(d.Prompt.Text)
	default:
		for piece := range d.Prompt.Pieces() {
			o.escape(piece)
		}
	}
	o.escape(d.Text)
	o.raw(`"`)
}

func (o *openAI) message(opening string, d *output.Delta) {
	o.raw(opening)
	if d.Prompt != nil {
		o.raw(`"role":"assistant"`)
	}
	switch {
	case len(d.Text) == 0 && len(d.Calls) > 0 && d.Prompt != nil:
		o.raw(`,"content":null`)
	case len(d.Text) > 0 || d.Prompt != nil:
		o.comma()
		o.text(`"content":`, d.Text)
	}
	if len(d.Reasoning) > 0 {
		key := `"reasoning_content":`
		if o.header.ShortReasoningKey {
			key = `"reasoning":`
		}
		o.comma()
		o.text(key, d.Reasoning)
	}
	if len(d.Calls) > 0 {
		o.comma()
		o.raw(`"tool_calls":[`)
		for i := range o.each(len(d.Calls)) {
			o.call(d.Calls[i])
		}
		o.raw("]")
	}
	o.raw("}")
}

func (o *openAI) call(call output.Call) {
	o.raw("{")
	if o.req.Stream {
		o.number(`"index":`, call.Index)
		o.raw(",")
	}
	if call.Name == "" {
		o.raw(`"function":{`)
	} else {
		o.text(`"id":"call_`+rand.Text()+`","type":"function","function":{"name":`, []byte(call.Name))
		o.raw(",")
	}
	o.text(`"arguments":`, call.Arguments)
	o.raw("}}")
}
