package engine

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cpu"
	"github.com/baton-serving/baton/internal/engine/scheduler"
	"github.com/baton-serving/baton/internal/model"
	"github.com/baton-serving/baton/internal/model/modeltest"
	"github.com/baton-serving/baton/kvtransfer"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	tinyVocab = 320
	patience  = time.Minute
)

// setup describes an engine on the CPU backend. Zero values get defaults.
type setup struct {
	model                             string // a tiny checkpoint's name
	checkpoint                        *model.Checkpoint
	threads, pageSize, chunk, running int
	poolTokens, windowTokens          int
	// slots and interval are for recurrent state.
	slots, interval   int
	queued, speculate int
	pipelined         bool
	// onLayer is called before the engine hears of each written layer, and may block.
	onLayer func()
	onStep  func(Step)
	// fail, unless nil, is the error of every step.
	fail error
}

// testDevice lets a test change how a real device appears to the engine.
type testDevice struct {
	backend.Device
	setup setup
}

func (d testDevice) Info() backend.Info { return backend.Info{Pipelined: d.setup.pipelined} }

func (d testDevice) Launch(batch *backend.Batch) backend.Step {
	if d.setup.fail != nil {
		return failedStep{d.setup.fail}
	}
	if d.setup.onLayer != nil && batch.Observer != nil {
		batch.Observer = hookedObserver{batch.Observer, d.setup.onLayer}
	}
	return d.Device.Launch(batch)
}

type hookedObserver struct {
	backend.Observer
	hook func()
}

func (o hookedObserver) LayerWritten(group, layer int) bool {
	o.hook()
	return o.Observer.LayerWritten(group, layer)
}

type failedStep struct{ err error }

func (failedStep) Sample([]backend.SampleRow)         {}
func (s failedStep) Wait() ([]backend.Sampled, error) { return nil, s.err }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// build makes an engine that is not running yet.
func (s setup) build(t testing.TB) *Engine {
	t.Helper()
	checkpoint := s.checkpoint
	if checkpoint == nil {
		checkpoint = must(model.Open(modeltest.Dir(cmp.Or(s.model, "llama")), model.Options{}))
	}
	device := must(cpu.New(cpu.Options{Threads: cmp.Or(s.threads, 1)}))
	t.Cleanup(func() { device.Close() })
	pageSize, chunk, running := cmp.Or(s.pageSize, 16), cmp.Or(s.chunk, 256), cmp.Or(s.running, 8)
	limits := backend.Limits{
		Tokens: chunk + running + s.speculate, Sequences: running, LogitRows: running + 16,
		Context: checkpoint.ContextLength, Vocab: checkpoint.Vocab,
	}
	loaded := must(checkpoint.Load(device, limits))
	config := Config{
		Device: testDevice{device, s}, Forward: loaded.Forward, Limits: limits, ChunkedPrefill: chunk,
		MaxQueued: cmp.Or(s.queued, 100), SpeculativeNgram: s.speculate, OnStep: s.onStep,
	}
	var pools []backend.KVPool
	for _, layout := range checkpoint.KVLayouts(pageSize) {
		tokens := cmp.Or(s.poolTokens, 2048)
		if layout.Window > 0 {
			tokens = cmp.Or(s.windowTokens, tokens)
		}
		pools = append(pools, must(device.NewKVPool(layout, tokens/pageSize)))
		config.Pools = append(config.Pools, Pool{KV: pools[len(pools)-1], Pages: tokens / pageSize})
	}
	if err := loaded.Attach(pools...); err != nil {
		t.Fatal(err)
	}
	if layout := checkpoint.StateLayout(); layout.Layers > 0 {
		slots := cmp.Or(s.slots, 32)
		config.State = State{Pool: must(device.NewStatePool(layout, slots)), Slots: slots, SnapshotInterval: s.interval}
		if err := loaded.AttachState(config.State.Pool); err != nil {
			t.Fatal(err)
		}
	}
	config.LongRope.After, config.LongRope.Offset = checkpoint.LongRope()
	return must(New(config))
}

func (s setup) start(t testing.TB) *Engine {
	t.Helper()
	return run(t, s.build(t))
}

// run runs an engine until the test ends, by when it must hold nothing.
func run(t testing.TB, e *Engine) *Engine {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- e.Run(ctx) }()
	t.Cleanup(func() {
		defer func() {
			cancel()
			if err := <-ended; err != nil {
				t.Error(err)
			}
		}()
		if !t.Failed() {
			awaitClean(t, e)
		}
	})
	return e
}

// await waits, on the engine's own change signal, for a state.
func await(t testing.TB, e *Engine, what string, reached func(Stats) bool) {
	t.Helper()
	watcher := e.Watch()
	defer watcher.Close()
	for deadline := time.After(patience); !reached(e.Stats()); {
		select {
		case <-watcher.Changed():
		case <-deadline:
			t.Fatalf("never %s: %+v", what, e.Stats())
		}
	}
}

func awaitClean(t testing.TB, e *Engine) {
	t.Helper()
	await(t, e, "clean", func(s Stats) bool {
		gauges := s.Waiting + s.Retracted + s.Inflight + s.Prealloc + s.Transfer + s.Running +
			s.RunningTokens + s.QueuedTokens + s.PendingPrefillTokens + s.PendingPreallocTokens + s.State.Used
		return gauges == 0 && !s.Stepping && !slices.ContainsFunc(s.Pools, func(p scheduler.PoolUsage) bool { return p.Used > 0 })
	})
	if err := e.Verify(); err != nil {
		t.Error(err)
	}
}

