// Package placement decides where and when each request runs.
//
// A Placer is a pure state machine over one set of workers that can all pair with each
// other. It has no clock, goroutine or I/O, so the router and the simulator drive the same
// code: they call a method for each event, and then Decide. Times are durations from any
// fixed origin, and never go back. Events about unknown workers or requests are ignored.
// Inside the package, times and costs are float64 seconds.
//
// # Costs
//
// Every prediction comes from two linear models, learnt for each worker from its reports:
//
//	prefill time = steps × step + tokens × token + query-key pairs × pair
//	decode step  = step + sequences × sequence + context tokens × context
//
// # One pass
//
// The default policy holds a request until a worker can start it soon. Each call of Decide
// may make a pass over the queue (latency.go), which
//
//  1. compares the workers' speeds (speed.go) and adds up their capacity (capacity.go),
//  2. finds each team's requests that can still meet their TTFT limit, and puts them first (queue.go),
//  3. lets the teams take turns by the tokens that they were served (lane.go, team.go), and
//     keeps room for those that ask for little (headroom.go),
//  4. gives each request in turn the workers with the lowest scores (choice.go, score.go), or
//     a local prefill, in which a decode worker computes the prompt itself (local.go),
//  5. dispatches it, refuses it (admission.go), or keeps it for a later pass.
//
// Offline requests then get what is spare (offline.go), and a queue that is too long is cut (shed.go).
//
// Workers in front of other engines differ as attached.go says, and those with recurrent layers as state.go does.
//
// # The prefill score
//
// It is in seconds, and the lowest wins:
//
//	score = wait + computeWeight × compute × tieBreak × preference + miss + interference
//
//	wait          the part of the worker's backlog that the request does not pass (passing.go),
//	              plus the time reserved for more urgent requests
//	compute       the time for the part of the prompt that the worker has not cached
//	tieBreak      just over 1, so that equal workers take turns
//	preference    preferenceFactor for the routing key's worker or a probe, else 1
//	miss          the request's TTFT limit, if it could be on time and would be late here, else 0
//	interference  on a decode worker: harm × missCost + decode step × sequences, else 0
//
// missCost is the router's TTFT limit. Harm is the number of running streams that the
// prefill is expected to push past their TPOT limit (harm.go). A probe is a request that is
// sent to a worker in order to measure it.
//
// # The decode score
//
// It is about the seconds per token, summed over the worker's streams. The lowest wins:
//
//	score = (step + stall/tokens) × streams × (1 + risk) × tieBreak × preference × cache
//
//	step        a decode step, with the request in the batch
//	stall       the delay of the second token, by the KV transfer or the worker's own prefills
//	tokens      the expected length of the answer
//	streams     the worker's sequences, the request included
//	risk        the chance that the request then misses its TPOT limit
//	preference  preferenceFactor for the routing key's worker, else 1
//	cache       from 1 with none of the prompt cached there, to preferenceFactor with all of it
//
// docs/placement.md explains the policy to its users, and baselines.go has the other policies.
package placement
