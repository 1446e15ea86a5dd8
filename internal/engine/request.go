package engine

import (
	"errors"

	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

var (
	// ErrInvalid marks an attempt that is malformed or can never fit.
	ErrInvalid = errors.New("invalid request")
	// ErrQueueFull refuses an attempt that may fit later or elsewhere.
	ErrQueueFull = errors.New("the worker's queue is full")
	// ErrStopped marks the end of every job of an engine whose Run has returned.
	ErrStopped = errors.New("the engine has stopped")
	// ErrReleased is what a job's blocking methods return after Release.
	ErrReleased = errors.New("the job was released")
)

// Request is an attempt as the engine takes it.
type Request struct {
	// Attempt is only read.
	Attempt *batonv1.Attempt
	// Timeline, unless nil, holds the stages so far and belongs to the job from here
	// on. The job's first event repeats none of the spans that have already ended.
	Timeline *stage.Timeline
	// Mask, unless nil, constrains the generated tokens. It has been told of all that
	// earlier attempts generated. For a Prefill job its first set must be ready, or the
	// last token's KV is written a second time while it is read.
	Mask TokenMask
}

// TokenMask says which tokens may come next. It computes elsewhere: neither method may
// block. Only the step loop calls it, perhaps for one more step after the job's Release.
type TokenMask interface {
	// Ask appends tokens to the answer, and asks for the set of tokens that may come next and
	// the set after each guess. When Answer changes later, ready gets a value if it has room.
	Ask(tokens, guesses []int32, ready chan<- struct{})
	// Answer returns the sets that are ready, and whether no more will come. A set has bit
	// t%32 of word t/32 set for each token t in it. An error fails the request.
	Answer() (sets [][]uint32, complete bool, err error)
}

// Grant is the room that a decode worker has reserved for a prompt's KV.
type Grant struct {
	// Lacking has one entry for each layer group. Recurrent state is one more group, whose only page is a slot.
	Lacking []PageRun
}

// PageRun is consecutive pages of a sequence.
type PageRun struct {
	// First is the index, from the start of the sequence, of Pages[0].
	First int
	// Pages are ids in the group's pool.
	Pages []int32
}

// KVProgress is how much of a prompt's KV may be exported. The zero value is ready for AwaitKV.
type KVProgress struct {
	// Groups are those of a [Grant].
	Groups []GroupProgress
	// Complete reports that every page of every layer is written.
	Complete bool

	version uint64 // of the export that filled it in
}

// GroupProgress is one layer group's part of a [KVProgress].
type GroupProgress struct {
	// Written counts, for each layer, the pages from the start of the sequence that
	// no step will write again. A partly filled last page counts once the prompt is in it.
	Written []int
	// Pages is the page table, at least as far as Written. In a group with a window
	// only the entries from First on, which are all that decoding needs, may be read.
	Pages []int32
	First int
}
