package vllm

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton-serving/baton/internal/testkit/standin"
)

// notifyTimeout bounds a message that nothing waits for.
const notifyTimeout = 5 * time.Second

// source is a decode engine's view of the KV that a prefill engine holds for one request.
type source struct {
	nixl   *nixl
	params *transferParams
	// settled says that the prefill engine will not be told to free the KV, again or at all.
	settled atomic.Bool
	// aborted is a job whose client went before it had its KV.
	aborted atomic.Pointer[standin.Job]

	// A request's choices share one read.
	once sync.Once
	kv   standin.KV
	err  error
}

func (n *nixl) newSource(params *transferParams) *source { return &source{nixl: n, params: params} }

// submit starts a job that imports its prompt, and returns it once the KV has come.
func (s *source) submit(ctx context.Context, request standin.Request) (*standin.Job, error) {
	engine := s.nixl.engine
	request.Role = standin.Import
	job, err := engine.Submit(request)
	if err != nil {
		return nil, err
	}
	if err = s.fill(ctx, job); err == nil {
		return job, nil
	}
	job.Close()
	if ctx.Err() != nil {
		s.aborted.Store(job)
		return nil, err
	}
	if s.nixl.config.LoadFailurePolicy == "recompute" {
		request.Role = standin.Local
		return engine.Submit(request)
	}
	s.nixl.metrics.finished.WithLabelValues("error").Inc()
	return nil, errInternal
}

func (s *source) fill(ctx context.Context, job *standin.Job) error {
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	s.nixl.spawn(func() { s.heartbeat(waiting) })
	progress, err := job.Await(ctx, func(p standin.Progress) bool { return !p.Reserved.IsZero() })
	if err != nil {
		return err
	}
	s.once.Do(func() { s.kv, s.err = s.read(ctx, progress.Lacking) })
	if s.err == nil {
		job.Commit(s.kv, 0)
	}
	return s.err
}

// heartbeat keeps the lease alive while the request waits here.
func (s *source) heartbeat(ctx context.Context) {
	ticker := time.NewTicker(s.nixl.config.lease() / 6)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			s.notify(heartbeatPath)
		case <-ctx.Done():
			return
		case <-s.nixl.ctx.Done():
			return
		}
	}
}

// read moves the KV over both engines' links, and ends the lease.
func (s *source) read(ctx context.Context, tokens int) (standin.KV, error) {
	engine, metrics := s.nixl.engine, s.nixl.metrics
	if err := engine.Pass(ctx, standin.Transfer); err != nil {
		return 0, err
	}
	started, moved := time.Now(), engine.ReserveLink(tokens)
	var got blocks
	answer, err := s.send(ctx, readPath, tokens)
	if err == nil {
		err = json.Unmarshal(answer, &got)
	}
	if err != nil {
		if ctx.Err() == nil {
			metrics.failedTransfers.Inc()
			s.abandon()
		}
		return 0, err
	}
	s.abandon()
	if got.Stale {
		engine.Complain("KV was read after its lease had ended")
	}
	err = standin.SleepUntil(ctx, moved)
	metrics.transferTime.Observe(time.Since(started).Seconds())
	metrics.transferBytes.Observe(float64(tokens) * float64(engine.Profile.KVBytesPerToken))
	return got.KV, err
}

// abandon leaves the lease as it is.
func (s *source) abandon() { s.settled.Store(true) }

// close tells the prefill engine to free the KV, unless that is settled. It does not wait.
func (s *source) close() {
	if s.settled.Swap(true) {
		return
	}
	s.nixl.spawn(func() {
		// It is the step loop that tells of an abort, so a frozen engine does not.
		if job := s.aborted.Load(); job != nil {
			_, _ = job.Await(s.nixl.ctx, untilFinished)
		}
		s.notify(releasePath)
	})
}

func (s *source) notify(path string) {
	ctx, cancel := context.WithTimeout(s.nixl.ctx, notifyTimeout)
	defer cancel()
	if _, err := s.send(ctx, path, 0); err != nil {
		s.nixl.metrics.failedNotifications.Inc()
	}
}

func (s *source) send(ctx context.Context, path string, tokens int) ([]byte, error) {
	p := s.params
	if len(p.RemoteBlockIDs) == 0 || p.RemoteEngineID == "" || p.RemoteRequestID == "" || p.RemotePort == 0 {
		s.nixl.engine.Complain("do_remote_prefill without a prefill engine's kv_transfer_params would hang or crash vLLM")
		return nil, errors.New("kv_transfer_params is incomplete")
	}
	host, err := netip.ParseAddr(p.RemoteHost)
	if err != nil || !host.IsLoopback() && s.nixl.address.IP.IsLoopback() {
		s.nixl.engine.Complain("a stand-in on loopback does not read KV from %q", p.RemoteHost)
		return nil, errors.New("remote_host is not on loopback")
	}
	var body bytes.Buffer
	encode(&body, message{Engine: p.RemoteEngineID, Request: p.RemoteRequestID, Tokens: tokens})
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, fmt.Sprint("http://", netip.AddrPortFrom(host, p.RemotePort), path), &body)
	if err != nil {
		return nil, err
	}
	response, err := s.nixl.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, errors.New(response.Status)
	}
	return io.ReadAll(response.Body)
}
