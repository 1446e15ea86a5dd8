package router

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/cluster/auth"
	"github.com/baton-serving/baton/internal/cluster/auth/authtest"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/workertest"
)

func withMemory(bytes int64) func(*Config) { return func(cfg *Config) { cfg.MaxMemoryBytes = bytes } }

func roomy(w *worker) {
	w.Description.Model.ContextLength, w.Description.Capacity.MaxSequenceTokens = 1<<20, 1<<20
}

// unread sends a request, and returns the function that reads the answer. Until then the
// client's socket takes little.
func (c *cluster) unread(path string, body any) func() answer {
	c.t.Helper()
	transport := c.client.Transport.(*http.Transport).Clone()
	transport.DisableKeepAlives = true
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err == nil {
			err = conn.(*net.TCPConn).SetReadBuffer(128 << 10)
		}
		return conn, err
	}
	slow := &cluster{client: &http.Client{Transport: transport}}
	response, err := slow.open(c.t.Context(), http.MethodPost, c.url+path, body)
	must(c.t, err)
	c.t.Cleanup(func() { response.Body.Close() })
	return func() answer {
		read, err := io.ReadAll(response.Body)
		if err != nil {
			return answer{t: c.t, body: []byte(err.Error())}
		}
		return answer{t: c.t, status: response.StatusCode, header: response.Header, body: read}
	}
}

// awaitHeldBack waits until the one request has begun and not ended, and yet holds no worker.
func (c *cluster) awaitHeldBack(workers ...*worker) {
	c.t.Helper()
	await(c.t, "the unread stream to give up its workers", func() bool {
		running := admin[adminapi.Requests](c, "/admin/requests").Running
		waits := func(s adminapi.Stage) bool { return s.Open && s.Stage == "slow_client" }
		busy := func(w *worker) bool { return w.Running()+c.view(w).InFlight > 0 }
		return len(running) == 1 && slices.ContainsFunc(running[0].Stages, waits) && !slices.ContainsFunc(workers, busy)
	})
}

// wordyTokens of a wordy chat make some 10 MB of events, which is more than sockets hold.
const wordyTokens = 9000

var wordy = chatting(obj{"stream": true, "max_tokens": wordyTokens, "seed": 1, "logprobs": true, "top_logprobs": 20})

func TestAnUnreadStreamHoldsNoWorkerAndLosesNothing(t *testing.T) {
	t.Parallel()
	var want strings.Builder
	tokens := tinyTokenizer(t)
	for generated := range wordyTokens {
		want.Write(tokens.Bytes(workertest.Token(&batonv1.Attempt{Sampling: &batonv1.Sampling{Seed: 1}}, generated)))
	}
	for _, scheme := range []string{"http", "https"} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			files := authtest.Certificate(t)
			c := newCluster(t, func(cfg *Config) {
				if scheme == "https" {
					cfg.TLSCertFile, cfg.TLSKeyFile = files.Cert, files.Key
				}
			})
			roots, err := auth.ReadAuthority(files.CA)
			must(t, err)
			c.client.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
			first := c.add(discovery.Decode, roomy, func(w *worker) {
				w.Description.Capacity.MaxRunningRequests, w.Description.Capacity.MaxQueuedRequests = 1, 0
			})
			read := c.unread(chatPath, wordy)
			c.awaitHeldBack(first)
			c.post(completionsPath, obj{"prompt": "a"}).json()

			// Nor does it matter that the worker is gone by the time that the client reads.
			second := c.add(discovery.Decode, roomy)
			first.Kill()
			got := string(read().body)
			var text strings.Builder
			for _, after := range strings.Split(got, `"delta":{"content":"`)[1:] {
				text.WriteString(after[:strings.IndexByte(after, '"')])
			}
			equal(t, text.String() == want.String(), true)
			equal(t, strings.Count(got, `"top_logprobs"`), wordyTokens)
			equal(t, strings.HasSuffix(got, `"finish_reason":"length"}]}`+"\n\ndata: [DONE]\n\n"), true)
			c.awaitClean(second)
		})
	}
}

func TestAClientThatHasStoppedIsNotGivenAFullBacklog(t *testing.T) {
	t.Parallel()
	const choices, fullBacklog = 128, 20_000 // tokens with 20 logprobs each
	c := newCluster(t)
	d := c.add(discovery.Decode, roomy, func(w *worker) {
		w.Before = func(context.Context, *batonv1.Attempt, int) error {
			time.Sleep(50 * time.Millisecond)
			return nil
		}
	})
	response, err := c.open(t.Context(), http.MethodPost, c.url+chatPath, with(wordy, obj{"n": choices}))
	must(t, err)
	defer response.Body.Close()
	firstEvent(t, response)
	c.awaitHeldBack(d)
	if tokens := admin[adminapi.Requests](c, "/admin/requests").Running[0].CompletionTokens; tokens > fullBacklog/2 {
		t.Errorf("%d tokens were generated for a client that reads no more", tokens)
	}
}

