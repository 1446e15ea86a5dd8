// Package adminapi holds the JSON that a router's admin routes and timings are made of,
// for the router and for the tools that read them. Fields are only ever added.
package adminapi

// Workers is the answer of GET /admin/workers.
type Workers struct {
	Workers []Worker `json:"workers"`
	Models  []Model  `json:"models"`
	// Revisions are oldest first. A model has several while it is being rolled.
	Revisions []Revision `json:"revisions"`
	// Controls has an entry for each model that is paused or has wanted weights.
	Controls []Control `json:"controls,omitempty"`
	// EtcdConnected is false while the router works from the membership that it last saw.
	EtcdConnected bool `json:"etcd_connected"`
	// Ignored says, by worker id, why a record in etcd is not trusted.
	Ignored map[string]string `json:"ignored,omitempty"`
}

// WorkerState says whether a worker takes requests, and if not, why.
type WorkerState string

// The states. Only a ready worker gets new work.
const (
	Ready       WorkerState = "ready"
	Joining     WorkerState = "joining" // registered, and not heard from yet
	Cordoned    WorkerState = "cordoned"
	Draining    WorkerState = "draining"
	Unhealthy   WorkerState = "unhealthy"   // its engine makes no progress
	Unreachable WorkerState = "unreachable" // dead, frozen or cut off
)

// Worker is one worker as a router sees it.
type Worker struct {
	ID    string      `json:"id"`
	Role  string      `json:"role"`
	Model string      `json:"model"`
	State WorkerState `json:"state"`
	// StateDetail is the worker's own name for a state that State only comes close to.
	StateDetail string `json:"state_detail,omitempty"`
	// Problem says why the worker is unreachable, has nobody to pair with, or keeps its old weights.
	Problem    string `json:"problem,omitempty"`
	PID        int    `json:"pid"`
	Host       string `json:"host"`
	Address    string `json:"address"`
	MetricsURL string `json:"metrics_url"`
	Version    string `json:"version"`
	// Features are what the worker can do beyond plain generation.
	Features []string `json:"features,omitempty"`
	// Engine is nil for Baton's own workers.
	Engine *Engine `json:"engine,omitempty"`

	Device        string `json:"device"`
	Arithmetic    string `json:"arithmetic"`
	DeviceWarning string `json:"device_warning,omitempty"`
	// TensorParallelSize is 0 for a worker that does not say, such as an attached engine.
	TensorParallelSize int `json:"tensor_parallel_size,omitempty"`
	// KVCacheDType is auto or fp8. It is empty for an attached engine.
	KVCacheDType string `json:"kv_cache_dtype,omitempty"`
	// GPUs has each of the worker's cards once, and GPU is the first.
	GPU  *GPU  `json:"gpu,omitempty"`
	GPUs []GPU `json:"gpus,omitempty"`
	// Fingerprint is a digest: workers pair when theirs are equal.
	Fingerprint string `json:"fingerprint"`
	// Revision is the id of an entry of Workers.Revisions.
	Revision      string `json:"revision,omitempty"`
	WeightVersion string `json:"weight_version,omitempty"`
	// Mismatch names the fields of the fingerprint that differ from those of other
	// workers that serve the same model name.
	Mismatch []string `json:"mismatch,omitempty"`

	// InFlight counts this router's attempts on the worker. The rest is the worker's own report.
	InFlight           int            `json:"in_flight"`
	RunningRequests    int            `json:"running_requests"`
	MaxRunningRequests int            `json:"max_running_requests"`
	QueuedTokens       int64          `json:"queued_tokens"`
	Queues             map[string]int `json:"queues"`
	KVTokens           KVTokens       `json:"kv_tokens"`
	// StateSlots is nil for a model without recurrent layers.
	StateSlots *StateSlots `json:"state_slots,omitempty"`
}

// Engine is the server that an attached worker stands in front of.
type Engine struct {
	// Kind is vllm or sglang.
	Kind    string `json:"kind"`
	Version string `json:"version"`
	// URL is where the sidecar reaches it.
	URL string `json:"url,omitempty"`
	// NeedsPrefill marks a decode engine that cannot compute a prompt itself.
	NeedsPrefill bool `json:"needs_prefill,omitempty"`
	// ForwardAll says why every request is passed on as the client wrote it, and ForwardChats why chats are.
	ForwardAll   string `json:"forward_all,omitempty"`
	ForwardChats string `json:"forward_chats,omitempty"`
	// Adapters are the LoRA adapters that the engine has now.
	Adapters []string `json:"adapters,omitempty"`
}

// KVTokens divides a worker's first KV pool.
type KVTokens struct {
	Used      int64 `json:"used"`
	Evictable int64 `json:"evictable"`
	Free      int64 `json:"free"`
}

// StateSlots divides a worker's pool of recurrent state. The evictable slots hold snapshots.
type StateSlots struct {
	Used      int `json:"used"`
	Evictable int `json:"evictable"`
	Free      int `json:"free"`
}

// Total is the size of the pool.
func (s StateSlots) Total() int { return s.Used + s.Evictable + s.Free }

// GPU is a worker's latest telemetry.
type GPU struct {
	UUID               string  `json:"uuid"`
	Utilization        float32 `json:"utilization"`
	MemoryUsedBytes    uint64  `json:"memory_used_bytes"`
	MemoryTotalBytes   uint64  `json:"memory_total_bytes"`
	PowerWatts         float32 `json:"power_watts"`
	TemperatureCelsius float32 `json:"temperature_celsius"`
	Throttled          bool    `json:"throttled"`
}

// Model is the set of workers that serve one name with one fingerprint.
type Model struct {
	Name        string `json:"name"`
	Fingerprint string `json:"fingerprint"`
	// Prefill and Decode count ready workers.
	Prefill int `json:"prefill"`
	Decode  int `json:"decode"`
	// Queued counts the requests held in this router.
	Queued int `json:"queued"`
}
