package api

// Route is a POST route whose requests are placed on workers.
type Route struct {
	Path string
	// Parse is nil for a route that only attached engines answer. Format is that of its requests.
	Parse  func(body []byte) (*Request, error)
	Format Format
	Work   Work
	// DefaultMaxTokens is how long an engine lets an answer run when the client sets no limit.
	DefaultMaxTokens int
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
