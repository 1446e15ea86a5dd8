package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strconv"
	"sync"
	"time"

	"github.com/baton-serving/baton/internal/cluster/auth"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/discovery/embedded"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/workertest"
)

// awaitStep returns at the next multiple of step, so that all streams get a token at once,
// as those of one batch do.
func awaitStep(step time.Duration) {
	if step > 0 {
		time.Sleep(time.Until(time.Now().Truncate(step).Add(step)))
	}
}

// startBaton splits every request over a prefill and a decode worker. The router renders
// the template, tokenizes, detokenizes, writes the JSON, and logs as it does by default.
func startBaton(ctx context.Context, o options, stack *cleanups, edits ...func(*workertest.Worker)) (*router, error) {
	etcd, err := embedded.Start(embedded.Config{})
	if err != nil {
		return nil, err
	}
	stack.add(func() { etcd.Close() })
	guard, err := auth.New(auth.Config{})
	if err != nil {
		return nil, err
	}
	registry, err := discovery.New(discovery.Config{Endpoints: []string{etcd.Endpoint()}, Cluster: "default"}, guard, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	for _, role := range []discovery.Role{discovery.Prefill, discovery.Decode} {
		w := workertest.New(role)
		w.ServerOptions = guard.ServerOptions()
		w.Before = func(context.Context, *batonv1.Attempt, int) error {
			awaitStep(o.step)
			return nil
		}
		for _, edit := range edits {
			edit(w)
		}
		if err := w.Start(); err != nil {
			return nil, err
		}
		registered, leave := context.WithCancel(ctx)
		var registering sync.WaitGroup
		registering.Go(func() { _ = registry.Register(registered, w.Member) }) // a failure shows as a router that is never ready
		stack.add(func() {
			leave()
			registering.Wait()
			w.Kill()
		})
	}
	return start(ctx, "baton", stack, o.baton, "router", "--etcd", etcd.Endpoint(), "--min-prefill=1", "--local-prefill=never")
}

// startPeer runs sglang-router in its cheapest mode, as an HTTP proxy to one worker that
// has already written the JSON.
func startPeer(ctx context.Context, o options, stack *cleanups) (*router, error) {
	const chunk = `data: {"id":"chatcmpl-00000000000000000000000000","object":"chat.completion.chunk","created":1700000000,"model":"tiny",` +
		`"choices":[{"index":0,"delta":{"content":"a"},"logprobs":null,"finish_reason":null}]}` + "\n\n"
	worker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPost {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, `{"model_path":"tiny","served_model_name":"tiny","is_generation":true}`)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "text/event-stream")
		for range o.tokens {
			awaitStep(o.step)
			fmt.Fprint(w, chunk)
			w.(http.Flusher).Flush()
		}
		fmt.Fprint(w, "data: [DONE]\n\n")
	}))
	stack.add(worker.Close)
	metricsPort, err := freePort()
	if err != nil {
		return nil, err
	}
	return start(ctx, "sglang-router", stack, o.peer, "-m", "sglang_router.launch_router", "--worker-urls", worker.URL,
		"--policy=round_robin", "--log-level=error", "--prometheus-host=127.0.0.1", "--prometheus-port="+metricsPort)
}

// start runs a router, and waits until it answers a request.
func start(ctx context.Context, name string, stack *cleanups, program string, args ...string) (*router, error) {
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(program, append(args, "--host=127.0.0.1", "--port="+port)...)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	stack.add(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // it reports the kill
	})
	r := &router{name: name, pid: cmd.Process.Pid, url: "http://127.0.0.1:" + port,
		client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1 << 16}}}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
		if _, err = r.stream(ctx, 1); err == nil {
			return r, nil
		}
		if ctx.Err() != nil || time.Now().After(deadline) {
			return nil, fmt.Errorf("%s does not answer: %w", cmd, err)
		}
	}
}

func freePort() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port), nil
}