func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func prompt(seed uint64, length int) []int32 {
	random := rand.New(rand.NewPCG(seed, 1))
	tokens := make([]int32, length)
	for i := range tokens {
		tokens[i] = random.Int32N(tinyVocab)
	}
	return tokens
}

// greedy is an attempt with no stop tokens.
func greedy(tokens []int32, maxTokens int) *batonv1.Attempt {
	return &batonv1.Attempt{
		Tokens: tokens, PromptLength: uint32(len(tokens)), MaxTokens: uint32(maxTokens),
		Sampling: &batonv1.Sampling{TopP: 1, RepetitionPenalty: 1},
	}
}

// follow returns a job's events one by one, and then its error or io.EOF.
func follow(ctx context.Context, job *Job) (next func() (*batonv1.AttemptEvent, error)) {
	events := make(chan *batonv1.AttemptEvent)
	done := job.Follow(func(event *batonv1.AttemptEvent) error {
		select {
		case events <- event:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	return func() (*batonv1.AttemptEvent, error) {
		select {
		case event := <-events:
			return event, nil
		case err := <-done:
			return nil, cmp.Or(err, io.EOF)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// gather reads a job to its end, joins its events into one, and releases it.
func gather(ctx context.Context, job *Job) (*batonv1.AttemptEvent, error) {
	defer job.Release()
	all, next := &batonv1.AttemptEvent{}, follow(ctx, job)
	for {
		event, err := next()
		if errors.Is(err, io.EOF) {
			return all, nil
		}
		if err != nil {
			return all, err
		}
		if int(event.GetPosition()) != job.arrived+len(all.GetTokens()) {
			return all, errors.New("an event is out of position")
		}
		proto.Merge(all, event)
	}
}

func generate(t testing.TB, e *Engine, attempt *batonv1.Attempt) *batonv1.AttemptEvent {
	t.Helper()
	return must(gather(patient(t), must(e.Generate(Request{Attempt: attempt}))))
}

// firstToken reads a job up to its first token.
func firstToken(next func() (*batonv1.AttemptEvent, error)) (*batonv1.AttemptEvent, error) {
	for {
		if event, err := next(); err != nil || len(event.GetTokens()) > 0 {
			return event, err
		}
	}
}

// split runs an attempt as two workers would.
func split(ctx context.Context, p, d *Engine, attempt *batonv1.Attempt) (*batonv1.AttemptEvent, error) {
	receiver := must(d.Reserve(Request{Attempt: attempt}))
	defer receiver.Release()
	grant, err := receiver.AwaitGrant(ctx)
	if err != nil {
		return nil, err
	}
	sender := must(p.Prefill(Request{Attempt: attempt}))
	defer sender.Release()
	transfer, err := copyKV(ctx, sender, d, grant)
	if err != nil {
		return nil, err
	}
	first, err := firstToken(follow(ctx, sender))
	if err != nil {
		return nil, err
	}
	if err := receiver.Commit(first, transfer); err != nil {
		return nil, err
	}
	sender.HandedOff(transfer)
	return gather(ctx, receiver)
}

// copyKV copies each granted page as soon as the sender says that it is written.
func copyKV(ctx context.Context, sender *Job, d *Engine, grant Grant) (*batonv1.Transfer, error) {
	transfer := &batonv1.Transfer{}
	sent := map[[2]int]int{}
	for progress := (KVProgress{}); !progress.Complete; {
		if err := sender.AwaitKV(ctx, &progress); err != nil {
			return nil, err
		}
		for g, group := range progress.Groups {
			from, to, run := memoryOf(sender.engine, g), memoryOf(d, g), grant.Lacking[g]
			for layer, written := range group.Written {
				for index := max(run.First, sent[[2]int{g, layer}]); index < written; index++ {
					if index < group.First {
						return nil, errors.New("the grant wants a page behind the window")
					}
					bytes, err := copyPage(from, to, layer, group.Pages[index], run.Pages[index-run.First])
					if err != nil {
						return nil, err
					}
					transfer.Bytes += uint64(bytes)
				}
				sent[[2]int{g, layer}] = written
			}
		}
	}
	return transfer, nil
}

// memoryOf is the pool of one of a grant's groups.
func memoryOf(e *Engine, group int) kvtransfer.Memory {
	if group == len(e.config.Pools) {
		return e.config.State.Pool
	}
	return e.config.Pools[group].KV
}

func copyPage(from, to kvtransfer.Memory, layer int, source, target int32) (bytes int, err error) {
	err = from.Export(layer, []int32{source}, func(sources [][]byte) error {
		return to.Import(layer, []int32{target}, func(targets [][]byte) error {
			bytes = copy(targets[0], sources[0])
			return nil
		})
	})
	return bytes, err
}

// answer is the part of an attempt's events that must not depend on how it was computed.
func answer(all *batonv1.AttemptEvent) *batonv1.AttemptEvent {
	return &batonv1.AttemptEvent{
		Tokens: all.GetTokens(), Logprobs: all.GetLogprobs(), PromptLogprobs: all.GetPromptLogprobs(), Result: all.GetResult(),
	}
}

// stages lists the spans of joined events, with their causes.
func stages(all *batonv1.AttemptEvent) (names []string) {
	for _, span := range all.GetSpans() {
		name := span.GetRole() + " " + span.GetStage()
		if span.GetWaitedFor() != "" {
			name += " for " + span.GetWaitedFor()
		}
		names = append(names, name)
	}
	return names
}
