package sglang

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/baton-serving/baton/internal/testkit/standin"
)

const (
	routeAttempts, routeRetry = 15, time.Second
	// peerTimeout bounds each call to a bootstrap port but the wait for KV.
	peerTimeout          = 2 * time.Second
	maxHeartbeatFailures = 2
)

// decode cannot compute a prompt. It finds the prefill engine, reserves pages, and waits for the KV.
func (r *request) decode(work standin.Request, send func()) *finish {
	s := r.server
	work.Role = standin.Import
	job, lacking, err := r.preallocate(work)
	if err != nil {
		s.metrics.bootstrapFailures.Inc()
		return r.failed("Decode handshake", err)
	}
	reserved := time.Now()
	s.metrics.stage("decode_bootstrap", r.times.received, reserved)
	got, err := r.receiveKV(lacking)
	if err != nil {
		job.Close()
		s.metrics.transferErrors.Inc()
		return r.failed("Decode transfer", err)
	}
	r.times.queued = time.Now()
	s.metrics.stage("decode_transferred", reserved, r.times.queued)
	r.cached = got.Cached // the prefill engine's, and not this one's
	job.Commit(got.KV, got.First)
	return r.follow(job, send)
}

func (r *request) isFake() bool { return r.host != nil && *r.host == fakeHost }

func (r *request) preallocate(work standin.Request) (job *standin.Job, lacking int, err error) {
	defer r.server.queues.prealloc.enter()()
	if !r.isFake() {
		if err := r.findPrefill(); err != nil {
			return nil, 0, err
		}
	}
	if job, err = r.server.engine.Submit(work); err != nil {
		return nil, 0, err
	}
	progress, abort := r.await(job, func(p standin.Progress) bool { return !p.Reserved.IsZero() })
	if abort != nil {
		r.abortPrefill()
		return nil, 0, errAborted
	}
	return job, progress.Lacking, nil
}

// findPrefill gives up in the end by aborting the request, and so with an abort's message.
func (r *request) findPrefill() error {
	s := r.server
	if _, known := s.routes.Load(r.peer()); known {
		return nil
	}
	for range routeAttempts {
		var theirs route
		if r.ask(r.life, http.MethodGet, "/route", &theirs) == nil {
			if theirs.PageSize != s.config.PageSize {
				return fmt.Errorf("page size mismatch: prefill has %d and decode %d", theirs.PageSize, s.config.PageSize)
			}
			s.routes.Store(r.peer(), true)
			return nil
		}
		if standin.SleepUntil(r.life, time.Now().Add(routeRetry)) != nil {
			break
		}
	}
	return errAborted
}

func (r *request) receiveKV(tokens int) (delivery, error) {
	s := r.server
	defer s.queues.transfer.enter()()
	if r.isFake() {
		return delivery{}, nil
	}
	// The connection outlasts an abort, or the prefill engine would take that for a death.
	connected, hangUp := context.WithCancel(s.life)
	defer hangUp()
	arrived, lost := make(chan delivery, 1), make(chan struct{})
	go func() {
		// A broken connection says nothing: only the heartbeats find a dead engine.
		var got delivery
		if r.callPeer(connected, http.MethodPost, r.roomPath(), destination{tokens}, &got) == nil && s.engine.Pass(connected, standin.Transfer) == nil {
			arrived <- got
		}
	}()
	go r.watchPrefill(connected, lost)
	select {
	case got := <-arrived:
		if got.Failure != "" {
			return got, errors.New(got.Failure)
		}
		return got, nil
	case <-lost:
		s.routes.Delete(r.peer())
		return delivery{}, fmt.Errorf("lost connection with prefill instance (bootstrap_addr: %s)", r.peer())
	case <-r.life.Done():
		r.abortPrefill()
		return delivery{}, context.Cause(r.life)
	case <-time.After(s.config.WaitingTimeout.duration()):
		r.abortPrefill()
		return delivery{}, fmt.Errorf("request %d timed out after %.1fs in KVPoll.WaitingForInput", *r.room, s.config.WaitingTimeout)
	}
}

func (r *request) watchPrefill(ctx context.Context, lost chan<- struct{}) {
	for failures := 0; failures < maxHeartbeatFailures; {
		if standin.SleepUntil(ctx, time.Now().Add(r.server.config.HeartbeatInterval.duration())) != nil {
			return
		}
		if failures++; r.ask(ctx, http.MethodGet, "/health", nil) == nil {
			failures = 0
		}
	}
	close(lost)
}

func (r *request) abortPrefill() {
	if !r.isFake() {
		_ = r.ask(r.server.life, http.MethodDelete, r.roomPath(), nil) // SGLang does not try again
	}
}

func (r *request) roomPath() string { return fmt.Sprintf("/rooms/%d", *r.room) }

func (r *request) peer() string {
	if r.host == nil {
		return net.JoinHostPort("None", strconv.Itoa(r.port))
	}
	return net.JoinHostPort(*r.host, strconv.Itoa(r.port))
}

func (r *request) ask(ctx context.Context, method, path string, reply any) error {
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	return r.callPeer(ctx, method, path, nil, reply)
}

func isLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

// callPeer stays on loopback if the engine does. Any other host is then as if it were down.
func (r *request) callPeer(ctx context.Context, method, path string, body, reply any) error {
	if r.host == nil || isLoopback(r.server.config.Host) && !isLoopback(*r.host) {
		return errors.New("the bootstrap host is out of reach")
	}
	var payload []byte
	if body != nil {
		payload, _ = json.Marshal(body) // a destination always encodes
	}
	call, err := http.NewRequestWithContext(ctx, method, "http://"+r.peer()+path, bytes.NewReader(payload))
	if err != nil {
		return err
	}
	call.Header.Set("Content-Type", "application/json")
	response, err := r.server.peers.Do(call)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode != http.StatusOK:
		return errors.New(response.Status)
	case reply == nil:
		return nil
	}
	return json.Unmarshal(data, reply)
}
