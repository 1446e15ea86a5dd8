package vllm_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/testkit/standin"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

func TestKVThatIsNotReadIsFreed(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for name, drop := range map[string]func(*pair, driver.Handoff) (ok bool){
		"released": func(x *pair, h driver.Handoff) bool { return x.decode.Release(t.Context(), h) == nil },
		"cancelled before the second call": func(x *pair, h driver.Handoff) bool {
			_, err := x.decode.Generate(cancelled, greedy(5), h, nil)
			return errors.Is(err, context.Canceled)
		},
		"refused by the handler": func(x *pair, h driver.Handoff) bool {
			_, err := x.decode.Generate(t.Context(), greedy(1000), h, nil)
			return driver.StatusOf(err) == http.StatusBadRequest
		},
		"refused in the stream": func(x *pair, h driver.Handoff) bool {
			attempt := greedy(5)
			attempt.Tokens[0] = 1 << 30
			_, err := x.decode.Generate(t.Context(), attempt, h, nil)
			return driver.StatusOf(err) == http.StatusBadRequest
		},
		"refused by the schema": func(x *pair, h driver.Handoff) bool {
			_, err := x.decode.Generate(t.Context(), forwarded("/v1/completions", `{"prompt":"a","max_tokens":"many"}`), h, nil)
			return driver.StatusOf(err) == http.StatusBadRequest
		},
	} {
		eachConnector(t, name, func(t *testing.T, x *pair) {
			handoff, _ := x.handOff(t, greedy(5))
			x.p.await("the blocks are held", func(s standin.State) bool { return s.Exporting == 1 })
			if !drop(x, handoff) {
				t.Error("the call did not end as it should")
			}
			x.p.awaitEmpty()
			x.d.awaitEmpty()
		})
	}
}

func TestACancelEmptiesBothEngines(t *testing.T) {
	for name, attempt := range map[string]*batonv1.Attempt{
		"tokens":    greedy(50),
		"forwarded": forwarded("/v1/completions", `{"prompt":"a few words","max_tokens":50,"ignore_eos":true}`),
	} {
		for _, c := range []struct {
			onPrefill bool
			stage     standin.Stage
		}{{true, standin.Queue}, {true, standin.Prefill}, {false, standin.Queue}, {false, standin.Transfer}, {false, standin.Decode}} {
			eachConnector(t, name+"/"+string(c.stage), func(t *testing.T, x *pair) {
				held := x.d
				if c.onPrefill {
					held = x.p
				}
				check(t, held.Hold(c.stage))
				ctx, cancel := context.WithCancel(t.Context())
				ended := make(chan error)
				go func() {
					var handoff driver.Handoff
					_, err := x.prefill.Prefill(ctx, attempt, func(h driver.Handoff) { handoff = h })
					if err == nil {
						_, err = x.decode.Generate(ctx, attempt, handoff, new(answer).emit)
					}
					ended <- err
				}()
				held.await("the request is held", func(s standin.State) bool { return s.Held[c.stage] == 1 })
				cancel()
				if err := <-ended; !errors.Is(err, context.Canceled) {
					t.Errorf("got %v", err)
				}
				if c.stage == standin.Transfer { // a read cannot be called off
					check(t, held.Release(c.stage))
				}
				x.p.awaitEmpty()
				x.d.awaitEmpty()
			})
		}
	}
}

func TestAReplyThatMeetsACancelIsStillOffered(t *testing.T) {
	x := servePair(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	x.p.handle("/v1/completions", func(w http.ResponseWriter, r *http.Request) {
		reply := httptest.NewRecorder()
		x.p.face.ServeHTTP(reply, r)
		w.(http.Flusher).Flush()
		<-ctx.Done()
		_, _ = w.Write(reply.Body.Bytes())
	})
	// No hook runs after the driver has the status, so the cancel follows the first byte by a margin.
	trace := &httptrace.ClientTrace{GotFirstResponseByte: func() { time.AfterFunc(300*time.Millisecond, cancel) }}
	var handoff driver.Handoff
	_, err := x.prefill.Prefill(httptrace.WithClientTrace(ctx, trace), greedy(5), func(h driver.Handoff) { handoff = h })
	check(t, err)
	check(t, x.decode.Release(t.Context(), handoff))
	x.p.awaitEmpty()
}

// An idle vLLM sends its first notice to a peer only with its next step.
func TestAReleaseIsFollowedByAStep(t *testing.T) {
	t.Parallel()
	x := servePair(t)
	handoff, _ := x.handOff(t, greedy(5))
	check(t, x.decode.Release(t.Context(), handoff))
	x.d.await("the engine has computed more than the first probe", func(s standin.State) bool { return s.GeneratedTokens == 2 })
}

func TestAFailedReadIsTheTransfersFault(t *testing.T) {
	x := servePair(t)
	attempt := greedy(5)
	handoff, _ := x.handOff(t, attempt)
	x.p.kill()
	if _, err := x.decode.Generate(t.Context(), attempt, handoff, new(answer).emit); !errors.Is(err, driver.ErrTransfer) {
		t.Errorf("got %v", err)
	}
	x.d.awaitEmpty()
}

func TestAPrefillWithoutParametersOffersNothing(t *testing.T) {
	x := servePair(t)
	x.p.answer("/v1/completions", http.StatusOK, `{"choices":[{}],"kv_transfer_params":null}`)
	if _, err := x.prefill.Prefill(t.Context(), greedy(5), nil); !errors.Is(err, driver.ErrTransfer) {
		t.Errorf("got %v", err)
	}
}
