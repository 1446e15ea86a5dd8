package api

import "math"

// Route is a POST route whose requests are placed on workers.
type Route struct {
	Path string
	// Parse is nil for a route that only attached engines answer. Format is that of its requests.
	Parse  func(body []byte) (*Request, error)
	Format Format
	Work   Work
	// DefaultMaxTokens is how long an engine lets an answer run when the client sets no limit.
	DefaultMaxTokens int
	// NamedEvents says that each event of a stream has a name, and that no [DONE] ends it.
	NamedEvents bool
}

// Work is what a route asks of an engine.
type Work int

// The kinds of work.
const (
	// Generating is the only kind that can be split.
	Generating Work = iota
	// Pooling is one pass over the prompt, as for an embedding.
	Pooling
	// Tokenizing runs no model, and costs a team no tokens.
	Tokenizing
)

// Routes lists them, apart from the two of the tokenizer.
func Routes() []Route {
	routes := []Route{
		{Path: "/v1/chat/completions", Parse: ParseChat, Format: Chat, DefaultMaxTokens: math.MaxInt32},
		{Path: "/v1/completions", Parse: ParseCompletion, Format: Completion, DefaultMaxTokens: completionMaxTokens},
		{Path: "/generate", Parse: ParseGenerate, Format: Generate, DefaultMaxTokens: generateMaxTokens},
		{Path: "/v1/responses", NamedEvents: true, DefaultMaxTokens: math.MaxInt32},
		{Path: "/v1/messages", NamedEvents: true, DefaultMaxTokens: math.MaxInt32},
		{Path: "/v1/messages/count_tokens", Work: Tokenizing},
	}
	for _, path := range []string{
		"/v1/embeddings", "/encode", "/pooling", "/v1/rerank", "/rerank", "/v1/score", "/score", "/v1/classify", "/classify",
	} {
		routes = append(routes, Route{Path: path, Work: Pooling})
	}
	return routes
}
