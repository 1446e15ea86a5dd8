// Package worker is what prefill and decode workers share: loading a model, running attempts on
// its engine, its load and health, and weight updates. Package member keeps it in the cluster.
//
// One process lives through several memberships, each under an id of its own:
//
//	load -> adopt the wanted weights -> join -> serve -> drain -> leave
//	                                     ^        | other weights are wanted
//	                                     |        v
//	                                overwrite <- drain <- turn <- verify
//
// One goroutine walks this path (life.go). The engine, the ports and the metrics stay throughout.
package worker

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/baton-serving/baton/internal/backend/nvml"
	"github.com/baton-serving/baton/internal/cluster/member"
	"github.com/baton-serving/baton/internal/engine"
	"github.com/baton-serving/baton/internal/observe/metrics"
	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/kvtransfer"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// Role is the part of a worker that differs between prefill and decode.
type Role interface {
	// WorkerServiceServer supplies Prefill or Decode; the worker has the other methods.
	batonv1.WorkerServiceServer
	// Run does the role's background work until ctx ends, which is after its last attempt.
	Run(ctx context.Context) error
}

// Worker is a loaded model and what a [Role] needs to serve it.
type Worker struct {
	*member.Node
	Engine  *engine.Engine
	Metrics *metrics.Worker

	role      stage.Role
	cfg       Config
	loaded    *loaded
	monitor   *nvml.Monitor // nil without a GPU, or without NVML
	reporters reporters
	// problem is set while the worker cannot take the wanted weights. mended wakes it to try again.
	problem atomic.Pointer[batonv1.WeightsProblem]
	mended  chan struct{}
	// checking admits one check of a checkpoint at a time.
	checking *semaphore.Weighted
	// Attempts that wait for their handshake.
	bootstrapping queue
	// Attempts that wait for their grammar.
	compiling queue
	// heldTransfers counts ended attempts whose pages are still being read or written.
	heldTransfers atomic.Int64
}

// start builds the engine and the metrics around a loaded model.
func (w *Worker) start(began time.Time) (err error) {
	l := w.loaded
	preparing := time.Now()
	var longRope engine.LongRope
	longRope.After, longRope.Offset = l.checkpoint.LongRope()
	w.Engine, err = engine.New(engine.Config{
		Device: l.device, Forward: l.model.Forward, Pools: l.pools, State: l.state, LongRope: longRope,
		Limits: l.plan.Limits, ChunkedPrefill: l.plan.Chunk,
		MaxQueued: w.cfg.MaxWaitingRequests, SpeculativeNgram: w.cfg.SpeculativeNgram,
		OnStep: w.stepEnded,
	})
	if err != nil {
		return err
	}
	l.startup.GraphCapture, l.startup.Total = time.Since(preparing), time.Since(began)
	free, err := l.device.FreeMemory()
	if err != nil {
		return err
	}
	w.Metrics = metrics.NewWorker(metrics.WorkerConfig{
		Model: w.cfg.ServedModelName, Role: w.role,
		PageSize: w.cfg.PageSize, ContextLength: l.checkpoint.ContextLength,
		MaxStepTokens: l.plan.Limits.Tokens, MaxRunningRequests: l.largestBatch(),
		WeightBytes: l.checkpoint.WeightBytes, KVBytes: l.kvBytes, FreeBytes: free,
		StateBytes: l.stateBytes(), SnapshotInterval: int(w.Engine.Capacity().GetSnapshotInterval()),
		SpeculativeTokens: w.cfg.SpeculativeNgram,
		Grammar:           true,
		Startup:           l.startup,
		Snapshot:          w.snapshot,
	})
	return nil
}

// TransferConfig describes the worker's pools to package kvtransfer.
func (w *Worker) TransferConfig(secure func(context.Context, net.Conn) (net.Conn, error)) kvtransfer.Config {
	cfg := kvtransfer.Config{CurrentFingerprint: w.fingerprint, Secure: secure}
	for _, pool := range w.loaded.pools {
		layout := pool.KV.Layout()
		cfg.Groups = append(cfg.Groups, kvtransfer.Group{
			Memory: pool.KV, Layers: layout.Layers, KVHeads: layout.KVHeads, PageBytes: layout.PageBytes(),
		})
	}
	if pool := w.loaded.state.Pool; pool != nil {
		layout := pool.Layout()
		cfg.Groups = append(cfg.Groups, kvtransfer.Group{
			Memory: pool, Layers: layout.Layers, KVHeads: layout.KeyHeads, PageBytes: layout.SlotBytes(),
		})
	}
	return cfg
}

// fingerprint is that of the latest membership. Before the first, it pairs with none.
func (w *Worker) fingerprint() *batonv1.Fingerprint {
	_, description := w.Current()
	return description.GetModel().GetFingerprint()
}
