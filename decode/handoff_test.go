package decode_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/baton-serving/baton/decode"
	"github.com/baton-serving/baton/internal/cluster/auth"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/discovery/embedded"
	"github.com/baton-serving/baton/internal/model/modeltest"
	"github.com/baton-serving/baton/prefill"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// pair is a prefill and a decode worker in this process, called as a router would.
type pair struct {
	prefill, decode batonv1.WorkerServiceClient
	prefillID       string
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func startPair(t *testing.T, model string) pair {
	etcd := must(embedded.Start(embedded.Config{}))
	t.Cleanup(etcd.Close)
	cfg := decode.Config{Model: modeltest.Dir(model), Device: "cpu", Threads: 1, PageSize: 8, ChunkedPrefillSize: 24, MaxTotalTokens: 2048}
	cfg.Discovery.Endpoints = []string{etcd.Endpoint()}
	guard := must(auth.New(cfg.Auth))
	registry := must(discovery.New(cfg.Discovery, guard, slog.New(slog.DiscardHandler)))
	if err := registry.MarkNew(t.Context()); err != nil {
		t.Fatal(err)
	}
	view := registry.NewView()

	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { view.Run(t.Context()) })
	exited := make(chan error, 2)
	for _, run := range []func(context.Context, decode.Config) error{prefill.Run, decode.Run} {
		running.Go(func() {
			err := run(t.Context(), cfg)
			if exited <- err; err != nil {
				t.Errorf("a worker failed: %v", err)
			}
		})
	}
	members, changed := view.Snapshot()
	for ; len(members) < 2; members, changed = view.Snapshot() {
		select {
		case <-changed:
		case <-exited:
			t.FailNow()
		}
	}
	var p pair
	for _, member := range members {
		conn := must(grpc.NewClient(member.Address, guard.DialOptions()...))
		t.Cleanup(func() { _ = conn.Close() })
		if member.Role == discovery.Prefill {
			p.prefill, p.prefillID = batonv1.NewWorkerServiceClient(conn), member.ID
		} else {
			p.decode = batonv1.NewWorkerServiceClient(conn)
		}
	}
	return p
}

// answer is a stream's events, joined.
type answer struct {
	tokens   []int32
	logprobs []float32
	stages   []string
	bytes    uint64
}

func collect[R interface{ GetEvent() *batonv1.AttemptEvent }](recv func() (R, error)) (a answer, err error) {
	for {
		reply, err := recv()
		if errors.Is(err, io.EOF) {
			return a, nil
		}
		if err != nil {
			return a, err
		}
		event := reply.GetEvent()
		a.tokens = append(a.tokens, event.GetTokens()...)
		a.bytes += event.GetTransfer().GetBytes()
		for _, l := range event.GetLogprobs() {
			a.logprobs = append(a.logprobs, l.GetLogprob())
		}
		for _, span := range event.GetSpans() {
			a.stages = append(a.stages, span.GetStage())
		}
	}
}

func attempt(id, salt string, length int, maxTokens uint32) *batonv1.Attempt {
	a := &batonv1.Attempt{
		Id: id, CacheSalt: salt, PromptLength: uint32(length), MaxTokens: maxTokens,
		Sampling: &batonv1.Sampling{Seed: 7, Temperature: 1, TopP: 1, RepetitionPenalty: 1, Logprobs: true},
	}
	for i := range length {
		a.Tokens = append(a.Tokens, int32(10+i*i%200))
	}
	return a
}

func (p pair) generate(ctx context.Context, a *batonv1.Attempt, prefillID string) (answer, error) {
	return collect(must(p.decode.Decode(ctx, &batonv1.DecodeRequest{Attempt: a, PrefillWorkerId: prefillID})).Recv)
}

func (p pair) split(ctx context.Context, a *batonv1.Attempt) (fromPrefill, fromDecode answer) {
	stream := must(p.prefill.Prefill(ctx, &batonv1.PrefillRequest{Attempt: a}))
	fromDecode = must(p.generate(ctx, a, p.prefillID))
	return must(collect(stream.Recv)), fromDecode
}

func TestSplitEqualsUnsplit(t *testing.T) {
	for _, model := range []string{"llama", "mistral", "gemma3", "gemma4", "qwen3.5"} {
		t.Run(model, func(t *testing.T) {
			p := startPair(t, model)
			var requests sync.WaitGroup
			defer requests.Wait()
			for _, length := range []int{1, 8, 9, 25, 61, 131} {
				requests.Go(func() {
					salt := fmt.Sprint(length)
					want := must(p.generate(t.Context(), attempt("local"+salt, "local"+salt, length, 6), ""))
					var moved []uint64
					for _, round := range []string{"cold", "cached"} {
						first, got := p.split(t.Context(), attempt(round+salt, salt, length, 6))
						if !slices.Equal(got.tokens, want.tokens) || !slices.Equal(got.logprobs, want.logprobs) || !slices.Equal(first.tokens, want.tokens[:1]) {
							t.Errorf("%d tokens, %s: prefill gave %v and decode %v; want %v", length, round, first, got, want)
						}
						moved = append(moved, got.bytes)
					}
					if length > 8 && moved[1] >= moved[0] {
						t.Errorf("%d tokens: moved %d bytes cold and %d cached", length, moved[0], moved[1])
					}
				})
			}
		})
	}
}

func TestEachWorkerReportsItsStages(t *testing.T) {
	p := startPair(t, "llama")
	fromPrefill, fromDecode := p.split(t.Context(), attempt("a", "", 30, 3))
	want := "prefill_bootstrap prefill_waiting prefill_forward prefill_transfer decode_prealloc decode_transfer decode_waiting decode_forward"
	if got := strings.Join(append(fromPrefill.stages, fromDecode.stages...), " "); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}

	fromPrefill, fromDecode = p.split(t.Context(), attempt("b", "", 40, 1))
	if len(fromDecode.tokens) != 1 || !slices.Equal(fromPrefill.tokens, fromDecode.tokens) {
		t.Errorf("an answer of one token came as %v and %v", fromPrefill.tokens, fromDecode.tokens)
	}
}

func TestAWorkerOutsideTheClusterIsNeverDialled(t *testing.T) {
	_, err := startPair(t, "llama").generate(t.Context(), attempt("a", "", 4, 2), "stranger")
	if status.Code(err) != codes.Aborted || !strings.Contains(err.Error(), "not a member") {
		t.Errorf("got %v", err)
	}
}
