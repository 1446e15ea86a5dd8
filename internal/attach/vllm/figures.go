package vllm

import (
	"time"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/observe/stage"
)

// figures is what a whole reply, or the last event of a stream, says about its request.
type figures struct {
	Usage struct {
		// Details needs --enable-prompt-tokens-details.
		Details *struct {
			Cached *int `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	} `json:"usage"`
	// Metrics needs --enable-per-request-metrics.
	Metrics *timings `json:"metrics"`
}

// timings are consecutive, and in milliseconds.
type timings struct {
	// Queue lasts until the first step, so it includes the wait for another engine's KV.
	Queue      *float64 `json:"queue_time_ms"`
	FirstToken *float64 `json:"time_to_first_token_ms"`
	Generation *float64 `json:"generation_time_ms"`
}

func (f figures) ofPrefill() driver.Outcome {
	return driver.Outcome{CachedTokens: f.cached(), Stages: f.stages(stage.PrefillWaiting, stage.PrefillForward)}
}

func (f figures) ofGenerate(split bool) driver.Outcome {
	if split { // only the prefill engine knows what was cached
		return driver.Outcome{Stages: f.stages(stage.DecodeTransfer, stage.DecodeForward, stage.DecodeForward)}
	}
	return driver.Outcome{CachedTokens: f.cached(), Stages: f.stages(stage.PrefillWaiting, stage.PrefillForward, stage.DecodeForward)}
}

func (f figures) cached() *int {
	if f.Usage.Details == nil {
		return nil
	}
	return f.Usage.Details.Cached
}

// stages adds each of the timings, in order, to the stage that is named for it.
func (f figures) stages(names ...stage.Stage) map[stage.Stage]time.Duration {
	if f.Metrics == nil {
		return nil
	}
	times := []*float64{f.Metrics.Queue, f.Metrics.FirstToken, f.Metrics.Generation}
	stages := map[stage.Stage]time.Duration{}
	for i, name := range names {
		if times[i] != nil {
			stages[name] += time.Duration(max(0, *times[i]) * float64(time.Millisecond))
		}
	}
	return stages
}
