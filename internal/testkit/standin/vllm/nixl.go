package vllm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/baton-serving/baton/internal/testkit/standin"
)

// connector is the flag --kv-transfer-config.
type connector struct {
	Name              string `json:"kv_connector"`
	Role              string `json:"kv_role"`
	LoadFailurePolicy string `json:"kv_load_failure_policy"`
	Extra             struct {
		LeaseSeconds float64 `json:"kv_lease_duration"`
	} `json:"kv_connector_extra_config"`
}

func parseConnector(flag string) (*connector, error) {
	if flag == "" {
		return nil, nil
	}
	c := &connector{LoadFailurePolicy: "fail"}
	c.Extra.LeaseSeconds = 30
	switch err := json.Unmarshal([]byte(flag), c); {
	case err != nil:
		return nil, err
	case c.Name != "NixlConnector":
		return nil, errors.New("kv_connector must be NixlConnector")
	case !slices.Contains([]string{"kv_producer", "kv_consumer", "kv_both"}, c.Role):
		return nil, errors.New("kv_role must be kv_producer, kv_consumer or kv_both")
	case c.lease() < time.Millisecond:
		return nil, errors.New("kv_lease_duration must be positive")
	}
	return c, nil
}

func (c *connector) lease() time.Duration {
	return time.Duration(c.Extra.LeaseSeconds * float64(time.Second))
}

// transferParams is the field kv_transfer_params, of a request or a reply.
type transferParams struct {
	DoRemotePrefill           bool      `json:"do_remote_prefill"`
	DoRemoteDecode            bool      `json:"do_remote_decode"`
	RemoteBlockIDs            [][]int32 `json:"remote_block_ids"`
	RemoteEngineID            string    `json:"remote_engine_id"`
	RemoteRequestID           string    `json:"remote_request_id"`
	RemoteHost                string    `json:"remote_host"`
	RemotePort                uint16    `json:"remote_port"`
	TPSize                    int       `json:"tp_size"`
	DCPSize                   int       `json:"dcp_size"`
	PPSize                    int       `json:"pp_size"`
	RemoteNumTokens           int       `json:"remote_num_tokens"`
	RemoteBlocksExpiryTime    *float64  `json:"remote_blocks_expiry_time"`
	TransferMode              string    `json:"transfer_mode"`
	RemotePrefillCachedTokens *int      `json:"remote_prefill_cached_tokens"`
}

// message is what a decode engine sends over the side channel, to one of three paths.
type message struct {
	Engine, Request string
	// Tokens is how many a read moves.
	Tokens int
}

const (
	readPath      = "/read"
	releasePath   = "/release"
	heartbeatPath = "/heartbeat"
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

// nixl is the connector. Whatever its role, an engine can both export and import.
type nixl struct {
	engine  *standin.Engine
	config  *connector
	metrics *metrics
	id      string
	address *net.TCPAddr
	server  *http.Server
	client  *http.Client
	// ctx ends with the engine, and so does all in background.
	ctx        context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup

	mu     sync.Mutex
	leases map[string]*lease
}

func startNIXL(engine *standin.Engine, host string, config *connector, metrics *metrics) (*nixl, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	if err != nil {
		return nil, fmt.Errorf("open the side channel: %w", err)
	}
	n := &nixl{
		engine: engine, config: config, metrics: metrics, id: randomID(), address: listener.Addr().(*net.TCPAddr),
		client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}},
		leases: map[string]*lease{},
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	n.server = &http.Server{Handler: n}
	n.background.Go(func() { _ = n.server.Serve(listener) })
	return n, nil
}

func (n *nixl) close() {
	n.mu.Lock()
	n.cancel()
	for _, l := range n.leases {
		l.timer.Stop()
	}
	n.mu.Unlock()
	_ = n.server.Close()
	n.background.Wait()
	n.client.CloseIdleConnections()
}

// spawn runs a task that close waits for, unless close has begun.
func (n *nixl) spawn(task func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ctx.Err() == nil {
		n.background.Go(task)
	}
}

// export takes over a finished job, and returns what a decode engine needs to read its KV.
func (n *nixl) export(c *choice, job *standin.Job) *transferParams {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.leases[c.id] = &lease{
		job: job, kv: c.progress.KV, expires: time.Now().Add(n.config.lease()),
		timer: time.AfterFunc(n.config.lease(), func() { n.expire(c.id) }),
	}
	return &transferParams{
		DoRemotePrefill: true, RemoteBlockIDs: [][]int32{append([]int32{}, c.progress.Pages...)},
		RemoteEngineID: n.id, RemoteRequestID: c.id, RemoteHost: n.address.IP.String(), RemotePort: uint16(n.address.Port),
		TPSize: 1, DCPSize: 1, PPSize: 1, TransferMode: "pull",
		RemoteNumTokens: len(c.prompt), RemotePrefillCachedTokens: new(c.progress.Cached),
	}
}

func (n *nixl) expire(id string) {
	if n.release(id) != nil {
		n.metrics.expired.Inc()
	}
}

// release ends a lease and returns it, or nil if it had ended.
func (n *nixl) release(id string) *lease {
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.leases[id]
	if l != nil {
		delete(n.leases, id)
		l.timer.Stop()
		l.job.Close()
	}
	return l
}

// extend makes a lease last at least two thirds of its length from now.
func (n *nixl) extend(id string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	extension := n.config.lease() * 2 / 3
	if l := n.leases[id]; l != nil && time.Until(l.expires) < extension {
		l.expires = time.Now().Add(extension)
		l.timer.Reset(extension)
	}
}

// ServeHTTP is the prefill engine's end of the side channel.
func (n *nixl) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var m message
	if err := json.NewDecoder(r.Body).Decode(&m); err != nil || m.Engine != n.id {
		http.Error(w, "the handshake failed", http.StatusBadRequest)
		return
	}
	switch r.URL.Path {
	case heartbeatPath:
		n.extend(m.Request)
	case releasePath:
		if n.release(m.Request) == nil {
			n.metrics.lateNotifications.Inc()
		}
	case readPath:
		if n.engine.Pass(r.Context(), standin.Transfer) == nil && standin.SleepUntil(r.Context(), n.engine.ReserveLink(m.Tokens)) == nil {
			encode(w, n.read(m.Request))
		}
	}
}

// read ends a lease. Nothing checks a read of memory, so one that comes too late gets other bytes.
func (n *nixl) read(id string) blocks {
	if l := n.release(id); l != nil {
		return blocks{KV: l.kv}
	}
	n.metrics.lateNotifications.Inc()
	return blocks{KV: n.engine.Model.Start(id), Stale: true}
}
