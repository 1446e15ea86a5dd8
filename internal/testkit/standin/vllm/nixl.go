package vllm

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"time"

	"github.com/baton-serving/baton/internal/testkit/standin"
)

const heartbeatPath = "/heartbeat"

// nixl is NixlConnector. Whatever its role, an engine can both export and import.
type nixl struct{ *channel }

func (nixl) check(*transferParams) error { return nil }

func (n nixl) export(_ *transferParams, c *choice, job *standin.Job) *transferParams {
	n.hold(c.id, c, job, n.config.lease(), n.metrics.expired.Inc)
	return &transferParams{
		DoRemotePrefill: true, RemoteBlockIDs: [][]int32{append([]int32{}, c.progress.Pages...)},
		RemoteEngineID: n.id, RemoteRequestID: c.id, RemoteHost: n.address.Addr().String(), RemotePort: n.address.Port(),
		TPSize: 1, DCPSize: 1, PPSize: 1, TransferMode: "pull",
		RemoteNumTokens: len(c.prompt), RemotePrefillCachedTokens: new(c.progress.Cached),
	}
}

// extend makes a lease last at least two thirds of its length from now.
func (n nixl) extend(id string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	extension := n.config.lease() * 2 / 3
	if l := n.leases[id]; l != nil && time.Until(l.expires) < extension {
		l.expires = time.Now().Add(extension)
		l.timer.Reset(extension)
	}
}

// ServeHTTP is the prefill engine's end of the side channel.
func (n nixl) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m, ok := n.receive(w, r)
	if !ok {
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
		if n.move(r.Context(), m.Tokens) == nil {
			encode(w, n.read(m.Request))
		}
	}
}

// read ends a lease. Nothing checks a read of memory, so one that comes too late gets other bytes.
func (n nixl) read(id string) blocks {
	if l := n.release(id); l != nil {
		return blocks{KV: l.kv}
	}
	n.metrics.lateNotifications.Inc()
	return blocks{KV: n.engine.Model.Start(id), Stale: true}
}

func (n nixl) peer(params *transferParams) peer { return nixlPeer{n.channel, params} }

type nixlPeer struct {
	from   *channel
	params *transferParams
}

func (p nixlPeer) keepAlive(ctx context.Context) {
	ticker := time.NewTicker(p.from.config.lease() / 6)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			p.notify(p.from.ctx, heartbeatPath)
		case <-ctx.Done():
			return
		case <-p.from.ctx.Done():
			return
		}
	}
}

func (p nixlPeer) read(ctx context.Context, tokens int) (standin.KV, error) {
	engine, metrics, started := p.from.engine, p.from.metrics, time.Now()
	var got blocks
	if err := p.send(ctx, readPath, tokens, &got); err != nil {
		if ctx.Err() == nil {
			metrics.failedTransfers.Inc()
		}
		return 0, err
	}
	if got.Stale {
		engine.Complain("KV was read after its lease had ended")
	}
	metrics.transferTime.Observe(time.Since(started).Seconds())
	metrics.transferBytes.Observe(float64(tokens) * float64(engine.Profile.KVBytesPerToken))
	return got.KV, nil
}

func (p nixlPeer) release(ctx context.Context) { p.notify(ctx, releasePath) }

func (p nixlPeer) notify(ctx context.Context, path string) {
	ctx, cancel := context.WithTimeout(ctx, notifyTimeout)
	defer cancel()
	if p.send(ctx, path, 0, nil) != nil {
		p.from.metrics.failedNotifications.Inc()
	}
}

func (p nixlPeer) send(ctx context.Context, path string, tokens int, into any) error {
	to := p.params
	if len(to.RemoteBlockIDs) == 0 || to.RemoteEngineID == "" || to.RemoteRequestID == "" || to.RemotePort == 0 {
		p.from.engine.Complain("do_remote_prefill without a prefill engine's kv_transfer_params would hang or crash vLLM")
		return errors.New("kv_transfer_params is incomplete")
	}
	host, err := p.from.mayReach(to.RemoteHost)
	if err != nil {
		return err
	}
	url := fmt.Sprint("http://", netip.AddrPortFrom(host, to.RemotePort), path)
	return p.from.call(ctx, url, &message{Engine: to.RemoteEngineID, Request: to.RemoteRequestID, Tokens: tokens}, into)
}
