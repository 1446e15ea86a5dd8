package harness

import "net/http"

// Rendered returns the prompt that a router makes of a chat.
func (c *Client) Rendered(chat JSON) string {
	c.t.Helper()
	var reply struct {
		Tokens []int32
		Prompt string
	}
	c.Call(http.MethodPost, "/tokenize", chat, &reply)
	c.Call(http.MethodPost, "/detokenize", JSON{"tokens": reply.Tokens}, &reply)
	return reply.Prompt
}
