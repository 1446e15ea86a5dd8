package vllm

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/baton-serving/baton/internal/testkit/standin"
)

// message is what a decode engine sends over the side channel.
type message struct {
	Engine, Request string
	// Tokens is how many a read moves.
	Tokens int
}

const (
	readPath    = "/read"
	releasePath = "/release"
)

// blocks is the answer to a read.
type blocks struct {
	KV standin.KV
	// Stale says that the lease had ended. The real engine cannot tell.
	Stale bool
}

// lease holds a finished prefill's pages for the decode engine.
type lease struct {
	job     *standin.Job
	kv      standin.KV
	expires time.Time
	timer   *time.Timer
}

// channel is an engine's side channel, with the leases that others reach through it.
type channel struct {
	engine  *standin.Engine
	config  *connector
	metrics *metrics
	// id is the engine's, and is new at each start.
	id      string
	address netip.AddrPort
	server  *http.Server
	client  *http.Client
	// ctx ends with the engine, and so does all in background.
	ctx        context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup

	mu     sync.Mutex
	leases map[string]*lease
}

func newChannel(engine *standin.Engine, config *connector, metrics *metrics) *channel {
	ch := &channel{
		engine: engine, config: config, metrics: metrics, id: randomID(), server: &http.Server{},
		client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}},
		leases: map[string]*lease{},
	}
	ch.ctx, ch.cancel = context.WithCancel(context.Background())
	return ch
}

func (ch *channel) listen(host string, port uint16, handler http.Handler) error {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, fmt.Sprint(port)))
	if err != nil {
		return fmt.Errorf("open the side channel: %w", err)
	}
	ch.address, ch.server.Handler = netip.MustParseAddrPort(listener.Addr().String()), handler
	ch.background.Go(func() { _ = ch.server.Serve(listener) })
	return nil
}

func (ch *channel) close() {
	ch.mu.Lock()
	ch.cancel()
	for _, l := range ch.leases {
		l.timer.Stop()
	}
	ch.mu.Unlock()
	_ = ch.server.Close()
	ch.background.Wait()
	ch.client.CloseIdleConnections()
}

// spawn runs a task that close waits for, unless close has begun.
func (ch *channel) spawn(task func()) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.ctx.Err() == nil {
		ch.background.Go(task)
	}
}

// hold leases a finished job's pages, and calls expired if nobody has come for them in time.
func (ch *channel) hold(id string, c *choice, job *standin.Job, length time.Duration, expired func()) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	expire := func() {
		if ch.release(id) != nil {
			expired()
		}
	}
	ch.leases[id] = &lease{job: job, kv: c.progress.KV, expires: time.Now().Add(length), timer: time.AfterFunc(length, expire)}
}

// release ends a lease and returns it, or nil if it had ended.
func (ch *channel) release(id string) *lease {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	l := ch.leases[id]
	if l != nil {
		delete(ch.leases, id)
		l.timer.Stop()
		l.job.Close()
	}
	return l
}

// receive reads a message, and refuses one that is for another engine.
func (ch *channel) receive(w http.ResponseWriter, r *http.Request) (m message, ok bool) {
	if err := json.NewDecoder(r.Body).Decode(&m); err != nil || m.Engine != ch.id {
		http.Error(w, "the handshake failed", http.StatusBadRequest)
		return m, false
	}
	return m, true
}

// move takes the time that a read takes on the prefill engine's link.
func (ch *channel) move(ctx context.Context, tokens int) error {
	if err := ch.engine.Pass(ctx, standin.Transfer); err != nil {
		return err
	}
	return standin.SleepUntil(ctx, ch.engine.ReserveLink(tokens))
}

// mayReach keeps a stand-in on loopback from dialling any other address.
func (ch *channel) mayReach(host string) (netip.Addr, error) {
	address, err := netip.ParseAddr(host)
	if err != nil || !address.IsLoopback() && ch.address.Addr().IsLoopback() {
		ch.engine.Complain("a stand-in on loopback does not read KV from %q", host)
		return address, errors.New("the prefill engine is not on loopback")
	}
	return address, nil
}

// call posts a message, or gets a page if there is none. It decodes the answer unless into is nil.
func (ch *channel) call(ctx context.Context, url string, m *message, into any) error {
	method, body := http.MethodGet, new(bytes.Buffer)
	if m != nil {
		method = http.MethodPost
		encode(body, m)
	}
	request, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		return err
	}
	response, err := ch.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	answer, err := io.ReadAll(response.Body)
	if err != nil || into == nil {
		return err
	}
	return json.Unmarshal(answer, into)
}
