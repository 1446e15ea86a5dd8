package engine

import (
	"sync/atomic"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/cluster/pagehash"
	"github.com/baton-serving/baton/internal/engine/kvcache"
	"github.com/baton-serving/baton/internal/engine/scheduler"
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// answerRoom is how many generated tokens a job has memory for from the start. Room for
// all of max_tokens, which is often just the context, would make a long queue costly.
const answerRoom = 4096

// Job is one attempt in the engine. Its owner must call Release, however it ends.
type Job struct {
	engine *Engine
	// The sequence has arrived tokens at first, and the answer ends at finalLength.
	arrived, finalLength int
	// removed is set when the job leaves the scheduler before its steps are over.
	removed atomic.Bool
	// export is set for a Prefill job.
	export *export
	// granted, for a Reserve job, is closed once it has pages or has failed.
	granted chan struct{}
	// outbox has its own lock.
	outbox outbox

	// The rest is guarded by the engine's lock. While a job is in a launched step only
	// the step loop changes its tokens and its sampler, so it reads them without.
	sequence scheduler.Sequence
	sampler  sampler
	// mask, unless nil, has been told of the tokens before maskAt.
	mask     TokenMask
	maskAt   int
	drafter  *drafter
	timeline *stage.Timeline
	news     news
	result   batonv1.Result
	err      error
	// lastRow is the logit row at which the latest launched step samples the job.
	lastRow int
}

func jobOf(q *scheduler.Sequence) *Job { return q.Owner.(*Job) }

// newJob does the work that grows with the prompt, on the caller's goroutine.
func (e *Engine) newJob(request Request, role scheduler.Role) *Job {
	attempt := request.Attempt
	j := &Job{engine: e, arrived: len(attempt.GetTokens()), finalLength: finalLength(attempt), timeline: request.Timeline}
	maxLength, timelineRole := j.finalLength, stage.Unified
	switch role {
	case scheduler.Prefill:
		maxLength, timelineRole = j.arrived+1, stage.Prefill
		j.export = newExport(e.layouts, e.config.State.Pool, j.arrived)
	case scheduler.Decode:
		timelineRole = stage.Decode
		j.granted = make(chan struct{})
	}
	if j.timeline == nil {
		j.timeline = stage.NewTimeline(timelineRole, e.config.Now())
	}
	room := min(maxLength, j.arrived+answerRoom)
	tokens := append(make([]int32, 0, room), attempt.GetTokens()...)
	hashes := pagehash.Extend(make([]uint64, 0, room/e.pageSize()), attempt.GetCacheSalt(), tokens, e.pageSize())
	resumed := j.arrived - int(attempt.GetPromptLength())
	j.sequence = scheduler.Sequence{
		Role:      role,
		Key:       kvcache.Key{Salt: attempt.GetCacheSalt(), Tokens: tokens, Hashes: hashes},
		Length:    j.arrived,
		Resumed:   resumed,
		MaxLength: maxLength,
		Priority:  attempt.GetPriority(),
		Offline:   attempt.GetOffline(),
		Yields:    attempt.GetYields(),
		Score:     attempt.GetSampling().GetPromptLogprobs() && role != scheduler.Decode && resumed == 0,
		Owner:     j,
	}
	j.sampler = newSampler(attempt, e.config.Limits.Vocab)
	j.mask, j.maskAt = request.Mask, j.arrived
	if e.config.SpeculativeNgram > 0 && role != scheduler.Prefill {
		j.drafter = newDrafter(tokens)
	}
	j.news = news{tokens: j.arrived, spans: len(j.timeline.Spans())}
	j.outbox.position = j.arrived
	return j
}

func (j *Job) tokens() []int32 { return j.sequence.Key.Tokens }

// over reports that nothing more will be added to the job's events.
func (j *Job) over() bool { return j.result != batonv1.Result_RESULT_UNSPECIFIED || j.err != nil }

// stateChanged follows the scheduler on the timeline, and wakes whoever waits for pages.
func (j *Job) stateChanged() {
	if j.over() {
		return
	}
	switch j.sequence.State() {
	case scheduler.Prealloc:
		cause := stage.DecodePages
		if j.sequence.Obstacle() == scheduler.NoState {
			cause = stage.StateSlots
		}
		j.enter(stage.DecodePrealloc, cause)
	case scheduler.Transfer:
		j.enter(stage.DecodeTransfer, stage.PrefillCompute)
		j.settleGrant()
	case scheduler.Waiting:
		j.enter(j.phase(stage.PrefillWaiting, stage.DecodeWaiting), j.cause())
	case scheduler.Running:
		j.enter(j.phase(stage.PrefillForward, stage.DecodeForward), "")
	case scheduler.Retracted:
		j.enter(stage.Retracted, j.cause())
	case scheduler.Inflight:
		j.enter(stage.PrefillTransfer, stage.Link)
	}
}

// phase picks the first stage until the job has its first token, and the second after.
func (j *Job) phase(prefill, decode stage.Stage) stage.Stage {
	if len(j.tokens()) == j.arrived {
		return prefill
	}
	return decode
}

func (j *Job) cause() stage.Cause {
	switch obstacle := j.sequence.Obstacle(); {
	case obstacle == scheduler.NoSlot:
		return stage.BatchSlots
	case obstacle == scheduler.NoState:
		return stage.StateSlots
	case obstacle == scheduler.NoPages && j.sequence.Role == scheduler.Prefill:
		return stage.PrefillPages
	case obstacle == scheduler.NoPages:
		return stage.DecodePages
	}
	return stage.BatchBudget
}

func (j *Job) enter(next stage.Stage, cause stage.Cause) {
	j.timeline.Enter(next, j.engine.config.Now())
	j.timeline.Blame(cause)
	if j.timeline.Open() != j.news.open {
		j.noteDetails()
	}
}

// Blame records what the open stage is waiting for, when only the caller can know.
func (j *Job) Blame(cause stage.Cause) {
	j.engine.mu.Lock()
	defer j.engine.unlock()
	if !j.over() {
		j.enter(j.timeline.Open().Stage, cause)
	}
}

// append adds a token to the sequence, and ends the job if that ends the answer.
func (j *Job) append(token int32) {
	if first := len(j.tokens()) == j.arrived; first || j.sampler.base.Logprobs {
		j.noteDetails()
	} else {
		j.noteTokens()
	}
	j.sequence.Key.Tokens = append(j.tokens(), token)
	j.sampler.observe(token)
	if j.drafter != nil {
		j.drafter.observe(j.tokens())
	}
	switch {
	case j.sampler.stops(token):
		j.conclude(batonv1.Result_RESULT_STOP, nil)
	case len(j.tokens()) == j.finalLength:
		j.conclude(batonv1.Result_RESULT_LENGTH, nil)
	}
}

// accept takes an entry's rows of a finished step. guesses are the draft tokens that it checked.
func (j *Job) accept(entry *scheduler.Entry, rows []backend.Sampled, guesses []int32) {
	if j.over() {
		return
	}
	position := entry.Start + entry.Len - entry.Rows + 1 // of the token that rows[0] is about
	for ; len(rows) > 0 && position < j.arrived; position, rows = position+1, rows[1:] {
		if position > len(j.news.prompt.chosen) { // a retraction scores the prompt again
			j.news.prompt.add(rows[0])
		}
	}
	if !entry.Samples {
		return
	}
	first := len(j.tokens()) == j.arrived
	for i, row := range rows {
		if j.sampler.base.Logprobs {
			j.news.generated.add(row)
		}
		entry.Accepted = i
		j.append(row.Token)
		if j.over() || i == len(guesses) || row.Token != guesses[i] {
			break
		}
	}
	if entry.Draft > 0 {
		j.drafter.judge(entry.Accepted)
	}
	if first && j.sequence.Role == scheduler.Local && !j.over() {
		j.enter(stage.DecodeForward, "")
	}
}

// conclude ends the job's events with a result or an error, unless they have ended.
func (j *Job) conclude(result batonv1.Result, err error) {
	if j.over() {
		return
	}
	j.result, j.err = result, err
	j.timeline.Leave(j.engine.config.Now())
	j.noteDetails()
}

// abort ends the job's events and every wait on it. Its pages stay where they are.
func (j *Job) abort(err error) {
	j.conclude(batonv1.Result_RESULT_UNSPECIFIED, err)
	j.settleGrant()
	if j.export != nil {
		j.export.abort(err)
	}
}

func (j *Job) remove() {
	j.removed.Store(true)
	j.engine.scheduler.Remove(&j.sequence)
}

// Release cancels the job if it has not ended, gives up its pages, and returns all of
// its stages. Every export or import of its pages must have returned. It does not wait
// for the device, and may be called again.
func (j *Job) Release() []stage.Span {
	e := j.engine
	e.mu.Lock()
	defer e.unlock()
	j.abort(ErrReleased)
	j.remove()
	delete(e.jobs, j)
	e.changed()
	return j.timeline.Spans()
}