func TestALongEchoIsTheSameForEveryChoiceStreamedOrWhole(t *testing.T) {
	t.Parallel()
	c, _, _ := pair(t)
	request := obj{"prompt": strings.Repeat("é\"x ", 100), "echo": true, "logprobs": 20, "n": 3, "max_tokens": 2, "seed": 1}
	whole := c.post(completionsPath, request).json()
	chunks := c.post(completionsPath, with(request, obj{"stream": true})).chunks()
	for i, choice := range at(whole, "choices").([]any) {
		own := slices.DeleteFunc(slices.Clone(chunks), func(chunk any) bool { return at(chunk, "choices.0.index") != float64(i) })
		equal(t, strings.HasPrefix(at(choice, "text").(string), request["prompt"].(string)), true)
		equal(t, joined(own, "choices.0.text"), at(choice, "text"))
		for _, column := range []string{"tokens", "token_logprobs", "top_logprobs", "text_offset"} {
			equal(t, len(at(choice, "logprobs."+column).([]any)), at(whole, "usage.prompt_tokens").(float64)+2)
			equal(t, gathered(own, "choices.0.logprobs."+column), at(choice, "logprobs."+column))
		}
	}
}

func TestChunksThatRepeatEndWithAllOfTheAnswer(t *testing.T) {
	t.Parallel()
	c, _, _ := pair(t)
	request := obj{"text": "a", "rid": "r", "return_logprob": true, "top_logprobs_num": 20, "sampling_params": obj{"max_new_tokens": 100, "seed": 1}}
	chunks := c.post("/generate", with(request, obj{"stream": true})).chunks()
	equal(t, chunks[len(chunks)-1], c.post("/generate", request).json())
}

func TestAReplyFailsOnlyWhenItReallyGrowsTooLarge(t *testing.T) {
	t.Parallel()
	c := newCluster(t, withMemory(2<<20))
	d := c.add(discovery.Decode, roomy)
	greedy := obj{"prompt": "a", "n": 4, "logprobs": 20, "max_tokens": 1_000_000}
	c.post(completionsPath, with(greedy, obj{"stop": "e"})).json()
	c.post(completionsPath, greedy).refused(400, "n, max_tokens and logprobs", "524288", "stream")
	c.post(completionsPath, with(greedy, obj{"max_tokens": 700, "stream": true})).chunks()

	// What the prompts alone will take is known before any is computed.
	c.awaitClean(d)
	attempts := len(d.Attempts())
	c.post(completionsPath, obj{"prompt": make([]int, 4000), "echo": true, "logprobs": 20}).refused(400, "echo and logprobs")
	c.post(completionsPath, obj{"prompt": make([]int, 300_000), "echo": true, "logprobs": 20, "stream": true}).refused(400, "300000", "logprobs 20")
	equal(t, len(d.Attempts()), attempts)

	repeating := obj{"text": "a", "stream": true, "return_logprob": true, "top_logprobs_num": 20, "sampling_params": obj{"max_new_tokens": 1_000_000}}
	events := string(c.post("/generate", repeating).body)
	equal(t, strings.Contains(events[len(events)-500:], "reply_too_large"), true)
}

func TestWholeRepliesThatDoNotFitTogetherTakeTurns(t *testing.T) {
	t.Parallel()
	const copies, tokens = 4, 3000
	c := newCluster(t, withMemory(3<<20))
	gate := newGate(tokens - 1)
	d := c.add(discovery.Decode, gate.guard)
	var pending []func() answer
	for range copies {
		pending = append(pending, c.begin(completionsPath, obj{"prompt": []int{1}, "logprobs": 20, "max_tokens": tokens}))
	}
	await(t, "a reply to give up its worker", func() bool { return len(d.Attempts()) >= copies && d.Running() < copies })
	gate.open()
	for _, wait := range pending {
		equal(t, at(wait().json(), "usage.completion_tokens"), tokens)
	}
}

func TestAnUnreadWholeReplyGivesWayToOthers(t *testing.T) {
	t.Parallel()
	c := newCluster(t, withMemory(4<<20))
	c.add(discovery.Decode)
	large := obj{"prompt": make([]int, 4000), "echo": true, "logprobs": 20, "n": 32, "max_tokens": 1}
	read := c.unread(completionsPath, large)
	// This too is more than the pool, so only one of the two can be in memory.
	c.post(completionsPath, with(large, obj{"n": 1, "max_tokens": 50})).json()
	equal(t, read().status, 0)
}
