package sglang

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/baton-serving/baton/internal/attach/driver"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

const (
	loadsPath = "/v1/loads"
	// catalogLife is how long a new adapter or new weights may go unnoticed.
	catalogLife = time.Second
)

// rankLoad is one data-parallel rank's entry in /v1/loads.
type rankLoad struct {
	Running      int `json:"num_running_reqs"`
	UsedTokens   int `json:"num_used_tokens"`
	PrefillSteps int `json:"total_prefill_steps"`
	// The first of DecodeMoments counts the decode steps.
	DecodeMoments []float64 `json:"decode_moments"`
	Queues        struct {
		Waiting uint32 `json:"waiting"`
		Grammar uint32 `json:"grammar"`
	} `json:"queues"`
	Split struct {
		Bootstrap uint32 `json:"prefill_bootstrap_queue_reqs"`
		Inflight  uint32 `json:"prefill_inflight_queue_reqs"`
		Prealloc  uint32 `json:"decode_prealloc_queue_reqs"`
		Transfer  uint32 `json:"decode_transfer_queue_reqs"`
		Retracted uint32 `json:"decode_retracted_queue_reqs"`
	} `json:"disaggregation"`
}

func (e *engine) Load(ctx context.Context) (driver.Load, error) {
	var reply struct {
		Started float64    `json:"process_start_time"`
		Ranks   []rankLoad `json:"loads"`
	}
	if err := e.client.Call(ctx, driver.Request{Path: loadsPath}, &reply); err != nil {
		return driver.Load{}, err
	}
	model, adapters, err := e.readCatalog(ctx)
	if err != nil {
		return driver.Load{}, err
	}
	if e.server.HTTPProcesses > 1 { // each has its own start
		reply.Started = 0
	}
	// Other weights or another role make it another worker, as a restart does.
	load := driver.Load{Run: fmt.Sprint(reply.Started, model), Adapters: adapters, Queues: &batonv1.Queues{}}
	for _, rank := range reply.Ranks {
		rank.addTo(&load)
	}
	return load, nil
}

func (r *rankLoad) addTo(load *driver.Load) {
	load.Running += r.Running
	load.UsedTokens += r.UsedTokens
	load.Progress += float64(r.PrefillSteps)
	if len(r.DecodeMoments) > 0 {
		load.Progress += r.DecodeMoments[0]
	}
	q := load.Queues
	q.Waiting += r.Queues.Waiting
	q.Grammar += r.Queues.Grammar
	q.Bootstrap += r.Split.Bootstrap
	q.Inflight += r.Split.Inflight
	q.Prealloc += r.Split.Prealloc
	q.Transfer += r.Split.Transfer
	q.Retracted += r.Split.Retracted
}

// catalog is what the engine serves. It seldom changes, so it is read less often than the gauges.
type catalog struct {
	mu       sync.Mutex
	read     time.Time
	model    modelInfo
	adapters []string
}

func (e *engine) readCatalog(ctx context.Context) (modelInfo, []string, error) {
	c := &e.catalog
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.read) < catalogLife {
		return c.model, c.adapters, nil
	}
	var model modelInfo
	if err := e.client.Call(ctx, driver.Request{Path: "/model_info"}, &model); err != nil {
		return model, nil, err
	}
	adapters, err := e.listAdapters(ctx)
	if err != nil {
		return model, nil, err
	}
	c.read, c.model, c.adapters = time.Now(), model, adapters
	return model, adapters, nil
}

func (e *engine) listAdapters(ctx context.Context) (names []string, err error) {
	if !e.server.LoRA {
		return nil, nil
	}
	var models struct {
		Data []struct{ ID, Parent string } `json:"data"`
	}
	err = e.client.Call(ctx, driver.Request{Path: "/v1/models"}, &models)
	for _, card := range models.Data {
		if card.Parent != "" {
			names = append(names, card.ID)
		}
	}
	return names, err
}
