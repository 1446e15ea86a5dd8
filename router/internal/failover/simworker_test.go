package failover_test

import (
	"io"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/baton-serving/baton/internal/cluster/pagehash"
	"github.com/baton-serving/baton/internal/engine/kvcache"
	"github.com/baton-serving/baton/internal/engine/loadreport"
	"github.com/baton-serving/baton/internal/engine/scheduler"
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/failover"
)

const pageSize, poolPages, stepTokens, maxRunning, maxQueued = 4, 20, 12, 4, 6

// The model: a position's KV is a hash of its token, and the next token a hash of all the
// KV before it. So any wrong, stale or missing page changes the answer.
func kvOf(token int32, position int) uint64 { return mix(uint64(token), uint64(position)) }

func mix(a, b uint64) uint64 {
	x := (a*0x9e3779b97f4a7c15 + b + 1) * 0xbf58476d1ce4e5b9
	return x ^ x>>29
}

func nextToken(seed uint64, length int, kv func(position int) uint64) int32 {
	for position := range length {
		seed = mix(seed, kv(position))
	}
	return int32(seed >> 48)
}

// worker runs the production scheduler and prefix cache, and the handoff of packages
// prefill, decode and kvtransfer.
type worker struct {
	*world
	id        string
	role      stage.Role
	scheduler *scheduler.Scheduler
	pages     [poolPages][pageSize]uint64
	stepping  bool
	dead      bool
	draining  bool
	session   *end
	jobs      []*job
	// parked are handshakes that came before their attempts.
	parked map[*attempt]handshake
}

type job struct {
	scheduler.Sequence
	attempt  *attempt
	session  *end
	link     *end
	wanted   handshake
	admitted bool
}

type handshake struct {
	link     *end
	receiver *worker
	job      *job
	first    int
	pages    []int32
}

func (w *worker) find(a *attempt) *job {
	if i := slices.IndexFunc(w.jobs, func(j *job) bool { return j.attempt == a }); i >= 0 {
		return w.jobs[i]
	}
	return nil
}

// accept starts this worker's half of an attempt.
func (w *worker) accept(a *attempt) {
	j := &job{attempt: a, session: w.session}
	j.Sequence = scheduler.Sequence{
		Key:    kvcache.Key{Tokens: slices.Clone(a.tokens), Hashes: pagehash.Extend(nil, "", a.tokens, pageSize)},
		Length: len(a.tokens), MaxLength: a.maxLength, Owner: j,
	}
	w.jobs = append(w.jobs, j)
	switch {
	case w.draining:
		w.abort(j, codes.FailedPrecondition)
	case w.role == stage.Prefill:
		j.Role = scheduler.Prefill
		if early, ok := w.parked[a]; ok {
			w.shake(a, early)
		}
	case a.prefill != nil:
		j.Role = scheduler.Decode
		w.admit(j)
	default:
		w.admit(j)
	}
	w.report(a.id)
}

func (w *worker) admit(j *job) {
	if j.admitted = w.scheduler.Add(&j.Sequence) == nil; !j.admitted {
		w.abort(j, codes.ResourceExhausted)
	}
	w.advance()
}

// fetch is the decode worker's handshake, once it has pages.
func (w *worker) fetch(j *job) {
	mine, theirs := w.connect()
	j.link, mine.leaky, mine.broken = mine, w.leakyLinks, func() { w.abort(j, codes.Aborted) }
	h := handshake{link: theirs, receiver: w, job: j}
	h.first, h.pages = j.Lacking(0)
	h.pages = slices.Clone(h.pages)
	sender := j.attempt.prefill
	if sender.dead || w.faulty() && w.IntN(8) == 0 {
		mine.sever(silence)
	} else if w.faulty() && w.IntN(8) == 0 {
		w.After(w.upTo(30*time.Millisecond), func() { mine.sever(10 * time.Millisecond) })
	}
	mine.send(func() { sender.shake(j.attempt, h) })
}

// shake takes a handshake at the prefill worker.
func (w *worker) shake(a *attempt, h handshake) {
	j := w.find(a)
	switch {
	case w.dead:
		h.link.sever(silence)
	case j == nil:
		w.parked[a] = h
		w.After(3*silence, func() {
			if _, ok := w.parked[a]; ok {
				delete(w.parked, a)
				h.link.close()
			}
		})
	case h.link.closed:
		w.abort(j, codes.Aborted)
	default:
		delete(w.parked, a)
		j.link, j.wanted, h.link.broken = h.link, h, func() { w.abort(j, codes.Aborted) }
		w.admit(j)
	}
}

