package engine

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/engine/scheduler"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// export is the KV progress of a Prefill job. It has a lock of its own because the
// device reports to it in the middle of a step.
type export struct {
	pageSize, length int
	// kvGroups is the number of layer groups. Recurrent state, if there is any, is one more.
	kvGroups int

	mu       sync.Mutex
	progress KVProgress
	// unwritten counts the layers that do not have the whole prompt yet.
	unwritten int
	err       error
	// advanced, made by whoever waits, is closed at the next change.
	advanced chan struct{}
}

func newExport(layouts []backend.KVLayout, state backend.StatePool, length int) *export {
	x := &export{pageSize: layouts[0].PageSize, length: length, kvGroups: len(layouts)}
	for _, layout := range layouts {
		x.addGroup(layout.Layers)
	}
	if state != nil {
		x.addGroup(state.Layout().Layers)
	}
	return x
}

func (x *export) addGroup(layers int) {
	x.progress.Groups = append(x.progress.Groups, GroupProgress{Written: make([]int, layers)})
	x.unwritten += layers
}

// launch records the page tables of a chunk, and the prefix that the cache supplied.
func (x *export) launch(s *scheduler.Scheduler, q *scheduler.Sequence) {
	x.mu.Lock()
	for g := range x.kvGroups {
		x.progress.Groups[g].Pages = slices.Clip(q.Pages(g))
		x.progress.Groups[g].First = s.FirstPage(g, x.length)
	}
	x.mu.Unlock()
	x.allWritten(q.Cached())
}

func (x *export) allWritten(tokens int) {
	for g := range x.kvGroups {
		for layer := range x.progress.Groups[g].Written {
			x.written(g, layer, tokens)
		}
	}
}

// written records that one layer has the KV of the first tokens.
func (x *export) written(group, layer, tokens int) {
	pages := tokens / x.pageSize
	if tokens == x.length {
		pages = (tokens + x.pageSize - 1) / x.pageSize
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	written := x.progress.Groups[group].Written
	if pages <= written[layer] {
		return
	}
	written[layer] = pages
	if tokens == x.length {
		x.unwritten--
	}
	x.announce()
}

// stateWritten records that the last chunk has ended, so that no step changes the slot again.
func (x *export) stateWritten(slot int32) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if len(x.progress.Groups) == x.kvGroups {
		return
	}
	state := &x.progress.Groups[x.kvGroups]
	state.Pages = []int32{slot}
	for layer := range state.Written {
		state.Written[layer] = 1
	}
	x.unwritten -= len(state.Written)
	x.announce()
}

func (x *export) announce() {
	x.progress.Complete = x.unwritten == 0
	x.progress.version++
	x.wake()
}

func (x *export) abort(err error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.err == nil {
		x.err = err
	}
	x.wake()
}

func (x *export) wake() {
	if x.advanced != nil {
		close(x.advanced)
		x.advanced = nil
	}
}

// poll updates progress, or returns a channel to wait on if there is nothing new.
func (x *export) poll(progress *KVProgress) (<-chan struct{}, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.err != nil {
		return nil, x.err
	}
	if progress.version == x.progress.version && !x.progress.Complete {
		if x.advanced == nil {
			x.advanced = make(chan struct{})
		}
		return x.advanced, nil
	}
	progress.version, progress.Complete = x.progress.version, x.progress.Complete
	if len(progress.Groups) != len(x.progress.Groups) {
		progress.Groups = make([]GroupProgress, len(x.progress.Groups))
	}
	for g, group := range x.progress.Groups {
		group.Written = append(progress.Groups[g].Written[:0], group.Written...)
		progress.Groups[g] = group
	}
	return nil, nil
}

// AwaitKV waits until more of a Prefill job's KV is written than progress says, or all
// of it is, and updates progress. Several goroutines may call it, each with its own.
func (j *Job) AwaitKV(ctx context.Context, progress *KVProgress) error {
	if j.export == nil {
		return errors.New("only a Prefill job exports KV")
	}
	for {
		advanced, err := j.export.poll(progress)
		if advanced == nil {
			return err
		}
		select {
		case <-advanced:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// HandedOff frees a Prefill job's pages and ends it with RESULT_HANDED_OFF. Every
// export must have returned.
func (j *Job) HandedOff(transfer *batonv1.Transfer) {
	e := j.engine
	e.mu.Lock()
	defer e.unlock()
	j.news.transfer = transfer
	j.conclude(batonv1.Result_RESULT_HANDED_OFF, nil)
	j.abort(ErrReleased)
	j.remove()
	e.changed()
}
