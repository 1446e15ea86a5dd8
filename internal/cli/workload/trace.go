// Package workload reads, generates and rescales request traces: arrival times, lengths and
// shared prefixes, without any text.
package workload

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// Trace is a list of requests in order of arrival, the first at time 0. Its methods return
// new traces and leave the receiver alone.
type Trace struct {
	Requests []Request
	// BlockTokens is the length of prompt that one of a request's Blocks stands for. It is
	// fractional once lengths have been scaled.
	BlockTokens float64
	// Skipped counts the lines that were left out because they had no prompt.
	Skipped int
}

// Request is one line of a trace. Both lengths are at least 1.
type Request struct {
	Arrival       time.Duration
	Input, Output int
	// Blocks are equal as far as two prompts are. What follows them is shared with no one.
	Blocks []uint64
	// Client is who sent it. Traces that are read from files have the zero one.
	Client Client
}

// Client is a team, and the class of work that it sends.
type Client struct {
	Tenant  string
	Offline bool
}

// From is the trace as sent by one client.
func (t Trace) From(client Client) Trace {
	t.Requests = slices.Clone(t.Requests)
	for i := range t.Requests {
		t.Requests[i].Client = client
	}
	return t
}

// Beside plays two traces at once. They must have the same size of block, if both have blocks.
func (t Trace) Beside(other Trace) Trace {
	t.Requests = slices.Concat(t.Requests, other.Requests)
	slices.SortStableFunc(t.Requests, func(a, b Request) int { return cmp.Compare(a.Arrival, b.Arrival) })
	t.BlockTokens = max(t.BlockTokens, other.BlockTokens)
	return t
}

// Span is the time from the first arrival to the last.
func (t Trace) Span() time.Duration {
	if len(t.Requests) == 0 {
		return 0
	}
	return t.Requests[len(t.Requests)-1].Arrival
}

// Rate is the mean number of requests a second, or 0 if all arrive at once.
func (t Trace) Rate() float64 {
	if t.Span() == 0 {
		return 0
	}
	return float64(len(t.Requests)) / t.Span().Seconds()
}

// Gaps returns the median and the longest time between arrivals that do not coincide.
func (t Trace) Gaps() (median, longest time.Duration) {
	var gaps []time.Duration
	for i := 1; i < len(t.Requests); i++ {
		if gap := t.Requests[i].Arrival - t.Requests[i-1].Arrival; gap > 0 {
			gaps = append(gaps, gap)
		}
	}
	if len(gaps) == 0 {
		return 0, 0
	}
	slices.Sort(gaps)
	return gaps[(len(gaps)-1)/2], gaps[len(gaps)-1]
}

// Head is the first n requests.
func (t Trace) Head(n int) Trace {
	t.Requests = t.Requests[:min(n, len(t.Requests))]
	return t
}

// Repeat plays the trace n times, end to end. No prompt shares a prefix with another round's.
func (t Trace) Repeat(n int) Trace {
	once := t.Requests
	period := float64(t.Span()) * float64(len(once)) / float64(max(len(once)-1, 1))
	t.Requests = slices.Clip(once)
	for round := 1; round < n; round++ {
		for _, r := range once {
			r.Arrival = time.Duration(min(float64(r.Arrival)+float64(round)*period, maxSpan))
			if r.Blocks = slices.Clone(r.Blocks); len(r.Blocks) > 0 {
				r.Blocks[0] = mix(r.Blocks[0], uint64(round))
			}
			t.Requests = append(t.Requests, r)
		}
	}
	return t
}

// ScaleTime multiplies every arrival time by factor, so 0.5 doubles the rate.
func (t Trace) ScaleTime(factor float64) Trace {
	return t.edit(func(r *Request) { r.Arrival = time.Duration(min(float64(r.Arrival)*factor, maxSpan)) })
}

// AtRate scales time so that Rate is rate. Bursts keep their shape.
func (t Trace) AtRate(rate float64) Trace { return t.ScaleTime(t.Rate() / rate) }

// ScaleLengths multiplies the lengths of prompts and of outputs. The same share of each
// prompt stays shared.
func (t Trace) ScaleLengths(input, output float64) Trace {
	scale := func(tokens int, factor float64) int {
		return int(min(max(math.Round(float64(tokens)*factor), 1), maxTokens))
	}
	t.BlockTokens *= input
	return t.edit(func(r *Request) { r.Input, r.Output = scale(r.Input, input), scale(r.Output, output) })
}

func (t Trace) edit(change func(*Request)) Trace {
	t.Requests = slices.Clone(t.Requests)
	for i := range t.Requests {
		change(&t.Requests[i])
	}
	return t
}

// Prompt returns one pseudo-random number for each token of request i, to be reduced to a
// token id or a word. Two prompts agree as far as their blocks do. Another seed gives
// prompts that share nothing with these.
func (t Trace) Prompt(i int, seed uint64) []uint64 {
	return t.fingerprints(i, 1, seed)
}

// PageHashes names the whole pages of request i's prompt, as a prefix cache would.
func (t Trace) PageHashes(i, pageSize int) []uint64 {
	return t.fingerprints(i, pageSize, 0)
}

// fingerprints hashes the prefixes of a prompt whose lengths are multiples of step.
func (t Trace) fingerprints(i, step int, seed uint64) []uint64 {
	r := t.Requests[i]
	hashes := make([]uint64, r.Input/step)
	chain, chained := mix(seed, 0), 0
	private := mix(^seed, uint64(i))
	for n := range hashes {
		last := (n+1)*step - 1
		if float64(last) >= float64(len(r.Blocks))*t.BlockTokens {
			hashes[n] = mix(private, uint64(last))
			continue
		}
		for ; float64(chained)*t.BlockTokens <= float64(last); chained++ {
			chain = mix(chain, r.Blocks[chained])
		}
		hashes[n] = mix(chain, ^uint64(last))
	}
	return hashes
}

// mix combines two values with the finalizer of SplitMix64.
func mix(a, b uint64) uint64 {
	x := a*0xd1342543de82ef95 + b + 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