// export sends the pages, then the first token, and holds them until that is acknowledged.
func (w *worker) export(j *job, first int32) {
	h := j.wanted
	for i, id := range h.pages {
		page := w.pages[j.Pages(0)[h.first+i]]
		j.link.send(func() { h.receiver.pages[id] = page })
	}
	j.link.send(func() {
		if h.job.link.closed {
			return
		}
		h.job.link.send(func() { w.finish(j, batonv1.Result_RESULT_HANDED_OFF) })
		h.job.link.closed = true
		h.job.Key.Tokens = append(h.job.Key.Tokens, first)
		h.receiver.scheduler.Commit(&h.job.Sequence)
		h.receiver.emit(h.job)
		h.receiver.advance()
	})
}

// advance starts the handshakes and the step that have become possible.
func (w *worker) advance() {
	if w.dead {
		return
	}
	if !w.stepping {
		if batch := w.scheduler.Schedule(); batch != nil {
			w.stepping = true
			took := time.Millisecond + w.upTo(8*time.Millisecond)
			w.After(took, func() { w.finishStep(batch, took) })
		}
	}
	for _, j := range w.jobs {
		if j.State() == scheduler.Transfer && j.link == nil {
			w.fetch(j)
		}
	}
}

func (w *worker) finishStep(batch *scheduler.Batch, took time.Duration) {
	if w.dead {
		return
	}
	var sampled []*job
	for _, entry := range batch.Entries {
		j, length := entry.Sequence.Owner.(*job), entry.Start+entry.Len
		slot := func(position int) *uint64 { return &w.pages[j.Pages(0)[position/pageSize]][position%pageSize] }
		for position := entry.Start; position < length; position++ {
			*slot(position) = kvOf(j.Key.Tokens[position], position)
		}
		if entry.Samples && j.admitted {
			j.Key.Tokens = append(j.Key.Tokens, nextToken(j.attempt.seed, length, func(position int) uint64 { return *slot(position) }))
			sampled = append(sampled, j)
		}
	}
	step := loadreport.Step{Size: batch.Size, Duration: took}
	w.scheduler.Finish(batch)
	w.stepping = false
	for _, j := range sampled {
		w.emit(j)
	}
	w.advance()
	w.report("", step)
}

func (w *worker) emit(j *job) {
	position := len(j.Key.Tokens) - 1
	token := j.Key.Tokens[position]
	event := &batonv1.AttemptEvent{Position: uint32(position), Tokens: []int32{token}}
	j.session.send(func() { j.attempt.take(w.role, event) })
	if w.role == stage.Prefill {
		w.export(j, token)
	} else if position+1 == j.attempt.maxLength {
		w.finish(j, batonv1.Result_RESULT_LENGTH)
	}
}

func (w *worker) finish(j *job, result batonv1.Result) {
	if w.find(j.attempt) == j {
		j.session.send(func() { j.attempt.take(w.role, &batonv1.AttemptEvent{Result: result}) })
		w.endStream(j, io.EOF)
	}
}

func (w *worker) abort(j *job, code codes.Code) { w.endStream(j, status.Error(code, "aborted")) }

func (w *worker) endStream(j *job, err error) {
	if w.find(j.attempt) == j {
		j.session.send(func() { j.attempt.streamEnded(failover.StreamEnd{Role: w.role, Err: err}) })
		w.release(j)
	}
}

// release frees a job's pages at once, whatever its peer is doing.
func (w *worker) release(j *job) {
	if j == nil || w.find(j.attempt) != j {
		return
	}
	w.jobs = slices.DeleteFunc(w.jobs, func(other *job) bool { return other == j })
	if j.link != nil {
		j.link.close()
	}
	if j.admitted {
		j.admitted = false
		w.scheduler.Remove(&j.Sequence)
	}
	w.advance()
	w.report("")
}

func (w *worker) report(seen string, steps ...loadreport.Step) {
	contents := loadreport.Contents{
		State: batonv1.WorkerState_WORKER_STATE_READY, Load: w.scheduler.Load(), Pools: w.scheduler.AppendPools(nil), Steps: steps,
	}
	if seen != "" {
		contents.SeenAttempts = []string{seen}
	}
	report := loadreport.Build(nil, contents)
	w.session.send(func() { w.placer.Report(w.Now(), w.id, report); w.decide() })
}
