package router

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/hf/text"
	"github.com/baton-serving/baton/internal/hf/text/texttest"
	"github.com/baton-serving/baton/internal/hf/tokenizer"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/workertest"
)

// `make test` runs these tests twice: with the router's defaults, and with this flag.
var baseline = flag.Bool("baseline", false, "place by least load and split every request, instead of using the defaults")

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	chatPath        = "/v1/chat/completions"
	completionsPath = "/v1/completions"
	patience        = 30 * time.Second
)

type (
	obj    = map[string]any
	worker = workertest.Worker
)

// cluster is a router in this process, in front of scripted workers.
type cluster struct {
	t             testing.TB
	url, adminURL string
	adminKey      string
	members       workertest.Members
	client        *http.Client
	log           lockedBuffer
	// stop starts the router's shutdown, and stopped waits for its end.
	stop    context.CancelFunc
	stopped func() error
}

type lockedBuffer struct {
	sync.Mutex
	bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.Buffer.Write(p)
}

func (b *lockedBuffer) String() string {
	b.Lock()
	defer b.Unlock()
	return b.Buffer.String()
}

func newCluster(t testing.TB, edits ...func(*Config)) *cluster {
	t.Helper()
	c := &cluster{t: t, client: &http.Client{Transport: &http.Transport{}, Timeout: 2 * patience}}
	listening := make(chan struct{})
	cfg := Config{Address: "127.0.0.1:0", Log: slog.New(slog.NewJSONHandler(&c.log, nil))}
	if *baseline {
		cfg.Policy, cfg.AlwaysSplit = "least-load", true
	}
	cfg.OnListen = func(url, adminURL string) {
		if c.url, c.adminURL = url, adminURL; adminURL == "" {
			c.adminURL = url
		}
		close(listening)
	}
	for _, edit := range edits {
		edit(&cfg)
	}
	cfg, err := cfg.complete()
	must(t, err)
	c.adminKey = cfg.AdminKey

	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() {
		ended <- run(ctx, cfg, &c.members, []grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials())})
	}()
	select {
	case <-listening:
	case err := <-ended:
		t.Fatal(err)
	}
	c.stop, c.stopped = stop, sync.OnceValue(func() error { return <-ended })
	t.Cleanup(func() {
		c.client.CloseIdleConnections()
		stop()
		must(t, c.stopped())
		if t.Failed() {
			t.Log(c.log.String())
		}
	})
	return c
}

// alwaysSplit is for a test whose requests must pass through a prefill worker.
func alwaysSplit(cfg *Config) { cfg.AlwaysSplit = true }

// pair starts a router, a prefill worker and a decode worker.
func pair(t testing.TB, edits ...func(*worker)) (c *cluster, prefill, decode *worker) {
	t.Helper()
	c = newCluster(t)
	return c, c.add(discovery.Prefill, edits...), c.add(discovery.Decode, edits...)
}

// add starts a worker, and returns when the router can use it.
func (c *cluster) add(role discovery.Role, edits ...func(*worker)) *worker {
	c.t.Helper()
	w := c.register(role, edits...)
	c.awaitState(w, adminapi.Ready)
	return w
}

func (c *cluster) register(role discovery.Role, edits ...func(*worker)) *worker {
	c.t.Helper()
	w := workertest.New(role)
	for _, edit := range edits {
		edit(w)
	}
	must(c.t, w.Start())
	c.t.Cleanup(w.Kill)
	c.members.Add(w.Member)
	return w
}

func (c *cluster) awaitState(w *worker, state adminapi.WorkerState) {
	c.t.Helper()
	await(c.t, w.ID+" to be "+string(state), func() bool { return c.view(w).State == state })
}

func (c *cluster) view(w *worker) adminapi.Worker {
	for _, view := range admin[adminapi.Workers](c, "/admin/workers").Workers {
		if view.ID == w.ID {
			return view
		}
	}
	return adminapi.Worker{}
}

// awaitTokens waits until the one running request has so many tokens.
func (c *cluster) awaitTokens(count int) {
	c.t.Helper()
	await(c.t, "the request's tokens", func() bool {
		running := admin[adminapi.Requests](c, "/admin/requests").Running
		return len(running) == 1 && running[0].CompletionTokens == count
	})
}

// awaitClean waits until nothing is under way in the router or on the workers.
func (c *cluster) awaitClean(workers ...*worker) {
	c.t.Helper()
	await(c.t, "the cluster to be idle", func() bool {
		busy := func(w *worker) bool { return w.Running()+c.view(w).InFlight > 0 }
		return !slices.ContainsFunc(workers, busy) && c.metric("baton_queue_requests") == 0 &&
			len(admin[adminapi.Requests](c, "/admin/requests").Running) == 0
	})
}

func admin[T any](c *cluster, path string) (out T) {
	c.t.Helper()
	a := c.do(http.MethodGet, c.adminURL+path, nil, "Authorization", "Bearer "+c.adminKey)
	if a.status != http.StatusOK {
		c.t.Fatalf("GET %s: %d %s", path, a.status, a.body)
	}
	must(c.t, json.Unmarshal(a.body, &out))
	return out
}

// metric adds up the series of a family that have all of the labels.
func (c *cluster) metric(name string, labels ...string) (sum float64) {
	for line := range strings.Lines(string(c.do(http.MethodGet, c.adminURL+"/metrics", nil).body)) {
		lacks := func(label string) bool { return !strings.Contains(line, label) }
		if strings.HasPrefix(line, name+"{") && !slices.ContainsFunc(labels, lacks) {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			must(c.t, err)
			sum += value
		}
	}
	return sum
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

func tinyTokenizer(t testing.TB) *tokenizer.Tokenizer {
	t.Helper()
	model, err := text.Load(texttest.Files())
	must(t, err)
	return model.Tokenizer
}

// saying scripts a worker to generate the text, and then the end of its turn.
func saying(t testing.TB, text string) func(*worker) {
	tokens := tinyTokenizer(t).Encode(text+"<|im_end|>", false)
	return func(w *worker) {
		w.Token = func(_ *batonv1.Attempt, generated int) int32 { return tokens[generated%len(tokens)] }
	}
}

// gate holds every attempt before the token after so many, until it is opened.
type gate struct {
	after   int
	reached chan struct{}
	opened  chan struct{}
}

func newGate(after int) *gate {
	return &gate{after: after, reached: make(chan struct{}, 4096), opened: make(chan struct{})}
}

func (g *gate) guard(w *worker) {
	w.Before = func(ctx context.Context, _ *batonv1.Attempt, generated int) error {
		if generated != g.after {
			return nil
		}
		g.reached <- struct{}{}
		select {
		case <-g.opened:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (g *gate) await(t testing.TB) {
	t.Helper()
	select {
	case <-g.reached:
	case <-time.After(patience):
		t.Fatal("no attempt reached the gate")
	}
}

func (g *gate) open() { close(g.opened) }

// firstEvent reads a stream up to its first event.
func firstEvent(t testing.TB, response *http.Response) {
	t.Helper()
	_, err := bufio.NewReader(response.Body).ReadString('\n')
	must(t, err)
}
