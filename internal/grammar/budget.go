package grammar

import (
	"runtime"
	"sync/atomic"
)

const (
	// coresDivisor leaves most of the cores to the model.
	coresDivisor = 4
	// maxLiveBytes is how much the grammars in use may take before they have to economize.
	maxLiveBytes = 256 << 20
)

// budget is what all the grammars of a compiler share.
type budget struct {
	cores cores
	// heavy has a value for each computation under way that may take tens of megabytes.
	heavy chan struct{}
	// live sums the bytes of the grammars that have an open matcher.
	live atomic.Int64
}

func newBudget() *budget {
	count := max(1, runtime.GOMAXPROCS(0)/coresDivisor)
	return &budget{cores: cores{free: count}, heavy: make(chan struct{}, count+1)}
}

func (b *budget) exceeded() bool { return b.live.Load() > maxLiveBytes }
