package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/baton-serving/baton/internal/engine/scheduler"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

var errNotTransferring = errors.New("the job is not in the transfer queue")

// settleGrant ends any wait in AwaitGrant.
func (j *Job) settleGrant() {
	if j.granted == nil {
		return
	}
	select {
	case <-j.granted:
	default:
		close(j.granted)
	}
}

func (j *Job) checkTransferring() error {
	if j.err != nil {
		return j.err
	}
	if j.sequence.State() != scheduler.Transfer {
		return errNotTransferring
	}
	return nil
}

// AwaitGrant waits until a Reserve job has its pages, which moves it from the prealloc
// queue to the transfer queue. The prefix that the grant leaves out is pinned.
func (j *Job) AwaitGrant(ctx context.Context) (Grant, error) {
	if j.granted == nil {
		return Grant{}, errNotTransferring
	}
	select {
	case <-j.granted:
	case <-ctx.Done():
		return Grant{}, context.Cause(ctx)
	}
	j.engine.mu.Lock()
	defer j.engine.unlock()
	if err := j.checkTransferring(); err != nil {
		return Grant{}, err
	}
	var grant Grant
	for g := range j.engine.layouts {
		first, pages := j.sequence.Lacking(g)
		grant.Lacking = append(grant.Lacking, PageRun{First: first, Pages: slices.Clip(pages)})
	}
	if j.engine.config.State.Pool != nil {
		grant.Lacking = append(grant.Lacking, PageRun{Pages: []int32{j.sequence.StateSlot()}})
	}
	return grant, nil
}

// Commit reports that every granted page is imported and checked. first is the prefill
// worker's event with the first token, which the job sends again before its own.
func (j *Job) Commit(first *batonv1.AttemptEvent, transfer *batonv1.Transfer) error {
	e := j.engine
	if err := j.checkFirst(first); err != nil {
		return err
	}
	e.mu.Lock()
	defer e.unlock()
	if err := j.checkTransferring(); err != nil {
		return err
	}
	j.news.relayed, j.news.transfer = first, transfer
	j.append(first.GetTokens()[0])
	e.scheduler.Commit(&j.sequence)
	if j.over() {
		j.remove()
	}
	e.changed()
	return nil
}

func (j *Job) checkFirst(first *batonv1.AttemptEvent) error {
	if len(first.GetTokens()) != 1 || int(first.GetPosition()) != j.arrived {
		return invalid("the prefill worker sent %d tokens at position %d in place of one at %d",
			len(first.GetTokens()), first.GetPosition(), j.arrived)
	}
	if j.sampler.base.Logprobs && len(first.GetLogprobs()) != 1 {
		return invalid("the prefill worker sent %d logprobs for one token", len(first.GetLogprobs()))
	}
	return j.engine.checkTokens("the prefill worker's answer", first.GetTokens())
}
