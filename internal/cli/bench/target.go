package bench

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"time"
)

// Target is a server and how to ask it.
type Target struct {
	// URL is the server's root, with or without /v1.
	URL    string
	APIKey string
	// Model may be empty if the server has only one.
	Model string
	// Chat sends words to /v1/chat/completions, in place of token ids to /v1/completions.
	Chat bool
	// Digits sends a digit for each token to /v1/completions, for routers that match prefixes only
	// in text. It suits a tokenizer that keeps digits apart. Of the extensions, only ignore_eos is sent.
	Digits bool
	// Plain sends only OpenAI's own fields, so answers may end early.
	Plain bool
	// ServiceTier, unless empty, is sent as service_tier.
	ServiceTier string
	// Timeout bounds each request.
	Timeout time.Duration
}

// Ids below 256 are in every vocabulary, and the lowest are often special tokens.
const firstTokenID, tokenIDs = 16, 240

// words are single tokens in common vocabularies.
const words = `time year people way day man thing world life hand part child eye place work week case point
number group problem fact home water room mother area money story month book job word side kind head
house friend power hour game line end law car city name team idea body back face level door art war
party result change morning reason air`

// root returns the URL that routes are appended to.
func (t Target) root() (string, error) {
	address := t.URL
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	parsed, err := url.Parse(address)
	if err != nil || parsed.Host == "" || (parsed.Scheme != "http" && parsed.Scheme != "https") {
		return "", fmt.Errorf("--url must be like http://127.0.0.1:8000, got %q", t.URL)
	}
	for _, suffix := range []string{"/", "/completions", "/chat", "/v1"} {
		address = strings.TrimSuffix(address, suffix)
	}
	return address + "/v1", nil
}

func (t Target) route() string {
	if t.Chat {
		return "/chat/completions"
	}
	return "/completions"
}

// body makes a request from one pseudo-random number for each token of the prompt.
func (t Target) body(prompt []uint64, outputTokens int) []byte {
	body := map[string]any{
		"model": t.Model, "max_tokens": outputTokens, "temperature": 0,
		"stream": true, "stream_options": map[string]bool{"include_usage": true},
	}
	if !t.Plain {
		body["ignore_eos"] = true
	}
	if !t.Plain && !t.Digits {
		body["return_token_ids"], body["return_timings"] = true, true
	}
	if t.ServiceTier != "" {
		body["service_tier"] = t.ServiceTier
	}
	switch {
	case t.Chat:
		vocabulary, text := strings.Fields(words), make([]string, len(prompt))
		for i, n := range prompt {
			text[i] = vocabulary[n%uint64(len(vocabulary))]
		}
		body["messages"] = []map[string]string{{"role": "user", "content": strings.Join(text, " ")}}
	case t.Digits:
		digits := make([]byte, len(prompt))
		for i, n := range prompt {
			digits[i] = '0' + byte(n%10)
		}
		body["prompt"] = string(digits)
	default:
		ids := make([]int, len(prompt))
		for i, n := range prompt {
			ids[i] = firstTokenID + int(n%tokenIDs)
		}
		body["prompt"] = ids
	}
	encoded, _ := json.Marshal(body) // these types always encode
	return encoded
}
