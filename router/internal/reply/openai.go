package reply

import (
	"cmp"

	"github.com/baton-serving/baton/internal/hf/tokenizer"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/output"
)

// openAI spells chats and completions.
type openAI struct {
	*Writer
	lastChunk
	req       *api.Request
	header    Header
	tokenizer *tokenizer.Tokenizer
	// head is a reply or a chunk from source, up to the first of its choices.
	head   []byte
	source *output.Source
	// streamed has the versions of each choice of a stream.
	streamed []output.Versions
}

func newOpenAI(w *Writer, req *api.Request, header Header) *openAI {
	return &openAI{Writer: w, req: req, header: header, tokenizer: header.Tokenizer}
}

func newOpenAIStream(w *Writer, req *api.Request, header Header) Stream {
	o := newOpenAI(w, req, header)
	if req.ReturnTimings && !req.IncludeUsage {
		o.unfinished = header.Choices
	}
	return o
}

func newOpenAIWhole(req *api.Request, header Header) Whole {
	return &merged{make([]output.Delta, header.Choices), func(w *Writer, choices []output.Delta, end Ending) {
		newOpenAI(w, req, header).whole(choices, end)
	}}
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
	return spell(func(head *Writer) {
		head.str(`{"id":`, prefix+o.header.ID)
		head.str(`,"object":`, object)
		head.number(`,"created":`, int(o.header.Created))
		head.str(`,"model":`, o.header.Model)
		if o.req.Offline {
			head.raw(`,"service_tier":"flex"`)
		}
		head.fingerprint(source)
		head.raw(`,"choices":[`)
	})
}

func (o *openAI) Items(d *output.Delta) int {
	if d.Prompt != nil && (o.req.Echo || o.req.ReturnTokenIDs) {
		return itemsOf(d) + promptItems(d.Prompt)
	}
	return itemsOf(d)
}

func (o *openAI) Chunk(d *output.Delta, _ bool) { o.chunk(o.withhold(d), nil) }

func (o *openAI) chunk(d *output.Delta, timings *adminapi.Timings) {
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

func (o *openAI) End(end Ending) {
	switch {
	case o.req.IncludeUsage:
		o.raw("data: ")
		o.whole(nil, end)
		o.raw("\n\n")
	case o.withheld != nil:
		o.chunk(o.withheld, end.Timings)
	}
	o.done()
}

func (o *openAI) Fail(err *api.Error) { o.fail(err) }

func (o *openAI) whole(choices []output.Delta, end Ending) {
	var source *output.Source
	for i := range choices {
		source = cmp.Or(choices[i].Source, source)
	}
	o.writeHead(source)
	for i := range o.each(len(choices)) {
		o.choice(&choices[i], choices[i].Versions)
	}
	usage := end.Usage
	o.number(`],"usage":{"prompt_tokens":`, usage.Prompt)
	o.number(`,"completion_tokens":`, usage.Completion)
	o.number(`,"total_tokens":`, usage.Prompt+usage.Completion)
	o.number(`,"prompt_tokens_details":{"cached_tokens":`, usage.Cached)
	if o.req.Format == api.Chat {
		o.number(`},"completion_tokens_details":{"reasoning_tokens":`, usage.Reasoning)
	}
	o.raw("}}")
	o.timings(end.Timings)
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
		o.comma()
		o.text(`"reasoning_content":`, d.Reasoning) // SGLang's name
		o.text(`,"reasoning":`, d.Reasoning)        // vLLM's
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
		o.str(`"id":`, call.ID)
		o.str(`,"type":"function","function":{"name":`, call.Name)
		o.raw(",")
	}
	o.text(`"arguments":`, call.Arguments)
	o.raw("}}")
}
