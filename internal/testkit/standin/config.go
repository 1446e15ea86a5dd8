// Package standin is the core of the stand-ins for other projects' inference engines, which tests
// and benchmarks put behind Baton and behind its peers. It runs Baton's scheduler in real time,
// first come first served, and paces the steps with the simulator's model of a device. No model is
// computed: a token is a hash of all that came before it.
//
// A face, in a package below this one, gives the core one engine's HTTP routes and its way of
// moving KV. A face is written from that engine's source and never from Baton's driver, so that it
// checks the driver, and it has no ability that the engine lacks.
package standin

import (
	"cmp"
	"fmt"

	"github.com/baton-serving/baton/internal/placement/profile"
)

// Instant names the default profile, in which a step takes about a tenth of a millisecond.
const Instant = "instant"

// Config is what every face is started with. Only Model is required.
type Config struct {
	Model     string  `required:"" type:"existingdir" help:"Folder with the model's config.json, tokenizer and template."`
	Profile   string  `help:"Costs and limits of the device: instant (the default), h100-llama-8b or a file."`
	Slowdown  float64 `help:"Factor on the time of every step and transfer."`
	NoiseSeed uint64  `help:"Seed of the noise in the steps' times."`
}

// Limits are the settings that each engine has its own flags for. A zero is the profile's value.
type Limits struct {
	PageSize, Pages int
	// Context is the longest sequence. The instant profile takes it from the model.
	Context int
	// StepTokens bounds a batch, and PrefillTokens the prompt tokens within it.
	StepTokens, PrefillTokens int
	MaxRunning                int
	NoPrefixCache             bool
	// Unmixed makes running requests sit out every step that has prompt tokens.
	Unmixed bool
}

func (c Config) profile() (profile.Profile, error) {
	if cmp.Or(c.Profile, Instant) != Instant {
		return profile.Open(c.Profile)
	}
	return profile.Profile{
		KVBytesPerToken: 1024, LinkBytesPerSecond: 25e9,
		Decode: []profile.Worker{{
			PageSize: 16, KVTokens: 65536, ChunkTokens: 2048, MaxRunningRequests: 256,
			Seconds: profile.Costs{WeightRead: 1e-4, PrefillToken: 1e-6, DecodeSequence: 1e-6},
		}},
	}, nil
}

func (l Limits) orDefaults(device profile.Worker, model *Model) (Limits, error) {
	if min(l.PageSize, l.Pages, l.Context, l.StepTokens, l.PrefillTokens, l.MaxRunning) < 0 {
		return l, fmt.Errorf("a limit is negative: %+v", l)
	}
	l.PageSize = cmp.Or(l.PageSize, device.PageSize)
	l.Context = cmp.Or(l.Context, device.MaxSequenceTokens, model.context)
	l.Pages = cmp.Or(l.Pages, max(device.KVTokens/l.PageSize, l.pagesFor(l.Context)))
	l.MaxRunning = cmp.Or(l.MaxRunning, device.MaxRunningRequests)
	l.StepTokens = cmp.Or(l.StepTokens, l.PrefillTokens, device.ChunkTokens)
	l.PrefillTokens = cmp.Or(l.PrefillTokens, l.StepTokens)
	if pool := l.Pages * l.PageSize; pool < l.Context {
		return l, fmt.Errorf("the KV pool has %d tokens and the context %d: give more pages or a shorter context", pool, l.Context)
	}
	return l, nil
}

func (l Limits) pagesFor(tokens int) int { return (tokens + l.PageSize - 1) / l.PageSize }
