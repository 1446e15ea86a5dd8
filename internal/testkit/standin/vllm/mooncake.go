package vllm

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/baton-serving/baton/internal/testkit/standin"
)

// mooncakeTimeout is VLLM_MOONCAKE_ABORT_REQUEST_TIMEOUT. Leases, and waits for a peer, last so long.
const mooncakeTimeout = 480 * time.Second

// mooncake is MooncakeConnector, with one rank. Its bootstrap server shares the side channel's port.
// The real one also lets the decode engine ask first, which no client of the stand-in does.
type mooncake struct{ *channel }

// rankEntry is what the bootstrap server has for a data-parallel rank.
type rankEntry struct {
	EngineID string `json:"engine_id"`
	// Workers has addresses, by tensor-parallel and then pipeline-parallel rank.
	Workers map[int]map[int]string `json:"worker_addr"`
}

func (m mooncake) check(p *transferParams) error {
	var fault string
	switch role := m.config.Role; {
	case p.DoRemotePrefill && role == "kv_producer", p.DoRemoteDecode && !p.DoRemotePrefill && role == "kv_consumer":
		fault = "a request for the other role would crash a " + role
	case p.DoRemotePrefill && (p.TransferID == "" || p.RemoteEngineID == "" || p.RemoteBootstrapAddr == ""):
		fault = "do_remote_prefill without transfer_id, remote_engine_id and remote_bootstrap_addr would hang vLLM"
	case p.DoRemoteDecode && p.TransferID == "":
		fault = "vLLM holds no blocks for do_remote_decode without a transfer_id"
	default:
		return nil
	}
	m.engine.Complain("%s", fault)
	return errInternal
}

// export keeps the pages only if the scheduler ended the job for its length. It knows no stop string.
func (m mooncake) export(params *transferParams, c *choice, job *standin.Job) *transferParams {
	if c.progress.Finish == standin.Length {
		m.hold(params.TransferID, c, job, mooncakeTimeout, func() {})
	} else {
		job.Close()
	}
	return nil
}

// ServeHTTP is the prefill engine's bootstrap server, and its end of the side channel.
func (m mooncake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if m.config.Role == "kv_consumer" { // it has neither
		http.NotFound(w, r)
		return
	}
	if r.Method == http.MethodGet && r.URL.Path == "/query" {
		_ = reply(w, map[int]rankEntry{0: {m.id, map[int]map[int]string{0: {0: "tcp://" + m.address.String()}}}})
		return
	}
	asked, ok := m.receive(w, r)
	if !ok || r.URL.Path == readPath && m.move(r.Context(), asked.Tokens) != nil {
		return
	}
	if l := m.release(asked.Request); l != nil {
		encode(w, blocks{KV: l.kv})
		return
	}
	m.engine.Complain("a request for a transfer_id that is not held would block one of vLLM's senders for %v", mooncakeTimeout)
	http.Error(w, "nothing is held", http.StatusNotFound)
}

func (m mooncake) peer(params *transferParams) peer {
	return &mooncakePeer{from: m.channel, params: params}
}

type mooncakePeer struct {
	from   *channel
	params *transferParams
	// asked says that a read has begun. Nothing calls that off, and no release follows it.
	asked atomic.Bool
}

func (*mooncakePeer) keepAlive(context.Context) {}

func (p *mooncakePeer) read(ctx context.Context, tokens int) (standin.KV, error) {
	p.asked.Store(true)
	var kv standin.KV
	ended := make(chan error, 1)
	p.from.spawn(func() {
		var err error
		kv, err = p.pull(p.from.ctx, tokens)
		ended <- err
	})
	select {
	case err := <-ended:
		return kv, err
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

func (p *mooncakePeer) pull(ctx context.Context, tokens int) (standin.KV, error) {
	worker, err := p.findWorker(ctx)
	if err != nil {
		return 0, err
	}
	var got blocks
	err = p.from.call(ctx, worker+readPath, p.message(tokens), &got)
	if _, broken := errors.AsType[*url.Error](err); broken {
		// ZeroMQ does not tell that a peer has died.
		_ = standin.SleepUntil(ctx, time.Now().Add(mooncakeTimeout))
	}
	return got.KV, err
}

func (p *mooncakePeer) release(ctx context.Context) {
	if p.asked.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, notifyTimeout)
	defer cancel()
	if worker, err := p.findWorker(ctx); err == nil {
		_ = p.from.call(ctx, worker+releasePath, p.message(0), nil) // vLLM only logs a failure
	}
}

func (p *mooncakePeer) message(tokens int) *message {
	return &message{Engine: p.params.RemoteEngineID, Request: p.params.TransferID, Tokens: tokens}
}

// findWorker asks the bootstrap server for the URL of the engine that the request names.
func (p *mooncakePeer) findWorker(ctx context.Context) (string, error) {
	bootstrap := p.params.RemoteBootstrapAddr
	var ranks map[int]rankEntry
	if _, err := p.hostOf(bootstrap, "http"); err != nil {
		return "", err
	}
	if err := p.from.call(ctx, bootstrap+"/query", nil, &ranks); err != nil {
		return "", err
	}
	for _, rank := range ranks {
		if rank.EngineID == p.params.RemoteEngineID {
			host, err := p.hostOf(rank.Workers[0][0], "tcp")
			return "http://" + host, err
		}
	}
	return "", fmt.Errorf("the bootstrap server lacks the engine %s", p.params.RemoteEngineID)
}

// hostOf returns the host and port of an address that the stand-in may dial.
func (p *mooncakePeer) hostOf(address, scheme string) (string, error) {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Scheme != scheme || parsed.Path != "" {
		p.from.engine.Complain("vLLM needs an address such as %s://HOST:PORT, not %q", scheme, address)
		return "", errors.New("the address is not valid")
	}
	_, err = p.from.mayReach(parsed.Hostname())
	return parsed.Host, err
}
