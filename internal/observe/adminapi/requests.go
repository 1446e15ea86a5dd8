package adminapi

import "time"

// Requests is the answer of GET /admin/requests. Running is oldest first, Slowest is
// ordered by TTFT, and the others are newest first.
type Requests struct {
	Running []Request `json:"running"`
	Recent  []Request `json:"recent"`
	Slowest []Request `json:"slowest"`
	Failed  []Request `json:"failed"`
	// Refused requests are in no other list.
	Refused []Request `json:"refused"`
}

// Outcome is how a request ended.
type Outcome string

// The outcomes.
const (
	Running   Outcome = "running"
	Finished  Outcome = "finished"
	Cancelled Outcome = "cancelled" // the client went away
	Refused   Outcome = "refused"   // by admission, or for want of a worker
	Failed    Outcome = "failed"
)

// Flex is the service tier of offline work.
const Flex = "flex"

// Request is one request, without its text. It is also the answer of GET /admin/requests/{id}.
type Request struct {
	ID      string `json:"id"`
	TraceID string `json:"trace_id,omitempty"`
	Model   string `json:"model"`
	// Adapter is the LoRA adapter that the request named, if any.
	Adapter string    `json:"adapter,omitempty"`
	Route   string    `json:"route"`
	Arrived time.Time `json:"arrived"`
	Outcome Outcome   `json:"outcome"`
	// FinishReason is that of the first choice.
	FinishReason     string `json:"finish_reason,omitempty"`
	Error            string `json:"error,omitempty"`
	Choices          int    `json:"choices"`
	PromptTokens     int    `json:"prompt_tokens"`
	CachedTokens     int    `json:"cached_tokens"`
	CompletionTokens int    `json:"completion_tokens"`
	Timings
}

// Timings is what return_timings adds to a reply. Placement, stages and transfer are
// those of the request's first choice.
type Timings struct {
	// Tenant is the caller's team, if the router has teams.
	Tenant string `json:"tenant,omitempty"`
	// ServiceTier is Flex for offline work, and otherwise empty.
	ServiceTier string `json:"service_tier,omitempty"`
	// TTFTSeconds is 0 until there is a token.
	TTFTSeconds          float64 `json:"ttft_seconds"`
	E2ESeconds           float64 `json:"e2e_seconds"`
	PredictedTTFTSeconds float64 `json:"predicted_ttft_seconds"`
	// Attempts is one more than the number of failovers, pauses and waits for a slow client.
	Attempts int `json:"attempts"`
	// ArithmeticChanged says that a failover had to use workers whose logits may differ
	// in the last bits from those of the first attempt.
	ArithmeticChanged bool `json:"arithmetic_changed,omitempty"`
	// Forwarded says why an attached engine got the request as the client wrote it. It is empty
	// for a request that was sent as token ids.
	Forwarded string `json:"forwarded,omitempty"`
	// PrefillWorker is empty after a local prefill. Both are those of the last attempt.
	PrefillWorker   string `json:"prefill_worker,omitempty"`
	DecodeWorker    string `json:"decode_worker,omitempty"`
	PlacementReason string `json:"placement_reason,omitempty"`
	// TransferSeconds is the time that KV bytes were really moving.
	TransferBytes   uint64  `json:"transfer_bytes,omitempty"`
	TransferSeconds float64 `json:"transfer_seconds,omitempty"`
	// Stages are in the order of their starts.
	Stages []Stage `json:"stages"`
}

// Stage is one span of a request's timeline.
type Stage struct {
	Stage   string `json:"stage"`
	Role    string `json:"role"`
	Worker  string `json:"worker"`
	Attempt int    `json:"attempt"`
	// StartSeconds counts from the request's arrival.
	StartSeconds float64 `json:"start_seconds"`
	Seconds      float64 `json:"seconds"`
	WaitedFor    string  `json:"waited_for,omitempty"`
	// Open marks a stage that the request is still in.
	Open bool `json:"open,omitempty"`
	// Derived marks a stage that an attached engine did not report, and that was worked out from the outside.
	Derived bool `json:"derived,omitempty"`
}

// TraceBlockTokens is the length of prompt that one of a TraceLine's hash ids stands for.
const TraceBlockTokens = 512

// TraceLine is a line of GET /admin/requests?format=trace, in the form of Mooncake's traces.
type TraceLine struct {
	// Timestamp is in milliseconds from the first line.
	Timestamp    int64 `json:"timestamp"`
	InputLength  int   `json:"input_length"`
	OutputLength int   `json:"output_length"`
	// HashIDs are equal as far as two prompts are.
	HashIDs []int `json:"hash_ids"`
}
