package main

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// limitMemory makes Go collect garbage before the process reaches most bytes, until ctx ends.
// GOMEMLIMIT overrides it.
func limitMemory(ctx context.Context, most int64) {
	if os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	needed := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	for tick := time.Tick(time.Second); ctx.Err() == nil; <-tick {
		metrics.Read(needed)
		// The rest of most is for the binary, and for what is allocated during a collection. A limit
		// near what is really needed, as by very many streams, would leave time for nothing but collecting.
		debug.SetMemoryLimit(max(most*5/8, int64(needed[0].Value.Uint64()+needed[1].Value.Uint64())*5/4))
	}
}
