// Package driver is what a sidecar needs of an engine, whatever its kind, and the HTTP calls
// that all kinds share. Packages vllm and sglang each speak one engine's dialect behind it.
package driver

import (
	"context"
	"time"

	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// Driver speaks to one run of one engine. It is safe for concurrent use. When a call's context
// ends, the engine is made to drop the request and to free its KV.
type Driver interface {
	// Info never changes.
	Info() Info
	// Load reads the engine's gauges. It costs the engine no step.
	Load(ctx context.Context) (Load, error)
	// Probe makes the engine's scheduler do a little work, which an open port does not show.
	Probe(ctx context.Context) error

	// Prefill computes an attempt's prompt for a decode engine. It calls offer once, with what
	// that engine needs: at the start or at the end, as Engine.SerialHandoff says.
	Prefill(ctx context.Context, attempt *batonv1.Attempt, offer func(Handoff)) (Outcome, error)
	// Generate passes on the answer as it comes. With no handoff, the engine computes the prompt.
	// Events have only tokens and their logprobs, prompt logprobs, a reply and usage.
	Generate(ctx context.Context, attempt *batonv1.Attempt, handoff Handoff, emit func(*batonv1.AttemptEvent) error) (Outcome, error)
	// Release frees the KV of a handoff that Generate was never called with.
	Release(ctx context.Context, handoff Handoff) error

	// Tokenize returns the engine's own ids for a text, or for a chat with its generation prompt.
	// It returns errors.ErrUnsupported if the engine does not tell.
	Tokenize(ctx context.Context, sample Sample) ([]int32, error)
	// FlushCache drops the engine's prefix cache.
	FlushCache(ctx context.Context) error
}

// Handoff passes from a prefill engine to a decode engine of the same kind. Only drivers read it.
type Handoff []byte

// Info is what an engine says of itself. A size that it does not tell is 0.
type Info struct {
	// Engine has all but the reasons to forward, which the sidecar finds.
	Engine *batonv1.Engine
	// Role is stage.Prefill or stage.Decode.
	Role stage.Role
	// Name is the one that clients ask for. Source is the hub id or folder of the weights, and
	// TextSource that of the tokenizer.
	Name, Source, TextSource string
	Aliases                  []string
	WeightVersion            string
	// Generates is false for a model that only embeds or scores.
	Generates bool
	// Transport is equal among engines that can pass each other KV.
	Transport string
	// PrefixCache says that the engine keeps prefixes.
	PrefixCache bool

	ContextLength, PageSize, KVTokens, MaxStepTokens, MaxRunningRequests int
	// Warnings each name an option that the engine lacks, and what is lost without it.
	Warnings []string
}

// Load is an engine's gauges, summed over its data-parallel ranks. They count the requests of
// all its clients.
type Load struct {
	// Run differs from one start of the engine to the next. It is empty if the engine does not tell.
	Run      string
	Queues   *batonv1.Queues
	Running  int
	Adapters []string
	// UsedTokens are those that requests hold in the KV pool.
	UsedTokens int
	// Progress changes whenever the engine has computed something.
	Progress float64
}

// Outcome is how a call ended, with the engine's own figures for it.
type Outcome struct {
	// Result is that of Generate.
	Result batonv1.Result
	// PromptLogprobs are those of Prefill, from position 1 on.
	PromptLogprobs []*batonv1.Logprobs
	// CachedTokens is nil if the engine does not tell.
	CachedTokens *int
	// Stages has the times that the engine reported. On a decode engine that does not tell its
	// queues apart, the whole wait for KV is under stage.DecodeTransfer. Without a handoff, the
	// stages are those of stage.Unified.
	Stages map[stage.Stage]time.Duration
	// Transfer is nil if the engine does not tell.
	Transfer *batonv1.Transfer
}

// Sample is a text or, if it has messages, a chat.
type Sample struct {
	Text string
	// Messages and Tools are JSON, as in OpenAI's API.
	Messages, Tools []byte
}

// Options are the operator's word on an engine.
type Options struct {
	// Role is empty if it is to be found.
	Role stage.Role
	// Connector is empty if it is to be found.
	Connector Connector
	// BootstrapHost is where decode engines reach a prefill engine's bootstrap server.
	BootstrapHost string
	// BootstrapPort is that server's port, for Mooncake. SGLang tells its own.
	BootstrapPort uint16
}

// DefaultBootstrapPort is the default of VLLM_MOONCAKE_BOOTSTRAP_PORT.
const DefaultBootstrapPort = 8998

// Connector is a way in which vLLM engines hand KV over, by its value of --kv-connector.
type Connector string

const (
	// NIXL also stands for any other connector that needs only its kv_transfer_params passed on.
	NIXL Connector = "nixl"
	// Mooncake is vLLM's own MooncakeConnector.
	Mooncake Connector = "mooncake"
)
