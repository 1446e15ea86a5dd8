// Package stage owns the request timeline: the names of the stages, and the one
// record that histograms, replies, logs, traces and cost models are all fed from.
package stage

// Stage is a part of a request's life. The value is its name on the wire and in metrics.
type Stage string

// The stages, in the order that a request meets them.
const (
	Tokenize         Stage = "tokenize"
	RouterQueue      Stage = "router_queue"
	Grammar          Stage = "grammar"
	PrefillBootstrap Stage = "prefill_bootstrap"
	PrefillWaiting   Stage = "prefill_waiting"
	PrefillForward   Stage = "prefill_forward"
	PrefillTransfer  Stage = "prefill_transfer"
	DecodePrealloc   Stage = "decode_prealloc"
	DecodeTransfer   Stage = "decode_transfer"
	DecodeWaiting    Stage = "decode_waiting"
	DecodeForward    Stage = "decode_forward"
	Retracted        Stage = "retracted"
	Failover         Stage = "failover"
	// Paused and SlowClient are waits without a worker: for an operator, and for the client to read.
	Paused     Stage = "paused"
	SlowClient Stage = "slow_client"
)

// Role is the part that a process plays in a request.
type Role string

// The roles. Unified is a decode worker that also runs the request's prefill.
const (
	Router  Role = "router"
	Prefill Role = "prefill"
	Decode  Role = "decode"
	Unified Role = "unified"
)

// Stages lists the stages that a role can enter.
func (r Role) Stages() []Stage {
	switch r {
	case Router:
		return []Stage{Tokenize, RouterQueue, Failover, Paused, SlowClient}
	case Prefill:
		return []Stage{Grammar, PrefillBootstrap, PrefillWaiting, PrefillForward, PrefillTransfer, Retracted}
	case Decode:
		return []Stage{Grammar, DecodePrealloc, DecodeTransfer, DecodeWaiting, DecodeForward, Retracted}
	case Unified:
		return []Stage{Grammar, PrefillWaiting, PrefillForward, DecodeForward, Retracted}
	}
	return nil
}

// Cause is what a wait was for.
type Cause string

// The causes.
const (
	DecodePages    Cause = "decode_pages"    // room in a decode worker's KV pool
	PrefillPages   Cause = "prefill_pages"   // room in a prefill worker's KV pool
	StateSlots     Cause = "state_slots"     // a slot in a worker's pool of recurrent state
	Handshake      Cause = "handshake"       // the other worker's half of the bootstrap
	BatchBudget    Cause = "batch_budget"    // tokens in a step, or the step that was running
	BatchSlots     Cause = "batch_slots"     // --max-running-requests
	PrefillCompute Cause = "prefill_compute" // a prefill worker's queue and forward passes
	Link           Cause = "link"            // KV bytes in flight
	Worker         Cause = "worker"          // any worker at all
	Operator       Cause = "operator"        // the end of a pause
)
