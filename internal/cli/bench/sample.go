package bench

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/baton-serving/baton/internal/observe/adminapi"
)

// maxEventBytes leaves room for a server that echoes the prompt's token ids.
const maxEventBytes = 64 << 20

// sample is what one request saw.
type sample struct {
	// sent counts from the start of the run; ttft and lastToken from sent.
	sent, ttft, lastToken time.Duration
	// gaps are between the chunks that carried tokens.
	gaps                                     []time.Duration
	promptTokens, cachedTokens, outputTokens int
	timings                                  *adminapi.Timings
	// overdue, unless nil, is stopped by the first token.
	overdue *time.Timer

	// problem is empty if the request completed.
	problem string
	refused bool
}

// tpot is 0 for an answer of one token.
func (s *sample) tpot() time.Duration {
	if s.outputTokens < 2 {
		return 0
	}
	return (s.lastToken - s.ttft) / time.Duration(s.outputTokens-1)
}

func (s *sample) meets(slo SLO) bool {
	return s.problem == "" && (slo.TTFT == 0 || s.ttft <= slo.TTFT) && (slo.TPOT == 0 || s.tpot() <= slo.TPOT)
}

type chunk struct {
	Choices []struct {
		Text  string
		Delta struct {
			Content          string
			Reasoning        string
			ReasoningContent string `json:"reasoning_content"`
		}
		TokenIDs     []int  `json:"token_ids"`
		FinishReason string `json:"finish_reason"`
	}
	Usage *struct {
		Prompt     int `json:"prompt_tokens"`
		Completion int `json:"completion_tokens"`
		Details    struct {
			Cached int `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	}
	Timings json.RawMessage
	Error   *struct{ Message string }
}

// read follows a stream of server-sent events to its end.
func (s *sample) read(stream io.Reader, due time.Time) error {
	lines := bufio.NewScanner(stream)
	lines.Buffer(nil, maxEventBytes)
	finished := false
	for lines.Scan() {
		at := time.Since(due)
		data, isData := bytes.CutPrefix(lines.Bytes(), []byte("data:"))
		if data = bytes.TrimSpace(data); !isData || len(data) == 0 || string(data) == "[DONE]" {
			continue
		}
		var c chunk
		if err := json.Unmarshal(data, &c); err != nil {
			return fmt.Errorf("a chunk is not in OpenAI's format: %w", err)
		}
		if c.Error != nil {
			return fmt.Errorf("error in the stream: %s", c.Error.Message)
		}
		finished = s.add(&c, at) || finished
	}
	if lines.Err() == nil && !finished {
		return errors.New("the stream ended without a finish_reason")
	}
	return lines.Err()
}

func (s *sample) add(c *chunk, at time.Duration) (finished bool) {
	for _, choice := range c.Choices {
		finished = choice.FinishReason != ""
		tokens := len(choice.TokenIDs)
		if tokens == 0 && choice.Text+choice.Delta.Content+choice.Delta.Reasoning+choice.Delta.ReasoningContent != "" {
			tokens = 1
		}
		// A chunk with only a role is no token, but an answer may end without any text.
		if tokens > 0 || (finished && s.ttft == 0) {
			s.tokensAt(at, tokens)
		}
	}
	if c.Usage != nil {
		s.promptTokens, s.cachedTokens, s.outputTokens = c.Usage.Prompt, c.Usage.Details.Cached, c.Usage.Completion
	}
	// Other servers use this key for other things.
	if timings := new(adminapi.Timings); len(c.Timings) > 0 && json.Unmarshal(c.Timings, timings) == nil && len(timings.Stages) > 0 {
		s.timings = timings
	}
	return finished
}

func (s *sample) tokensAt(at time.Duration, tokens int) {
	if s.ttft == 0 {
		s.ttft = at
		if s.overdue != nil {
			s.overdue.Stop()
		}
	} else {
		s.gaps = append(s.gaps, at-s.lastToken)
	}
	s.lastToken = at
	s.outputTokens += tokens
}
