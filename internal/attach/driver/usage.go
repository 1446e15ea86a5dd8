package driver

import (
	"bytes"
	"cmp"
	"encoding/json"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// chunk has the places where a reply or an event says what was used, in the shapes of chats and
// completions, Responses, Messages and SGLang's /generate.
type chunk struct {
	Type     string     `json:"type"`
	Error    any        `json:"error"`
	Choices  []struct{} `json:"choices"`
	Delta    any        `json:"delta"`
	Usage    *counts    `json:"usage"`
	Response holder     `json:"response"`
	Message  holder     `json:"message"`
	MetaInfo *counts    `json:"meta_info"`
	// Index tells the sequences of a batch apart in /generate, which counts each by itself.
	Index int `json:"index"`
}

type holder struct {
	Usage *counts `json:"usage"`
}

type counts struct {
	Prompt        uint32       `json:"prompt_tokens"`
	Input         uint32       `json:"input_tokens"`
	Completion    uint32       `json:"completion_tokens"`
	Output        uint32       `json:"output_tokens"`
	Cached        uint32       `json:"cached_tokens"`
	PromptDetails cacheDetails `json:"prompt_tokens_details"`
	InputDetails  cacheDetails `json:"input_tokens_details"`
	// Messages leaves these two out of input_tokens.
	CacheRead    uint32 `json:"cache_read_input_tokens"`
	CacheWritten uint32 `json:"cache_creation_input_tokens"`
}

type cacheDetails struct {
	Cached uint32 `json:"cached_tokens"`
}

type tally struct{ prompt, cached, completion uint32 }

// meter follows the usage of a forwarded request.
type meter struct {
	// sequences has one entry, except for a batch of /generate.
	sequences map[int]tally
	// deltas stands in for the generated tokens until the engine has counted them, so that a
	// stream which is cancelled is billed too.
	deltas  uint32
	counted bool
}

func (m *meter) readWhole(body []byte) {
	batch := make([]chunk, 1)
	// A reply of another shape has no usage.
	if bytes.HasPrefix(body, []byte("[")) {
		_ = json.Unmarshal(body, &batch)
	} else {
		_ = json.Unmarshal(body, &batch[0])
	}
	for i := range batch {
		batch[i].Index = i
		m.take(&batch[i])
	}
}

func (m *meter) readEvent(c *chunk) {
	if len(c.Choices) > 0 || c.Delta != nil {
		m.deltas++
		m.counted = false
	}
	m.take(c)
}

func (m *meter) take(c *chunk) {
	given := cmp.Or(c.Usage, c.Response.Usage, c.Message.Usage, c.MetaInfo)
	if given == nil {
		return
	}
	index := 0
	if given == c.MetaInfo {
		index = c.Index
	}
	if m.sequences == nil {
		m.sequences = map[int]tally{}
	}
	before := m.sequences[index]
	m.sequences[index] = tally{
		prompt:     max(before.prompt, given.Prompt, given.Input+given.CacheRead+given.CacheWritten),
		cached:     max(before.cached, given.Cached, given.PromptDetails.Cached, given.InputDetails.Cached, given.CacheRead),
		completion: max(before.completion, given.Completion, given.Output),
	}
	m.counted = true
}

func (m *meter) usage() *batonv1.Usage {
	usage := &batonv1.Usage{}
	for _, t := range m.sequences {
		usage.PromptTokens += t.prompt
		usage.CachedTokens += t.cached
		usage.CompletionTokens += t.completion
	}
	if !m.counted {
		usage.CompletionTokens = max(usage.CompletionTokens, m.deltas)
	}
	return usage
}
