package reply

import (
	"math"

	"github.com/baton-serving/baton/router/internal/api"
)

// API is a route whose requests are placed on workers: how they are read, and how their replies
// and errors are spelt. Only Route and Errors are set if attached engines alone answer it.
type API struct {
	api.Route
	Errors Errors
	// NamedEvents says that each event of a stream has a name, and that no [DONE] ends it.
	NamedEvents bool
	// Repeats says that a stream's later events repeat the earlier ones, which it must then keep.
	Repeats   bool
	NewStream func(*Writer, *api.Request, Header) Stream
	NewWhole  func(*api.Request, Header) Whole
}

// APIs lists them, apart from those that only tokenize.
func APIs() []API {
	apis := []API{
		{
			Route:     api.Route{Path: "/v1/chat/completions", Parse: api.ParseChat, Format: api.Chat, DefaultMaxTokens: math.MaxInt32},
			NewStream: newOpenAIStream, NewWhole: newOpenAIWhole,
		}, {
			Route:     api.Route{Path: "/v1/completions", Parse: api.ParseCompletion, Format: api.Completion, DefaultMaxTokens: api.CompletionMaxTokens},
			NewStream: newOpenAIStream, NewWhole: newOpenAIWhole,
		}, {
			Route:     api.Route{Path: "/generate", Parse: api.ParseGenerate, Format: api.Generate, DefaultMaxTokens: api.GenerateMaxTokens},
			NewStream: newSGLangStream, NewWhole: newSGLangWhole, Repeats: true,
		}, {
			Route:     api.Route{Path: "/v1/responses", Parse: api.ParseResponses, Format: api.Responses, DefaultMaxTokens: math.MaxInt32},
			NewStream: newResponsesStream, NewWhole: newResponsesWhole, NamedEvents: true, Repeats: true,
		}, {
			Route:     api.Route{Path: MessagesPath, Parse: api.ParseMessages, Format: api.Messages, DefaultMaxTokens: math.MaxInt32},
			NewStream: newMessagesStream, NewWhole: newMessagesWhole, NamedEvents: true, Errors: AnthropicErrors,
		},
	}
	for _, path := range []string{
		"/v1/embeddings", "/encode", "/pooling", "/v1/rerank", "/rerank", "/v1/score", "/score", "/v1/classify", "/classify",
	} {
		apis = append(apis, API{Route: api.Route{Path: path, Work: api.Pooling}})
	}
	return apis
}

// MessagesPath is Anthropic's route, and the start of its others.
const MessagesPath = "/v1/messages"
